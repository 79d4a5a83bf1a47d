#include "cli/table.h"

#include "cli/output.h"

#define GAP 2

static struct short_text cell_of(const struct column *column, const json_t *row)
{
    const json_t *value = json_object_get(row, column->member);

    if (!row)
        return short_format("%s", column->title);
    if (!value || json_is_null(value))
        return short_format("-");
    return column->format ? column->format(value, row)
                          : short_format("%s", json_string_value(value));
}

int table_offset(const struct table *table, size_t column)
{
    int offset = 0;

    for (size_t i = 0; i < column; i++)
        offset += table->widths[i] ? table->widths[i] + GAP : 0;
    return offset;
}

static bool drop_a_column(struct table *table)
{
    const struct column *columns = table->columns;
    size_t sparest = 0;

    for (size_t i = 0; columns[i].title; i++)
        if (table->widths[i] && columns[i].spare > columns[sparest].spare)
            sparest = i;
    if (sparest)
        table->widths[sparest] = 0;
    return sparest;
}

struct table table_lay_out(const struct column *columns, const json_t *rows, int room)
{
    struct table table = {.columns = columns, .rows = rows};

    /* The row past the last is NULL: the titles. */
    for (size_t i = 0; columns[i].title; i++)
        for (size_t row = 0; row <= json_array_size(rows); row++)
            table.widths[i] = (int)larger(
                table.widths[i], strlen(cell_of(&columns[i], json_array_get(rows, row)).text));
    while (room && table_offset(&table, MAX_COLUMNS) - GAP > room && drop_a_column(&table))
        continue;
    return table;
}

char *table_line(const struct table *table, const json_t *row)
{
    char *line = must(malloc(table_offset(table, MAX_COLUMNS) + 1));
    char *end = line;

    for (size_t i = 0; table->columns[i].title; i++) {
        const struct column *column = &table->columns[i];
        int width = column->format ? table->widths[i] : -table->widths[i];

        if (width)
            end += sprintf(end, "%*s%*s", width, cell_of(column, row).text, GAP, "");
    }
    while (end > line && end[-1] == ' ')
        end--;
    *end = '\0';
    return line;
}

void table_print(const struct column *columns, const json_t *rows)
{
    struct table table = table_lay_out(columns, rows, 0);

    for (size_t i = 0; i <= json_array_size(rows); i++) {
        AUTO_FREE char *line = table_line(&table, i ? json_array_get(rows, i - 1) : NULL);

        puts(line);
    }
}

struct short_text cell_exact(const json_t *value, const json_t *row)
{
    (void)row;
    return short_format("%lld", json_integer_value(value));
}

struct short_text cell_rounded(const json_t *value, const json_t *row)
{
    double number = json_number_value(value);
    const char *unit = "kMGTPE";

    (void)row;
    if (number < 99999.5)
        return short_format("%.*f", json_is_real(value) && number > 0 && number < 9.95, number);
    while ((number /= 1000) >= 999.5)
        unit++;
    return short_format("%.*f%c", (number < 9.995) + (number < 99.95), number, *unit);
}

struct short_text cell_time(const json_t *value, const json_t *row)
{
    (void)row;
    return format_time_left((u32)json_integer_value(value));
}

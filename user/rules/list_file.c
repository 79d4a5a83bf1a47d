#include "rules/list_file.h"

#include "rules/pool.h"
#include "rules/values.h"

#define COLUMN_SEPARATORS BLANKS ",|"
#define KEY_LENGTH_MAX 8192

static wide to_wide(const struct address *address)
{
    return (wide)address->high << 64 | address->low;
}

static bool scan_range(const char *text, struct address *first, struct address *last)
{
    const char *dash = strchr(text, '-');

    return dash && scan_address(short_format("%.*s", (int)(dash - text), text).text, first) &&
           scan_address(dash + 1, last) && address_is_ipv4(first) == address_is_ipv4(last) &&
           !address_less(last, first);
}

/* Covers the range with the fewest prefixes. */
static void add_range(struct pool *pool, struct prefixes *list, wide first, wide last)
{
    for (;;) {
        u32 length = ADDRESS_BITS;
        wide host_mask = 0;

        for (wide wider = 1; length && !(first & wider) && (first | wider) <= last; length--) {
            host_mask = wider;
            wider = wider << 1 | 1;
        }
        prefixes_add(pool, list, (struct prefix){{first >> 64, (u64)first}, length});
        if ((first | host_mask) == last)
            return;
        first += host_mask + 1;
    }
}

static bool is_listable(const char *text)
{
    struct address first, last;
    struct prefix client;

    return scan_client(text, &client) || scan_range(text, &first, &last);
}

int list_add(struct pool *pool, struct prefixes *list, const char *item)
{
    struct address first, last;
    struct prefix client;

    if (scan_range(item, &first, &last))
        add_range(pool, list, to_wide(&first), to_wide(&last));
    else if (parse_client(item, &client))
        return -EINVAL;
    else
        prefixes_add(pool, list, client);
    if (list->count > MAX_LIST_ENTRIES)
        return report_error(EINVAL, "the list has more than %d entries", MAX_LIST_ENTRIES);
    return 0;
}

bool is_meant_as_address(const char *word)
{
    return resembles_address(word) || is_listable(word);
}

/* Closes up "A - B" and "A / 24", which would otherwise be separate columns. */
static void close_up(char *line)
{
    char *gap = line + strcspn(line, BLANKS "-/");
    char *mark = gap + strspn(gap, BLANKS);

    if (*mark != '-' && *mark != '/')
        return;

    char *rest = mark + 1 + strspn(mark + 1, BLANKS);
    struct short_text word = short_format("%.*s", (int)strcspn(rest, COLUMN_SEPARATORS), rest);

    if (*mark == '-' && !is_meant_as_address(word.text))
        return;
    *gap = *mark;
    memmove(gap + 1, rest, strlen(rest) + 1);
}

/* Two forms spread one network over columns: "ADDRESS NETMASK" and "FIRST LAST BITS". */
static bool scan_spread_network(char *const columns[3], struct prefix *network)
{
    struct address last;

    if (!columns[1] || !scan_address(columns[1], &last))
        return false;
    if (!strncmp(columns[1], "255.", 4))
        return scan_client(short_format("%s/%s", columns[0], columns[1]).text, network);
    return columns[2] && scan_client(short_format("%s/%s", columns[0], columns[2]).text, network) &&
           prefix_contains(network, &last);
}

/* A line holds one or more clients, and then perhaps remarks: a count, a date, a name. */
static int add_columns(struct pool *pool, struct prefixes *list, char *line)
{
    char *columns[3];
    struct prefix network;

    line[strcspn(line, ";#")] = '\0';
    close_up(line);
    for (size_t i = 0; i < LENGTH_OF(columns); i++)
        columns[i] = next_item(&line, COLUMN_SEPARATORS);
    if (scan_spread_network(columns, &network))
        return list_add(pool, list, format_client(&network).text);
    for (size_t i = 0;; i++) {
        char *column = i < LENGTH_OF(columns) ? columns[i] : next_item(&line, COLUMN_SEPARATORS);

        if (!column || (i && !is_meant_as_address(column)))
            return 0;
        if (list_add(pool, list, column))
            return -EINVAL;
    }
}

static bool starts_with_address(const char *line)
{
    line += *line == '"' || *line == '\'';

    int length = (int)smaller(strcspn(line, COLUMN_SEPARATORS ";#\"'"), KEY_LENGTH_MAX);
    AUTO_FREE char *word = text_format("%.*s", length, line);

    return is_meant_as_address(word);
}

/* No message here quotes the item, which is a secret. */
int members_add(struct pool *pool, struct clients *members, const char *item)
{
    if (members->prefixes.count + members->keys.count >= MAX_MEMBERS)
        return report_error(EINVAL, "the plan has more than %d members", MAX_MEMBERS);
    if (starts_with_address(item)) {
        AUTO_FREE char *columns = text_format("%s", item);

        return add_columns(pool, &members->prefixes, columns);
    }
    if (strlen(item) > KEY_LENGTH_MAX || has_control_characters(item))
        return report_error(EINVAL, "a key has control characters, or more than %d bytes",
                            KEY_LENGTH_MAX);
    if (strchr(strncasecmp(item, "Bearer ", 7) ? item : item + 7, ' '))
        return report_error(
            EINVAL, "a key has a space in it: put a comma between keys, and a ';' before a remark");
    strings_add(pool, &members->keys, item);
    return 0;
}

static int add_member_line(struct pool *pool, struct clients *members, char *line)
{
    char *comment = find_comment(line);

    if (comment)
        *comment = '\0';
    if (starts_with_address(line))
        return members_add(pool, members, line);

    char *key = next_item(&line, ",\t");

    /* A second column is likelier a customer's name than a key, and must not become one. */
    if (next_item(&line, ",\t"))
        return report_error(EINVAL, "write one key to a line, and a ';' before a remark");
    return key ? members_add(pool, members, key) : 0;
}

int list_parse(struct pool *pool, struct text *text, const char *name, bool takes_keys,
               struct clients *clients)
{
    for (char *line; (line = text_next_line(text));) {
        REPORT_AT(name, text->line);

        use_plain_spaces(line);
        line = trim(line);
        if (!strncmp(line, "//", 2) && !takes_keys)
            continue;
        if (takes_keys ? add_member_line(pool, clients, line)
                       : add_columns(pool, &clients->prefixes, line))
            return -EINVAL;
    }
    return 0;
}

#include "cli/output.h"

#define TERMINAL_WIDTH 80

void print_folded(FILE *out, int column, int indent, const char *text)
{
    for (const char *start = text; *text; text += strspn(text, " ")) {
        int length = (int)strcspn(text, " ");
        AUTO_FREE char *word = text_format("%.*s", length, text);

        if (text != start && column + 1 + length > TERMINAL_WIDTH)
            column = fprintf(out, "\n%*s", indent, "") - 1;
        else if (text != start)
            column += fprintf(out, " ");
        print_escaped(out, word);
        column += length;
        text += length;
    }
    fputc('\n', out);
}

struct short_text format_time_left(u32 seconds)
{
    static const struct {
        u32 size;
        char letter;
    } units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};

    for (size_t i = 0; i + 1 < LENGTH_OF(units); i++) {
        u32 large = seconds / units[i].size;
        u32 small = seconds % units[i].size / units[i + 1].size;

        if (large && small)
            return short_format("%u%c%u%c", large, units[i].letter, small, units[i + 1].letter);
        if (large)
            return short_format("%u%c", large, units[i].letter);
    }
    return short_format("%us", seconds);
}

/* Copies a template from standard input, and fills in each line that is a name between two '@'. */
#include "generator.h"

static bool is_marker(const char *line, const char *name)
{
    AUTO_FREE char *marker = text_format("@%s@\n", name);

    return !strcmp(line, marker);
}

static void print_line(const char *line)
{
    for (enum section_kind kind = 0; kind < SECTION_KINDS; kind++) {
        if (is_marker(line, section_names[kind])) {
            roff_print_keys(kind);
            return;
        }
    }
    if (is_marker(line, "commands"))
        roff_print_commands();
    else if (is_marker(line, "flags"))
        roff_print_flags();
    else if (is_marker(line, "tables"))
        shell_print_tables();
    else
        fputs(line, stdout);
}

int main(void)
{
    AUTO_FREE char *line = NULL;
    size_t size;

    while (getline(&line, &size, stdin) > 0)
        print_line(line);
    return fflush(stdout) || ferror(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}

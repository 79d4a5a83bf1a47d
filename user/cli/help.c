#include "cli/arguments.h"
#include "cli/output.h"

#define HELP_COLUMN 28

static void print_entry(FILE *out, const char *term, const char *help)
{
    int width = fprintf(out, "  %s", term);

    if (width + 2 > HELP_COLUMN)
        fprintf(out, "\n%*s", HELP_COLUMN, "");
    else
        fprintf(out, "%*s", HELP_COLUMN - width, "");
    print_folded(out, HELP_COLUMN, HELP_COLUMN, help);
}

void help_print_overview(FILE *out)
{
    fputs("xdp429 limits rates in the kernel, and answers the excess with HTTP 429.\n\n"
          "Usage: xdp429 COMMAND [FLAGS]\n\n"
          "  xdp429 run eth0 --port 80 --limit 100/min\n\nCommands:\n",
          out);
    for (const struct command *command = commands; command->name; command++)
        print_entry(out, short_format("%s %s", command->name, command->operands).text,
                    command->summary);
    fputs("\n'xdp429 COMMAND --help' lists a command's flags. --version prints the version.\n"
          "Exit status: 0, 1 for a failure, 2 for bad usage or a bad file.\n",
          out);
}

static void print_flag(const struct flag_definition *flag)
{
    struct short_text letter = short_format("-%c, ", flag->letter);
    struct short_text term =
        short_format("%s--%s%s%s", flag->letter ? letter.text : "", flag->name,
                     flag->placeholder ? " " : "", flag->placeholder ? flag->placeholder : "");

    print_entry(stdout, term.text, flag->help);
}

char *help_for_key(const struct key_definition *key)
{
    AUTO_FREE char *words = key->words ? format_keywords(key->words) : NULL;
    AUTO_FREE char *help =
        words ? text_format("%s: %s", key->help, words) : text_format("%s", key->help);

    return key->fallback ? text_format("%s (default: %s)", help, key->fallback) : TAKE(help);
}

static void print_key(const struct key_definition *key)
{
    AUTO_FREE char *help = help_for_key(key);

    print_flag(&(struct flag_definition){key->name, 0, key->placeholder, help});
}

void help_print_command(const struct command *command)
{
    static const enum section_kind order[] = {SECTION_RULE, SECTION_PLAN, SECTION_GLOBAL};

    printf("Usage: xdp429 %s %s%s[FLAGS]\n       %s\n", command->name, command->operands,
           *command->operands ? " " : "", command->summary);
    if (command->details)
        printf("\n%s", command->details);
    puts("\nFlags:");
    for (enum flag flag = 0; flag < FLAGS; flag++)
        if (command_takes_flag(command, flag))
            print_flag(&flag_definitions[flag]);
    for (const enum section_kind *kind = order; kind < order + LENGTH_OF(order); kind++) {
        if (command->sections & BIT(*kind))
            printf("\nKeys of [%s%s], as flags:\n", section_names[*kind],
                   *kind == SECTION_GLOBAL ? "" : " NAME");
        for (const struct key_definition *key = section_keys[*kind]; key->name; key++)
            if (command_takes_key(command, *kind, key))
                print_key(key);
    }
}

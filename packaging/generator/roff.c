#include "generator.h"
#include "rules/values.h"

static void print_span(const char *text, size_t length)
{
    for (const char *letter = text; letter < text + length; letter++) {
        if (*letter == '-')
            fputs("\\-", stdout);
        else if (*letter == '\'')
            fputs("\\(aq", stdout);
        else if (*letter == '\\')
            fputs("\\e", stdout);
        else
            putchar(*letter);
    }
}

static void print_in_font(const char *before, char font, const char *text)
{
    if (!text || !*text)
        return;
    printf("%s\\f%c", before, font);
    print_span(text, strlen(text));
    fputs("\\fR", stdout);
}

/* The help's plain text: a blank line ends a paragraph, and an indented line is an example. */
static void print_prose(const char *text)
{
    while (*text) {
        size_t length = strcspn(text, "\n");
        bool is_example = *text == ' ';

        fputs(!length ? ".IP" : is_example ? ".EX\n" : *text == '.' ? "\\&" : "", stdout);
        print_span(text, length);
        puts(is_example ? "\n.EE" : "");
        text += length + (text[length] == '\n');
    }
}

static void print_accepted(const struct command *command)
{
    const char *before = ".IP\nTakes ";

    for (enum flag flag = 0; flag < FLAGS; flag++) {
        if (command->flags & BIT(flag)) {
            printf("%s\\%%", before);
            print_in_font("", 'B', short_format("--%s", flag_definitions[flag].name).text);
            before = ",\n";
        }
    }
    for (enum section_kind kind = 0; kind < SECTION_KINDS; kind++) {
        if (command->sections & BIT(kind)) {
            printf("%sthe keys of \\fB[%s]\\fR", before, section_names[kind]);
            before = ",\n";
        }
    }
    if (command->flags || command->sections)
        puts(".");
}

void roff_print_commands(void)
{
    for (const struct command *command = commands; command->name; command++) {
        print_in_font(".TP\n", 'B', command->name);
        print_in_font(" ", 'I', command->operands);
        putchar('\n');
        print_prose(command->summary);
        if (command->details) {
            puts(".IP");
            print_prose(command->details);
        }
        print_accepted(command);
    }
}

void roff_print_flags(void)
{
    for (const struct flag_definition *flag = flag_definitions; flag < flag_definitions + FLAGS;
         flag++) {
        puts(".TP");
        if (flag->letter)
            printf("\\fB\\-%c\\fR, ", flag->letter);
        print_in_font("", 'B', short_format("--%s", flag->name).text);
        print_in_font(" ", 'I', flag->placeholder);
        putchar('\n');
        print_prose(flag->help);
    }
}

void roff_print_keys(enum section_kind kind)
{
    for (const struct key_definition *key = section_keys[kind]; key->name; key++) {
        AUTO_FREE char *help = help_for_key(key);

        print_in_font(".TP\n", 'B', key->name);
        print_in_font(" = ", 'I', key->placeholder);
        putchar('\n');
        print_prose(help);
    }
}

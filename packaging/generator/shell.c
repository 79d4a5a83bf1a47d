#include "generator.h"

static void print_entry(const char *table, const char *prefix, const char *name, const char *value)
{
    printf("_xdp429_%s[%s%s]='", table, prefix, name);
    for (; *value; value++) {
        if (*value == '\'')
            fputs("'\\'", stdout);
        putchar(*value);
    }
    puts("'");
}

static void print_flags_of(const struct command *command)
{
    printf("_xdp429_flags[%s]='", command->name);
    for (enum flag flag = 0; flag < FLAGS; flag++)
        if (command_takes_flag(command, flag))
            printf(" --%s", flag_definitions[flag].name);
    for (enum section_kind kind = 0; kind < SECTION_KINDS; kind++)
        for (const struct key_definition *key = section_keys[kind]; key->name; key++)
            if (command_takes_key(command, kind, key))
                printf(" --%s", key->name);
    puts("'");
}

static void print_flag(const struct flag_definition *flag)
{
    const char letter[] = {flag->letter, '\0'};

    print_entry("help", "--", flag->name, flag->help);
    if (flag->placeholder)
        print_entry("value", "--", flag->name, flag->placeholder);
    if (flag->placeholder && flag->letter) {
        print_entry("value", "-", letter, flag->placeholder);
        print_entry("letter", "--", flag->name, letter);
    }
}

static void print_key(const struct key_definition *key)
{
    print_flag(&(struct flag_definition){key->name, 0, key->placeholder, key->help});
    if (!key->words)
        return;
    printf("_xdp429_keywords[--%s]='", key->name);
    for (const char *const *word = key->words; *word; word++)
        printf(" %s", *word);
    puts("'");
}

void shell_print_tables(void)
{
    /* Where sections share a key, the rule's description comes last and stays. */
    static const enum section_kind order[] = {SECTION_GLOBAL, SECTION_PLAN, SECTION_RULE};

    puts("typeset -gA _xdp429_{summary,operands,flags,help,value,letter,keywords}");
    for (const struct command *command = commands; command->name; command++) {
        print_entry("summary", "", command->name, command->summary);
        print_entry("operands", "", command->name, command->operands);
        print_flags_of(command);
    }
    for (enum flag flag = 0; flag < FLAGS; flag++)
        print_flag(&flag_definitions[flag]);
    for (const enum section_kind *kind = order; kind < order + LENGTH_OF(order); kind++)
        for (const struct key_definition *key = section_keys[*kind]; key->name; key++)
            print_key(key);
}

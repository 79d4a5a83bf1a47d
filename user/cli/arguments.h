/* The command line, and the help that describes it. */
#pragma once

#include "cli/command.h"

struct flag_definition {
    const char *name;
    char letter;
    const char *placeholder; /* NULL if it takes no value */
    const char *help;
};

extern const struct flag_definition flag_definitions[FLAGS];

bool command_takes_flag(const struct command *command, enum flag flag);
bool command_takes_key(const struct command *command, enum section_kind kind,
                       const struct key_definition *key);

/* `argv[0]` is the command's name. The caller frees `invocation->keys`. */
int arguments_parse(const struct command *command, int argc, char **argv,
                    struct invocation *invocation);

/* Applies the flags that are keys of this kind of section. Each replaces what the section had. */
int arguments_apply(const struct invocation *invocation, const struct section *section);

bool arguments_have_keys(const struct invocation *invocation, enum section_kind kind);

void help_print_overview(FILE *out);
void help_print_command(const struct command *command);

/* What a key is for, with its keywords and its default. The caller frees it. */
char *help_for_key(const struct key_definition *key);

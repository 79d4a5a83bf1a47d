/* Prints the parts of the man pages and completions that come from the program's own tables. */
#pragma once

#include "cli/arguments.h"

void roff_print_commands(void);
void roff_print_flags(void);
void roff_print_keys(enum section_kind kind);

/* Associative arrays, in the syntax that bash and zsh share. */
void shell_print_tables(void);

/* The syntax of the rules file. */
#pragma once

#include "rules/text.h"

/* Adds the text's sections to a new ruleset, which is then yet to be validated. */
int rules_file_parse(struct ruleset *ruleset, struct text *text, const char *directory);

/* Text for a terminal. */
#pragma once

#include "rules/values.h"

/* Prints `text` from `column` on, folding it at spaces, each new line indented by `indent`. */
void print_folded(FILE *out, int column, int indent, const char *text);

/* "2d3h", "9m58s": two units at most. */
struct short_text format_time_left(u32 seconds);

/* What a rule or a plan does, in words. */
#pragma once

#include <jansson.h>

#include "rules/section.h"

/* An array of sentences. */
json_t *explain(const struct section *section);

/* The same under the section's name. */
void explain_print(const struct section *section);

/* The most that one client can be admitted in one window, or hold open. */
u64 most_admitted(const struct section *section);

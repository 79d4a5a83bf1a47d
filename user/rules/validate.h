/* The parts of validation. Each reports the first fault and returns -EINVAL. */
#pragma once

#include "rules/section.h"

/* A rule whose own defaults are in place, against itself and the settings. */
int rule_validate(const struct section *section);

/* A rule's or a plan's `limit` and `burst`. */
int limit_validate(const struct section *section, const struct rule_spec *rule,
                   const struct limit *limit, u64 burst);

/* The plans against each other, once their members' files are read. */
int members_validate(const struct ruleset *ruleset);

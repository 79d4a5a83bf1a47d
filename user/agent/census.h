/* One walk over the buckets: how many each rule has, and who is refused most. */
#pragma once

#include "datapath/status.h"
#include "rules/values.h"

#define MOST_REFUSED 10

struct census {
    struct rule_census {
        u64 clients;
        size_t refused_count;
        struct refused_client {
            struct short_text label; /* no two of a rule's are the same */
            u64 passed;
            u64 refused;
        } refused[MOST_REFUSED]; /* the most refused first */
    } rules[MAX_RULES];          /* in the order of live->ruleset->rules */
    struct table_usage tables[USAGE_TABLES];
};

/* `census` starts as all zero. */
int census_take(const struct instance *instance, const struct live_rules *live,
                struct census *census);

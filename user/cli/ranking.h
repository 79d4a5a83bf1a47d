/* The first few clients of a survey, in one of several orders. */
#pragma once

#include "datapath/balance.h"
#include "datapath/survey.h"
#include "rules/values.h"

enum order {
    ORDER_RATE,
    ORDER_PASSED,
    ORDER_REFUSED,
    ORDER_LEFT,
    ORDER_RETRY,
    ORDERS,
};

extern const char *const order_names[ORDERS + 1];

struct selection {
    enum order order;
    size_t most;
    const char *rule;            /* a name, or NULL for every rule */
    const struct prefix *within; /* NULL for every client */
    bool only_refused;
};

struct ranked_client {
    const struct surveyed_client *client;
    double score;
};

struct ranking {
    struct ranked_client *items; /* they point into the survey */
    size_t count;
    size_t selected; /* how many there would be without `most` */
};

#define AUTO_RANKING CLEANUP(ranking_free)

struct ranking ranking_of(const struct instance *instance, const struct survey *survey,
                          const struct selection *selection);
void ranking_free(struct ranking *ranking);

/* The live rule of this name, or NULL, which is reported. */
const struct rule_spec *find_live_rule(const struct live_rules *live, const char *name);

/* Every client's bucket at one moment, and how fast each has been used since the moment before. */
#pragma once

#include "datapath/clients.h"
#include "datapath/status.h"

struct flow_rates {
    float passed; /* a second */
    float refused;
};

struct surveyed_client {
    struct bucket_view view;
    struct flow_rates rates;
};

struct surveyed_rule {
    u64 clients;
    u64 limited; /* clients that were refused within LIMITED_FOR_SECONDS */
    u64 passed;
    u64 refused; /* or would have been, in a dry run */
    struct flow_rates rates;
};

struct survey {
    struct live_rules *live;
    struct surveyed_rule rules[MAX_RULES]; /* by slot */
    struct counters counters;
    struct surveyed_client *clients; /* each of a quota that `live` has */
    size_t client_count;
    float listed_rate; /* drops by the deny list and the bans */
    u64 taken_ns;
    double seconds; /* since the survey before; 0 for the first, whose rates are 0 */

    size_t capacity;
};

#define AUTO_SURVEY CLEANUP(survey_free)

/* `*handle` is NULL the first time, and the last survey after that. */
int survey_take(const struct instance *instance, struct survey **handle);
void survey_free(struct survey **survey);

static inline const struct live_quota *survey_quota(const struct survey *survey,
                                                    const struct surveyed_client *client)
{
    return &survey->live->quotas[client->view.bucket.quota];
}

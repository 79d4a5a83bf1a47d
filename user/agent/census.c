#include "agent/census.h"

#include "agent/labels.h"
#include "datapath/clients.h"

struct walk {
    const struct live_rules *live;
    struct census *census;
};

/* A client that has changed plans has two buckets; the more refused one stands for it. */
static void rank(struct rule_census *rule, const struct refused_client *client)
{
    size_t place = 0;

    while (place < rule->refused_count &&
           strcmp(rule->refused[place].label.text, client->label.text) != 0)
        place++;
    if (place == MOST_REFUSED)
        place--;
    else if (place == rule->refused_count)
        rule->refused_count++;
    if (rule->refused[place].refused >= client->refused)
        return;
    for (; place && rule->refused[place - 1].refused < client->refused; place--)
        rule->refused[place] = rule->refused[place - 1];
    rule->refused[place] = *client;
}

static void count_bucket(void *context, const struct bucket_view *view)
{
    const struct walk *walk = context;
    const struct bucket *bucket = &view->bucket;
    const struct live_quota *quota = &walk->live->quotas[bucket->quota % MAX_QUOTAS];
    struct rule_census *rule;

    if (view->aside || !quota->rule)
        return;
    rule = &walk->census->rules[quota->rule - walk->live->ruleset->rules];
    rule->clients++;
    if (bucket->refused > rule->refused[MOST_REFUSED - 1].refused)
        rank(rule, &(struct refused_client){label_client(quota, &bucket->client), bucket->passed,
                                            bucket->refused});
}

int census_take(const struct instance *instance, const struct live_rules *live,
                struct census *census)
{
    struct walk walk = {live, census};
    u64 occupancy[BUCKET_TABLES];

    return instance_walk_buckets(instance, count_bucket, &walk, occupancy)
               ?: instance_table_usage(instance, occupancy, census->tables);
}

#include "datapath/survey.h"

#include "datapath/clock.h"

/* The counts of the survey before, in an open hash table. Differences survive their wrapping. */
struct baseline {
    struct counts {
        u64 identity; /* 0 in an empty place */
        u32 passed;
        u32 refused;
    } * places;
    size_t mask;
};

struct walk {
    struct survey *survey;
    u32 now;
};

/* A bucket that was evicted or reset, and made again, is another. */
static struct counts counts_of(const struct bucket_view *view)
{
    return (struct counts){hash_mix(view->key + view->bucket.born), view->bucket.passed,
                           view->bucket.refused};
}

static struct counts *baseline_place(const struct baseline *baseline, u64 identity)
{
    size_t at = identity & baseline->mask;

    while (baseline->places[at].identity && baseline->places[at].identity != identity)
        at = (at + 1) & baseline->mask;
    return &baseline->places[at];
}

static struct baseline baseline_of(const struct survey *survey)
{
    size_t size = 1;

    while (size <= survey->client_count * 3 / 2)
        size *= 2;

    struct baseline baseline = {must(calloc(size, sizeof(struct counts))), size - 1};

    for (size_t i = 0; i < survey->client_count; i++) {
        struct counts counts = counts_of(&survey->clients[i].view);

        *baseline_place(&baseline, counts.identity) = counts;
    }
    return baseline;
}

static void baseline_free(struct baseline *baseline)
{
    free(baseline->places);
}

/* A count can step back: after a refund, or when a cached verdict was read as it was added. */
static float rate_of(const struct survey *survey, s64 growth)
{
    return growth > 0 && survey->seconds > 0 ? (float)((double)growth / survey->seconds) : 0;
}

static void add_client(void *context, const struct bucket_view *view)
{
    const struct walk *walk = context;
    struct survey *survey = walk->survey;
    const struct live_quota *quota = &survey->live->quotas[view->bucket.quota];
    struct surveyed_rule *rule = &survey->rules[quota->quota.rule];
    u32 refused_at = view->bucket.refused_at;

    if (view->aside || !quota->rule)
        return;
    rule->clients++;
    rule->limited += refused_at && refused_at + LIMITED_FOR_SECONDS > walk->now;
    if (survey->client_count == survey->capacity) {
        survey->capacity = larger(2 * survey->capacity, 1024);
        survey->clients =
            must(reallocarray(survey->clients, survey->capacity, sizeof(*survey->clients)));
    }
    survey->clients[survey->client_count++] = (struct surveyed_client){.view = *view};
}

static void rate_clients(struct survey *survey, const struct baseline *baseline)
{
    for (size_t i = 0; i < survey->client_count; i++) {
        struct surveyed_client *client = &survey->clients[i];
        struct counts now = counts_of(&client->view);
        const struct counts *before = baseline_place(baseline, now.identity);

        client->rates = (struct flow_rates){rate_of(survey, (s32)(now.passed - before->passed)),
                                            rate_of(survey, (s32)(now.refused - before->refused))};
    }
}

static u64 listed_drops(const struct counters *counters)
{
    return counters->tallies[TALLY_DENIED] + counters->tallies[TALLY_BANNED] +
           counters->tallies[TALLY_AUTO_BANNED];
}

static void count_rules(const struct instance *instance, struct survey *survey)
{
    u64 listed_before = listed_drops(&survey->counters);

    instance_counters(instance, survey->live, &survey->counters);
    survey->listed_rate = rate_of(survey, (s64)(listed_drops(&survey->counters) - listed_before));
    for (size_t i = 0; i < survey->live->ruleset->rule_count; i++) {
        const u64 *decisions = survey->counters.rules[i].decisions;
        struct surveyed_rule *rule = &survey->rules[survey->live->rule_slots[i]];
        u64 passed = decisions[VERDICT_PASS] + decisions[VERDICT_DELAY];
        u64 refused =
            decisions[VERDICT_REJECT] + decisions[VERDICT_DROP] + decisions[VERDICT_WOULD_LIMIT];

        *rule = (struct surveyed_rule){
            .passed = passed,
            .refused = refused,
            .rates = {rate_of(survey, (s64)(passed - rule->passed)),
                      rate_of(survey, (s64)(refused - rule->refused))},
        };
    }
}

int survey_take(const struct instance *instance, struct survey **handle)
{
    struct survey *survey = *handle = *handle ?: must(calloc(1, sizeof(*survey)));
    CLEANUP(baseline_free) struct baseline baseline = baseline_of(survey);
    int error = live_rules_refresh(instance, &survey->live);
    u64 now_ns = monotonic_ns();

    if (error < 0)
        return error;
    survey->seconds = survey->taken_ns ? (double)(now_ns - survey->taken_ns) / NS_PER_SECOND : 0;
    survey->taken_ns = now_ns;
    survey->client_count = 0;
    count_rules(instance, survey);
    error = instance_walk_buckets(instance, add_client, &(struct walk){survey, monotonic_seconds()},
                                  NULL);
    if (survey->seconds > 0)
        rate_clients(survey, &baseline);
    return error;
}

void survey_free(struct survey **survey)
{
    if (!*survey)
        return;
    live_rules_free(&(*survey)->live);
    free((*survey)->clients);
    free(TAKE(*survey));
}

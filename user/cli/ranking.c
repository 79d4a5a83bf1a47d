#include "cli/ranking.h"

#include <strings.h>

#include "rules/ruleset.h"

const char *const order_names[ORDERS + 1] = {
    [ORDER_RATE] = "rate", [ORDER_PASSED] = "passed", [ORDER_REFUSED] = "refused",
    [ORDER_LEFT] = "left", [ORDER_RETRY] = "retry",
};

static double wait_score(const struct instance *instance, const struct survey *survey,
                         const struct surveyed_client *client)
{
    const struct bucket *bucket = &client->view.bucket;
    u16 slot = survey_quota(survey, client)->quota.rule;
    u32 banned = bucket->refused ? balance_ban_wait(instance, slot, &bucket->client) : 0;

    return (double)larger(banned, balance_of(instance, &client->view).wait_seconds);
}

static double spent_share(struct balance balance)
{
    return balance.capacity ? 1 - (double)balance.remaining / (double)balance.capacity : 1;
}

static double score_of(const struct instance *instance, const struct survey *survey,
                       const struct surveyed_client *client, enum order order)
{
    switch (order) {
    case ORDER_PASSED:
        return (double)client->view.bucket.passed;
    case ORDER_REFUSED:
        return (double)client->view.bucket.refused;
    case ORDER_LEFT:
        return spent_share(balance_of(instance, &client->view));
    case ORDER_RETRY:
        return wait_score(instance, survey, client);
    default:
        return client->rates.passed + client->rates.refused;
    }
}

/* Ties go to the more refused, the busier, then the lower address, so that rows keep still. */
static int compare_ranked(const void *a, const void *b)
{
    const struct ranked_client *left = a;
    const struct ranked_client *right = b;
    const struct bucket *one = &left->client->view.bucket;
    const struct bucket *other = &right->client->view.bucket;

    if (left->score != right->score)
        return left->score > right->score ? -1 : 1;
    if (one->refused != other->refused)
        return one->refused > other->refused ? -1 : 1;
    if (one->passed != other->passed)
        return one->passed > other->passed ? -1 : 1;
    if (!address_equal(&one->client, &other->client))
        return address_less(&one->client, &other->client) ? -1 : 1;
    return one->quota - other->quota;
}

static bool is_selected(const struct survey *survey, const struct surveyed_client *client,
                        const struct selection *selection)
{
    const struct live_quota *quota = survey_quota(survey, client);
    const struct bucket *bucket = &client->view.bucket;

    if (selection->only_refused && !bucket->refused)
        return false;
    if (selection->within &&
        (quota->quota.shared || !prefix_contains(selection->within, &bucket->client)))
        return false;
    return !selection->rule || !strcasecmp(selection->rule, quota->rule->name);
}

static void keep_first(struct ranking *ranking, size_t most)
{
    qsort(ranking->items, ranking->count, sizeof(*ranking->items), compare_ranked);
    ranking->count = smaller(ranking->count, most);
}

/* Each time the room for twice `most` fills, the worse half goes, and sets the bar for the rest. */
struct ranking ranking_of(const struct instance *instance, const struct survey *survey,
                          const struct selection *selection)
{
    size_t most = larger(smaller(selection->most, survey->client_count), 1);
    struct ranking ranking = {.items = must(calloc(2 * most, sizeof(*ranking.items)))};
    const struct ranked_client *bar = NULL;

    for (size_t i = 0; i < survey->client_count; i++) {
        struct ranked_client next = {.client = &survey->clients[i]};

        if (!is_selected(survey, next.client, selection))
            continue;
        ranking.selected++;
        next.score = score_of(instance, survey, next.client, selection->order);
        if (bar && compare_ranked(&next, bar) > 0)
            continue;
        ranking.items[ranking.count++] = next;
        if (ranking.count == 2 * most) {
            keep_first(&ranking, most);
            bar = &ranking.items[most - 1];
        }
    }
    keep_first(&ranking, selection->most);
    return ranking;
}

void ranking_free(struct ranking *ranking)
{
    free(ranking->items);
}

const struct rule_spec *find_live_rule(const struct live_rules *live, const char *name)
{
    const struct rule_spec *rule = ruleset_find_rule(live->ruleset, name);

    if (!rule)
        report_error(ENOENT, "no rule is named '%s'; 'xdp429 rules' shows them", name);
    return rule;
}

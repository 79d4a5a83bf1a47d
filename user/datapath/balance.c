#include "datapath/balance.h"

#include "datapath/clock.h"
#include "datapath/keys.h"
#include "datapath/maps.h"

#define CRUMBS_NS (250 * NS_PER_MS)

static bool look_up(const struct instance *instance, const char *map, u64 key, void *value)
{
    return !bpf_map_lookup_elem(instance_map(instance, map), &key, value);
}

static const struct rule *rule_of(const struct instance *instance, u16 quota)
{
    const struct config *config = instance_config(instance);

    return &config->rules[config->quotas[quota].rule];
}

static struct balance open_balance(const struct rate *rate, const struct bucket *bucket)
{
    u64 open = (s64)bucket->meter.state < 0 ? 0 : bucket->meter.state;

    return (struct balance){rate->limit, excess(rate->limit, open),
                            .wait_seconds = open >= rate->limit};
}

/* At a high rate a flooding client's bucket is seldom quite empty, but it is limited all the same.
 */
static bool lives_on_crumbs(const struct rate *rate, const struct bucket *bucket, u64 remaining)
{
    return bucket->refused_at && bucket->refused_at + 1 >= monotonic_seconds() &&
           remaining <= rate->capacity / 2 &&
           (double)remaining * (double)rate->window_ns < (double)rate->limit * CRUMBS_NS;
}

static struct balance metered_balance(const struct rate *rate, const struct bucket *bucket,
                                      struct reading reading)
{
    if (!reading.wait_ns && !reading.delay_ns && lives_on_crumbs(rate, bucket, reading.remaining))
        reading.wait_ns = CRUMBS_NS;
    return (struct balance){rate->capacity, reading.remaining,
                            divide_up(reading.wait_ns, NS_PER_SECOND),
                            divide_up(reading.reset_ns, NS_PER_SECOND), reading.delay_ns};
}

struct balance balance_of(const struct instance *instance, const struct bucket_view *view)
{
    const struct rate *rate = &instance_config(instance)->quotas[view->bucket.quota].rate;

    if (!rate->limit)
        return (struct balance){.wait_seconds = FOREVER};
    if (rule_of(instance, view->bucket.quota)->count == COUNT_OPEN_CONNECTIONS)
        return open_balance(rate, &view->bucket);
    return metered_balance(rate, &view->bucket, instance_read_meter(instance, view));
}

/* Under a global rule that forged sources can spend, a known client is judged by a second bucket.
 */
static bool is_judged_as_known(const struct instance *instance, u16 quota,
                               const struct address *client)
{
    const struct rule *rule = rule_of(instance, quota);
    u32 seen;

    return rule->key == KEY_GLOBAL && rule->count != COUNT_REQUESTS &&
           rule->count != COUNT_OPEN_CONNECTIONS &&
           look_up(instance, "known_clients", hash_address(&instance->control->seed, client),
                   &seen) &&
           monotonic_seconds() < seen + KNOWN_FOR_SECONDS;
}

static bool find_known_share(const struct instance *instance, u16 quota, struct bucket_view *view)
{
    view->key ^= SALT_KNOWN_CLIENTS;

    bool found = look_up(instance, bucket_table_names[TABLE_KEPT], view->key, &view->bucket);

    view->bucket.quota = quota;
    return found;
}

struct balance balance_find(const struct instance *instance, u16 quota,
                            const struct address *client, struct bucket_view *view)
{
    bool found = !instance_find_bucket(instance, quota, client, view);

    if (is_judged_as_known(instance, quota, client))
        found = find_known_share(instance, quota, view);
    if (!found) {
        view->bucket = (struct bucket){.quota = quota};
        /* An evicted bucket that had refused comes back as it was. */
        look_up(instance, "spent_meters", view->key, &view->bucket.meter);
    }
    return balance_of(instance, view);
}

u32 seconds_to_wait(u32 until)
{
    return until == FOREVER ? FOREVER : excess(until, monotonic_seconds());
}

u32 balance_ban_wait(const struct instance *instance, u16 slot, const struct address *client)
{
    struct ban ban;

    if (!rule_of(instance, slot)->ban_seconds ||
        !look_up(instance, "bans", key_of_client(instance, slot, client), &ban))
        return 0;
    return seconds_to_wait(ban.until);
}

u64 balance_strikes_left(const struct instance *instance, u16 slot, const struct address *client)
{
    struct bucket strikes = {0};
    struct reading reading;

    look_up(instance, bucket_table_names[TABLE_PROVEN],
            key_of_client(instance, slot, client) ^ SALT_STRIKES, &strikes);
    meter_read(&strikes.meter, NULL, &rule_of(instance, slot)->ban_after,
               (struct instant){.now_ns = monotonic_ns()}, &reading);
    return reading.remaining;
}

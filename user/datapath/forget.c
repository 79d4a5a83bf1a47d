#include "datapath/forget.h"

#include "datapath/clients.h"
#include "datapath/clock.h"
#include "datapath/entries.h"
#include "datapath/keys.h"
#include "datapath/maps.h"

/*
 * A client's entries are found by their keys. Only a prefix needs a walk as well, for the clients
 * within it.
 */
struct purge {
    struct instance *instance;
    struct salts salts;
    struct cover cover;
    int count;
};

static void purge_free(struct purge *purge)
{
    cover_free(&purge->cover);
}

static bool delete_key(const struct instance *instance, const char *map, u64 key)
{
    return !bpf_map_delete_elem(instance_map(instance, map), &key);
}

static bool delete_bucket(const struct instance *instance, u64 key)
{
    bool found = delete_key(instance, "spent_meters", key);

    for (size_t table = 0; table < BUCKET_TABLES; table++)
        found |= delete_key(instance, bucket_table_names[table], key);
    delete_key(instance, "meter_logs", key);
    return found;
}

static void void_cached_verdicts(const struct instance *instance)
{
    __atomic_fetch_add(&instance->control->generation, 2, __ATOMIC_SEQ_CST);
}

static bool is_purged(const struct purge *purge, const struct address *address)
{
    struct prefix client = single_client(address);

    return cover_holds(&purge->cover, &client);
}

/* A count of open connections is a fact, not a balance. */
static bool can_refill(const struct instance *instance, u16 index)
{
    const struct config *config = instance_config(instance);
    const struct quota *quota = &config->quotas[index];

    return !quota->shared && config->rules[quota->rule].count != COUNT_OPEN_CONNECTIONS;
}

static void reset_if_within(void *context, const struct bucket_view *view)
{
    struct purge *purge = context;

    if (!is_purged(purge, &view->bucket.client))
        return;
    if (view->aside == SALT_STRIKES)
        delete_bucket(purge->instance, view->key);
    else if (can_refill(purge->instance, view->bucket.quota))
        purge->count += delete_bucket(purge->instance, view->key);
}

int instance_reset(struct instance *instance, const struct prefix *client)
{
    CLEANUP(purge_free) struct purge purge = {instance, .cover = cover_of(client, 1)};
    int error = 0;

    salts_read(instance, &purge.salts);
    for (size_t i = 0; i < purge.salts.count; i++) {
        u16 quota = purge.salts.items[i].quota;
        u64 key = key_of_client(instance, quota, &client->address);

        delete_bucket(instance, key ^ SALT_STRIKES);
        if (can_refill(instance, quota))
            purge.count += delete_bucket(instance, key);
    }
    if (client->length < ADDRESS_BITS)
        error = instance_walk_buckets(instance, reset_if_within, &purge, NULL);
    void_cached_verdicts(instance);
    return error ? error : purge.count;
}

static void lift_ban(struct purge *purge, u64 key)
{
    struct ban ban;

    if (!bpf_map_lookup_elem(instance_map(purge->instance, "bans"), &key, &ban) &&
        delete_key(purge->instance, "bans", key))
        purge->count += ban.until > monotonic_seconds();
    delete_bucket(purge->instance, key ^ SALT_STRIKES);
}

static void lift_if_within(void *context, u64 key, const void *value)
{
    if (is_purged(context, &((const struct ban *)value)->client))
        lift_ban(context, key);
}

static void clear_strikes_if_within(void *context, const struct bucket_view *view)
{
    struct purge *purge = context;

    if (view->aside == SALT_STRIKES && is_purged(purge, &view->bucket.client))
        delete_bucket(purge->instance, view->key);
}

int forget_bans(struct instance *instance, const struct prefix *clients, size_t count)
{
    CLEANUP(purge_free) struct purge purge = {instance, .cover = cover_of(clients, count)};
    bool must_walk = false;
    s64 result = 0;

    salts_read(instance, &purge.salts);
    for (const struct salted_quota *owner = purge.salts.items;
         owner < purge.salts.items + purge.salts.count; owner++) {
        if (!instance_config(instance)->rules[owner->rule].ban_seconds)
            continue;
        for (size_t i = 0; i < count; i++) {
            lift_ban(&purge, key_of_client(instance, owner->quota, &clients[i].address));
            must_walk |= clients[i].length < ADDRESS_BITS;
        }
    }
    if (must_walk)
        result = map_walk(instance_map(instance, "bans"), lift_if_within, &purge);
    if (must_walk && result >= 0)
        result = instance_walk_buckets(instance, clear_strikes_if_within, &purge, NULL);
    void_cached_verdicts(instance);
    return result < 0 ? (int)result : purge.count;
}

static void delete_if_orphan(void *context, u64 key, const void *value)
{
    const struct purge *purge = context;
    const struct bucket *bucket = value;
    u8 aside;

    if (!bucket->counts_open && !salts_find(&purge->salts, key, &bucket->client, &aside))
        delete_key(purge->instance, bucket_table_names[TABLE_KEPT], key);
}

void forget_orphans(struct instance *instance)
{
    struct purge purge = {.instance = instance};

    salts_read(instance, &purge.salts);
    map_walk(instance_map(instance, bucket_table_names[TABLE_KEPT]), delete_if_orphan, &purge);
}

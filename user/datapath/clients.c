#include "datapath/clients.h"

#include <sys/mman.h>

#include "datapath/clock.h"
#include "datapath/keys.h"
#include "datapath/maps.h"

/* Refusals that cached verdicts have not yet added to their buckets, sorted by key. */
struct pending {
    struct pending_refusals {
        u64 key;
        u64 count;
    } * items;
    size_t count;
};

static void pending_free(struct pending *pending)
{
    free(pending->items);
}

static int compare_keys(const void *a, const void *b)
{
    const struct pending_refusals *left = a;
    const struct pending_refusals *right = b;

    return (left->key > right->key) - (left->key < right->key);
}

static void merge_equal_keys(struct pending *pending)
{
    size_t before = pending->count;

    qsort(pending->items, before, sizeof(pending->items[0]), compare_keys);
    pending->count = 0;
    for (size_t i = 0; i < before; i++) {
        if (pending->count && pending->items[pending->count - 1].key == pending->items[i].key)
            pending->items[pending->count - 1].count += pending->items[i].count;
        else
            pending->items[pending->count++] = pending->items[i];
    }
}

static void pending_add(struct pending *pending, const struct cached_verdict (*sets)[VERDICT_WAYS],
                        size_t set_count)
{
    size_t most = pending->count + set_count * VERDICT_WAYS;

    pending->items = must(reallocarray(pending->items, most, sizeof(pending->items[0])));
    for (size_t i = 0; i < set_count * VERDICT_WAYS; i++) {
        const struct cached_verdict *verdict = &sets[i / VERDICT_WAYS][i % VERDICT_WAYS];
        struct pending_refusals refusals = {LOAD_ONCE(verdict->bucket),
                                            LOAD_ONCE(verdict->pending)};

        if (refusals.key && refusals.count)
            pending->items[pending->count++] = refusals;
    }
}

/* It is large and seldom used, so it is mapped only while it is read. */
static void pending_add_crowd(struct pending *pending, const struct instance *instance)
{
    struct crowd *crowd =
        mmap(NULL, sizeof(*crowd), PROT_READ, MAP_SHARED, instance_map(instance, "crowd"), 0);

    if (crowd == MAP_FAILED)
        return;
    pending_add(pending, crowd->verdicts, LENGTH_OF(crowd->verdicts));
    munmap(crowd, sizeof(*crowd));
}

static struct pending pending_read(const struct instance *instance)
{
    struct pending pending = {must(malloc(sizeof(pending.items[0]))), 0};
    bool was_crowded = false;

    for (size_t i = 0; i < instance->cpu_count + DECISION_CALLERS; i++) {
        pending_add(&pending, instance->cpus[i].verdicts, VERDICT_SETS);
        was_crowded |= LOAD_ONCE(instance->cpus[i].crowded_until) != 0;
    }
    if (was_crowded)
        pending_add_crowd(&pending, instance);
    merge_equal_keys(&pending);
    return pending;
}

static u64 pending_of(const struct pending *pending, u64 key)
{
    struct pending_refusals wanted = {key, 0};
    const struct pending_refusals *found =
        bsearch(&wanted, pending->items, pending->count, sizeof(wanted), compare_keys);

    return found ? found->count : 0;
}

struct bucket_walk {
    struct salts salts;
    const struct pending *pending;
    int kept_buckets;
    enum bucket_table table;
    bucket_visitor visit;
    void *context;
};

/* A global rule counts its known clients in a second bucket. */
static void add_known_clients(const struct bucket_walk *walk, struct bucket_view *view)
{
    u64 key = view->key ^ SALT_KNOWN_CLIENTS;
    struct bucket known;

    if (bpf_map_lookup_elem(walk->kept_buckets, &key, &known))
        return;
    view->bucket.passed += known.passed;
    view->bucket.refused += known.refused + pending_of(walk->pending, key);
    view->bucket.refused_at = larger(view->bucket.refused_at, known.refused_at);
}

static void visit_bucket(void *context, u64 key, const void *value)
{
    const struct bucket_walk *walk = context;
    struct bucket_view view = {key, walk->table, 0, *(const struct bucket *)value};
    const struct salted_quota *owner =
        salts_find(&walk->salts, key, &view.bucket.client, &view.aside);

    if (!owner)
        return;
    view.bucket.quota = owner->quota;
    view.bucket.refused += pending_of(walk->pending, key);
    if (!view.aside && address_equal(&view.bucket.client, &(struct address){0}))
        add_known_clients(walk, &view);
    walk->visit(walk->context, &view);
}

int instance_walk_buckets(const struct instance *instance, bucket_visitor visit, void *context,
                          u64 occupancy[BUCKET_TABLES])
{
    CLEANUP(pending_free) struct pending pending = pending_read(instance);
    struct bucket_walk walk = {.pending = &pending, .visit = visit, .context = context};

    salts_read(instance, &walk.salts);
    walk.kept_buckets = instance_map(instance, bucket_table_names[TABLE_KEPT]);
    for (; walk.table < BUCKET_TABLES; walk.table++) {
        s64 count =
            map_walk(instance_map(instance, bucket_table_names[walk.table]), visit_bucket, &walk);

        if (count < 0)
            return (int)count;
        if (occupancy)
            occupancy[walk.table] = count;
    }
    return 0;
}

int instance_find_bucket(const struct instance *instance, u16 quota, const struct address *client,
                         struct bucket_view *view)
{
    const struct quota *live = &instance_config(instance)->quotas[quota];

    *view = (struct bucket_view){
        .key = live->shared ? bucket_key(&instance->control->seed, &(struct address){0}, live->salt)
                            : key_of_client(instance, quota, client),
    };
    for (; view->table < BUCKET_TABLES; view->table++) {
        int table = instance_map(instance, bucket_table_names[view->table]);

        if (!bpf_map_lookup_elem(table, &view->key, &view->bucket)) {
            CLEANUP(pending_free) struct pending pending = pending_read(instance);

            view->bucket.quota = quota;
            view->bucket.refused += pending_of(&pending, view->key);
            return 0;
        }
    }
    return -ENOENT;
}

struct reading instance_read_meter(const struct instance *instance, const struct bucket_view *view)
{
    const struct rate *rate = &instance_config(instance)->quotas[view->bucket.quota].rate;
    struct instant now = {.now_ns = monotonic_ns(),
                          .wall_offset_ns = instance->control->wall_offset_ns};
    struct meter_log log;
    bool has_log = rate->algorithm == ALGORITHM_SLIDING_LOG &&
                   !bpf_map_lookup_elem(instance_map(instance, "meter_logs"), &view->key, &log);
    struct reading reading;

    meter_peek(&view->bucket.meter, has_log ? &log : NULL, rate, 1, now, &reading);
    meter_read(&view->bucket.meter, has_log ? &log : NULL, rate, now, &reading);
    return reading;
}

struct ban_walk {
    struct salts salts;
    u32 now;
    ban_visitor visit;
    void *context;
};

static void visit_ban(void *context, u64 key, const void *value)
{
    const struct ban_walk *walk = context;
    struct ban ban = *(const struct ban *)value;
    u8 aside;
    const struct salted_quota *owner = salts_find(&walk->salts, key, &ban.client, &aside);

    if (owner && ban.until > walk->now) {
        ban.rule = owner->rule;
        walk->visit(walk->context, &ban);
    }
}

int instance_walk_bans(const struct instance *instance, ban_visitor visit, void *context)
{
    struct ban_walk walk = {.now = monotonic_seconds(), .visit = visit, .context = context};

    salts_read(instance, &walk.salts);

    s64 count = map_walk(instance_map(instance, "bans"), visit_ban, &walk);

    return count < 0 ? (int)count : 0;
}

#include "agent/fleet_spending.h"

#include "datapath/clock.h"
#include "rules/values.h"

#define BATCH_HEADER offsetof(struct batch, records)
#define LEVEL_NAME_SIZE (sizeof(u64) + sizeof(struct address))
#define OLDEST_MS (1ULL << 40)
#define PEER_SILENCE_NS (3 * NS_PER_SECOND)
#define LAG_MARGIN_NS (10 * NS_PER_MS) /* for coarse clocks */
#define LAG_DECAY 32                   /* it falls by one part in this of the time that passes */

struct stored_level {
    u64 seal;
    u64 salt; /* with `client`, the name of its field */
    struct address client;
    struct level level;
    u64 measured_at_ms;
};

void sharing_use_rules(struct sharing *sharing, const struct live_rules *live)
{
    sharing->live = live;
    salts_read(sharing->instance, &sharing->salts);
}

static bool is_shared(const struct live_quota *quota)
{
    return quota->rule && quota->rule->scope == SCOPE_FLEET;
}

/* The index of the fleet quota that has this salt here, or a negative number. */
static int quota_of(const struct sharing *sharing, u64 salt)
{
    const struct address nobody = {0};
    u8 aside;
    const struct salted_quota *found = salts_find(
        &sharing->salts, bucket_key(&sharing->salts.seed, &nobody, salt), &nobody, &aside);

    if (!found || aside & ~SALT_KNOWN_CLIENTS || !is_shared(&sharing->live->quotas[found->quota]))
        return -ENOENT;
    return found->quota;
}

/* How long a meter takes to forget. Levels that last no longer than a delay may are not stored. */
static u64 memory_ms(const struct rate *rate)
{
    u64 ns = rate->window_ns;

    if (!rate->capacity)
        return 0;
    if (rate->algorithm == ALGORITHM_TOKEN_BUCKET)
        ns = rate->tolerance / rate->ticks_per_ns;
    else if (rate->algorithm == ALGORITHM_SLIDING_WINDOW)
        ns *= 2;
    return ns > FLEET_STALE_NS ? divide_up(ns, NS_PER_MS) : 0;
}

/* A field cannot expire, so each period of a quota's memory has a hash of its own. */
static struct short_text levels_name(const struct quota *quota, u64 at_ms)
{
    return short_format("levels:%016llx:%llu", quota->salt, at_ms / memory_ms(&quota->rate));
}

static void run(struct sharing *sharing, enum fleet_step step)
{
    int error = exchange_run(&sharing->exchange, step);

    if (error) {
        redis_fail(sharing->redis, "the datapath does not answer: %s", strerror(-error));
        sharing->exchange.shared->count = 0;
    }
}

static void add_to_batch(struct sharing *sharing, const struct fleet_record *record)
{
    if (quota_of(sharing, record->salt) >= 0)
        sharing->outgoing.records[sharing->count++] =
            (struct batch_record){record->salt, record->client, record->spending.amount,
                                  record->spending.age_ns / NS_PER_MS};
}

size_t sharing_batch_size(const struct sharing *sharing)
{
    return BATCH_HEADER + sharing->count * sizeof(struct batch_record);
}

void sharing_take(struct sharing *sharing, bool even_if_empty)
{
    struct fleet *shared = sharing->exchange.shared;

    if (sharing->pending)
        return;
    sharing->outgoing.taken_at_ms = redis_now_ms(sharing->redis);
    for (int i = 0; i < BATCH_RECORDS / FLEET_RECORDS && exchange_has_queue(&sharing->exchange);
         i++) {
        run(sharing, FLEET_TAKE);
        for (size_t n = 0; n < smaller(shared->count, FLEET_RECORDS); n++)
            add_to_batch(sharing, &shared->records[n]);
    }
    shared->count = 0;
    sharing->pending = sharing->count || even_if_empty;
    if (!sharing->pending)
        return;
    sharing->outgoing.number++;
    value_seal(&sharing->outgoing, sharing_batch_size(sharing));
}

static int compare_names(const void *a, const void *b)
{
    return memcmp(a, b, LEVEL_NAME_SIZE);
}

static bool *just_stored(struct sharing *sharing, const struct batch_record *record)
{
    u64 key = bucket_key(&sharing->salts.seed, &record->client, record->salt);

    return &sharing->just_stored[key >> (64 - STORED_BITS)];
}

static void store_again_if_crossed(struct sharing *sharing, const struct batch_record *record)
{
    if (!sharing->stored_any || !*just_stored(sharing, record) ||
        sharing->due_count == BATCH_RECORDS)
        return;
    sharing->due[sharing->due_count++] = *record;
}

/* For at most FLEET_RECORDS records, all with one salt. Returns whether it queued a write. */
static bool queue_levels(struct sharing *sharing, const struct batch_record *records, size_t count)
{
    struct fleet *shared = sharing->exchange.shared;
    int index = quota_of(sharing, records->salt);
    const struct quota *quota = index < 0 ? NULL : &sharing->live->quotas[index].quota;
    u64 now_ms = redis_now_ms(sharing->redis);

    if (!quota || !memory_ms(&quota->rate))
        return false;
    AUTO_FREE struct stored_level *levels = must(calloc(count, sizeof(*levels)));
    AUTO_COMMAND struct command command =
        command_begin(sharing->redis, "HSET", levels_name(quota, now_ms).text);

    for (size_t i = 0; i < count; i++)
        shared->records[i] =
            (struct fleet_record){records[i].client, records[i].salt, .quota = index};
    shared->count = count;
    run(sharing, FLEET_MEASURE);
    shared->count = 0;
    for (size_t i = 0; i < count; i++) {
        levels[i] = (struct stored_level){0, records[i].salt, records[i].client,
                                          shared->records[i].level, now_ms};
        value_seal(&levels[i], sizeof(levels[i]));
        *just_stored(sharing, &records[i]) = true;
        command_add(&command, &levels[i].salt, LEVEL_NAME_SIZE);
        command_add(&command, &levels[i], sizeof(levels[i]));
    }
    redis_queue_write(sharing->redis, &command, memory_ms(&quota->rate));
    return true;
}

/* Adds the batch's buckets to those that are due, and returns how many distinct ones there are. */
static size_t gather_due(struct sharing *sharing)
{
    struct batch_record *due = sharing->due;
    size_t total = sharing->due_count + sharing->count;
    size_t distinct = 0;

    memcpy(due + sharing->due_count, sharing->outgoing.records, sharing->count * sizeof(*due));
    qsort(due, total, sizeof(*due), compare_names);
    for (size_t i = 0; i < total; i++) {
        if (!distinct || compare_names(&due[distinct - 1], &due[i]))
            due[distinct++] = due[i];
    }
    return distinct;
}

void sharing_confirm(struct sharing *sharing)
{
    const struct batch_record *records = sharing->due;
    const struct batch_record *end = records + gather_due(sharing);
    size_t writes = 0;

    if (sharing->stored_any)
        memset(sharing->just_stored, 0, sizeof(sharing->just_stored));
    for (const struct batch_record *first = records, *next; first < end; first = next) {
        for (next = first; next < end && next < first + FLEET_RECORDS && next->salt == first->salt;)
            next++;
        writes += queue_levels(sharing, first, next - first);
    }
    redis_skip_written(sharing->redis, writes);
    sharing->sent += sharing->count;
    sharing->stored_any = writes;
    sharing->count = sharing->due_count = 0;
    sharing->pending = false;
}

static void flush(struct sharing *sharing, enum fleet_step step)
{
    if (sharing->exchange.shared->count)
        run(sharing, step);
    sharing->exchange.shared->count = 0;
}

void sharing_flush(struct sharing *sharing)
{
    flush(sharing, FLEET_FOLD);
}

static void hand_to_datapath(struct sharing *sharing, struct fleet_record record,
                             enum fleet_step step)
{
    struct fleet *shared = sharing->exchange.shared;
    int quota = quota_of(sharing, record.salt);

    if (quota < 0)
        return;
    record.quota = quota;
    shared->records[shared->count++] = record;
    sharing->folded += step == FLEET_FOLD;
    if (shared->count == FLEET_RECORDS)
        flush(sharing, step);
}

static u64 age_ms(const struct sharing *sharing, u64 at_ms)
{
    return smaller(excess(redis_now_ms(sharing->redis), at_ms), OLDEST_MS);
}

/* The longest recent delay, which falls slowly. */
static void note_lag(struct sharing *sharing, u64 lag_ns, u64 now_ns)
{
    u64 *recent = &sharing->exchange.shared->lag_ns;

    *recent = excess(*recent, (now_ns - sharing->lag_at_ns) / LAG_DECAY);
    sharing->lag_at_ns = now_ns;
    if (lag_ns <= FLEET_STALE_NS)
        *recent = larger(*recent, lag_ns + LAG_MARGIN_NS);
}

/* A newcomer takes the place of the one that has been silent for longest. */
static struct peer *peer_of(struct sharing *sharing, u64 host)
{
    struct peer *quietest = sharing->peers;

    for (struct peer *peer = sharing->peers; peer < sharing->peers + PEERS_MAX; peer++) {
        if (peer->host == host)
            return peer;
        if (peer->heard_at_ns < quietest->heard_at_ns)
            quietest = peer;
    }
    *quietest = (struct peer){.host = host};
    return quietest;
}

void sharing_fold(struct sharing *sharing, const redisReply *value)
{
    struct batch *batch = &sharing->incoming;
    size_t count =
        smaller(excess(value->len, BATCH_HEADER) / sizeof(struct batch_record), BATCH_RECORDS);

    if (!value_open(sharing->redis, value, batch,
                    BATCH_HEADER + count * sizeof(struct batch_record)) ||
        batch->host == sharing->outgoing.host)
        return;
    struct peer *peer = peer_of(sharing, batch->host);
    u64 batch_age_ns = age_ms(sharing, batch->taken_at_ms) * NS_PER_MS;

    peer->heard_at_ns = monotonic_ns();
    if (batch->number <= peer->number)
        return;
    peer->number = batch->number;
    for (const struct batch_record *each = batch->records; each < batch->records + count; each++) {
        u64 age_ns = batch_age_ns + smaller(each->age_ms, OLDEST_MS) * NS_PER_MS;

        store_again_if_crossed(sharing, each);
        note_lag(sharing, age_ns, peer->heard_at_ns);
        hand_to_datapath(sharing,
                         (struct fleet_record){.client = each->client,
                                               .salt = each->salt,
                                               .spending = {each->amount, age_ns}},
                         FLEET_FOLD);
    }
}

static void raise_to_level(void *context, const redisReply *value)
{
    struct sharing *sharing = context;
    struct stored_level stored;

    if (!value_open(sharing->redis, value, &stored, sizeof(stored)))
        return;
    hand_to_datapath(
        sharing,
        (struct fleet_record){.client = stored.client,
                              .salt = stored.salt,
                              .spending.age_ns = age_ms(sharing, stored.measured_at_ms) * NS_PER_MS,
                              .level = stored.level},
        FLEET_RAISE);
}

void sharing_load_levels(struct sharing *sharing, bool again)
{
    for (size_t i = 0; i < MAX_QUOTAS && redis_is_well(sharing->redis); i++) {
        const struct quota *quota = &sharing->live->quotas[i].quota;
        u64 salt = is_shared(&sharing->live->quotas[i]) ? quota->salt : 0;
        u64 period_ms = salt ? memory_ms(&quota->rate) : 0;
        u64 now_ms = redis_now_ms(sharing->redis);

        for (u64 back = 0; period_ms && back < 2 && (again || sharing->loaded_salts[i] != salt);
             back++) {
            redis_scan(sharing->redis, levels_name(quota, now_ms - back * period_ms).text,
                       raise_to_level, sharing);
            flush(sharing, FLEET_RAISE);
        }
        sharing->loaded_salts[i] = redis_is_well(sharing->redis) ? salt : 0;
    }
}

u64 sharing_count_hosts(const struct sharing *sharing)
{
    u64 since_ns = excess(monotonic_ns(), PEER_SILENCE_NS);
    u64 count = 1;

    for (size_t i = 0; i < PEERS_MAX; i++)
        count += sharing->peers[i].heard_at_ns > since_ns;
    return count;
}

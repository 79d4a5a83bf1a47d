/* Whatever the fleet's server holds is either counted as damaged, or leaves every meter sound. */

#include <assert.h>
#include <event2/buffer.h>

#include "agent/fleet_bans.h"
#include "agent/fleet_spending.h"
#include "datapath/clock.h"
#include "datapath/salt.h"
#include "limiter/fold.h"
#include "rules/rate.h"

#define SALT_STEP (SALT_ASIDE_BITS + 1)

/* The first byte of an input. */
enum {
    IS_BANS = 1 << 0,
    IS_SEALED = 1 << 1, /* as a host would have sealed it, so that its fields are believed */
};

static const enum algorithm algorithms[] = {ALGORITHM_TOKEN_BUCKET, ALGORITHM_FIXED_WINDOW,
                                            ALGORITHM_SLIDING_WINDOW};
static const struct rule_spec shared_rule = {.scope = SCOPE_FLEET};
static struct live_rules live;
static struct fleet exchanged;
static struct redis redis;
static struct notes notes;
static struct sharing sharing = {.redis = &redis, .live = &live, .exchange.shared = &exchanged};
static struct bucket buckets[LENGTH_OF(algorithms)];
static u64 records_seen;

static void check_meter(const struct meter *meter, const struct rate *rate, struct instant at)
{
    struct reading reading;

    meter_read(meter, NULL, rate, at, &reading);
    assert(reading.remaining <= rate->capacity);
}

/* In place of the kernel, with its arithmetic. Each record's numbers also serve as a level. */
int exchange_run(const struct exchange *exchange, enum fleet_step step)
{
    assert(step == FLEET_FOLD && exchange->shared->count <= FLEET_RECORDS);
    for (u32 i = 0; i < exchange->shared->count; i++, records_seen++) {
        const struct fleet_record *record = &exchange->shared->records[i];

        assert(record->quota < LENGTH_OF(algorithms));
        const struct quota *quota = &live.quotas[record->quota].quota;
        struct bucket *bucket = &buckets[record->quota];
        struct fold fold = {.at = {monotonic_ns(), 0},
                            .spending = record->spending,
                            .level = {record->spending.amount, record->client.low},
                            .lag_ns = exchange->shared->lag_ns,
                            .memory = bucket->fleet_memory};

        assert((record->salt & ~SALT_KNOWN_CLIENTS) == quota->salt);
        meter_adopt(&bucket->meter, &quota->rate, fold.at);
        struct meter raised = {state_raised(bucket->meter.state, &quota->rate, &fold),
                               bucket->meter.stamp};

        check_meter(&raised, &quota->rate, fold.at);
        bucket->meter.state = state_folded(bucket->meter.state, &quota->rate, &fold);
        bucket->fleet_memory = fold.memory;
        check_meter(&bucket->meter, &quota->rate, fold.at);
    }
    return 0;
}

bool exchange_has_queue(const struct exchange *exchange)
{
    return exchange->shared->added != exchange->shared->taken;
}

__attribute__((constructor)) static void share_one_rule_of_each_algorithm(void)
{
    for (size_t i = 0; i < LENGTH_OF(algorithms); i++) {
        struct quota *quota = &live.quotas[i].quota;
        int error = rate_compile(&quota->rate, algorithms[i], 100, 60 * NS_PER_SECOND, 0);

        assert(!error);
        live.quotas[i].rule = &shared_rule;
        quota->salt = (i + 1) * SALT_STEP;
        sharing.salts.items[sharing.salts.count++] = (struct salted_quota){quota->salt, i, i};
    }
    notes_open(&notes, -1);
}

static void read_batch(redisReply *value, bool is_sealed)
{
    if (is_sealed && value->len >= offsetof(struct batch, records)) {
        value->len -= (value->len - offsetof(struct batch, records)) % sizeof(struct batch_record);
        /* A salt would never be guessed. */
        for (size_t at = offsetof(struct batch, records); at < value->len;
             at += sizeof(struct batch_record))
            ((struct batch_record *)(value->str + at))->salt %=
                SALT_STEP * (LENGTH_OF(algorithms) + 2);
        value_seal(value->str, value->len);
    }
    memset(buckets, 0, sizeof(buckets));
    memset(sharing.peers, 0, sizeof(sharing.peers));
    records_seen = sharing.folded = 0;
    sharing_fold(&sharing, value);
    sharing_flush(&sharing);
    assert(records_seen == sharing.folded && !(records_seen && redis.malformed));
}

static void read_bans(redisReply *value, bool is_sealed)
{
    size_t size = sizeof(struct stored_ban);

    for (size_t at = 0; is_sealed && at + size <= value->len; at += size)
        value_seal(value->str + at, size);
    bans_deliver(&notes, &redis, value);
    size_t delivered = evbuffer_get_length(notes.out) / sizeof(struct note);

    assert(delivered * size == value->len || (redis.malformed && delivered * size < value->len));
    evbuffer_drain(notes.out, evbuffer_get_length(notes.out));
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
    if (size < 2)
        return 0;
    AUTO_FREE char *bytes = memcpy(must(malloc(size - 1)), data + 1, size - 1);
    redisReply value = {.type = REDIS_REPLY_STRING, .str = bytes, .len = size - 1};

    redis.malformed = 0;
    if (*data & IS_BANS)
        read_bans(&value, *data & IS_SEALED);
    else
        read_batch(&value, *data & IS_SEALED);
    return 0;
}

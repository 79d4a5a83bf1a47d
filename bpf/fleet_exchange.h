/* The program that the agent runs to take this host's spending, and to add the others'. */
#pragma once

#include "bucket_tables.h"
#include "fleet_queue.h"
#include "limiter/fold.h"

struct exchange {
    struct fleet *shared;
    const struct control *control;
    const struct config *config;
    struct fold fold;
    u32 step;
};

/* Only the agent writes a bucket's fleet memory. Returns false after a lost race. */
STAGE int attempt_fold(struct bucket *bucket, const struct rate *rate, struct fold *fold, u32 step)
{
    if (!bucket || !rate || !fold)
        return true;
    u64 state = LOAD_ONCE(bucket->meter.state);
    s64 unshared = LOAD_ONCE(bucket->unshared);

    if (!stamp_fits(LOAD_ONCE(bucket->meter.stamp), rate))
        return false;
    fold->unshared = unshared > 0 ? (u64)unshared / UNSHARED_UNIT : 0;
    fold->memory = bucket->fleet_memory;
    if (step == FLEET_MEASURE) {
        state_measure(state, rate, fold);
        return true;
    }
    u64 next =
        step == FLEET_RAISE ? state_raised(state, rate, fold) : state_folded(state, rate, fold);

    if (next != state && !swap_if(&bucket->meter.state, state, next))
        return false;
    bucket->fleet_memory = fold->memory;
    return true;
}

/* Many CPUs may be spending from one meter, and to give up would lose spending. */
#define FOLD_TRIES 32

STAGE int fold_into(struct bucket *bucket, const struct rate *rate, struct fold *fold, u32 step)
{
    if (!bucket || !rate || !fold || !rate->capacity)
        return 0;
    meter_adopt(&bucket->meter, rate, instant_from(&fold->at));
    for (int i = 0; i < FOLD_TRIES && !attempt_fold(bucket, rate, fold, step); i++)
        ;
    return 0;
}

STAGE int split_spending(const struct bucket *bucket, const struct rate *rate, struct fold *fold)
{
    if (bucket && rate && fold && rate->capacity && stamp_fits(bucket->meter.stamp, rate))
        split_at_boundary(bucket->meter.state, rate, fold);
    return 0;
}

INLINE void add_record(struct fleet *shared, const struct bucket *bucket, u64 salt,
                       const struct spending *spending)
{
    if (!spending->amount)
        return;
    struct fleet_record *record = &shared->records[within(shared->count++, FLEET_RECORDS)];

    record->client = bucket->client;
    record->salt = salt;
    record->spending = *spending;
}

INLINE void take_from_bucket(struct exchange *exchange, struct bucket *bucket, u64 key,
                             u32 since_ms)
{
    const struct quota *quota = quota_at(exchange->config, bucket->quota);
    struct fold *fold = &exchange->fold;
    u64 salt = key ^ hash_address(&exchange->control->seed, &bucket->client);
    s64 unshared = __sync_lock_test_and_set(&bucket->unshared, 0);
    s32 age_ms = fold->at.now_ns / NS_PER_MS - since_ms;

    if (unshared < UNSHARED_UNIT)
        return;
    fold->spending.amount = (u64)unshared / UNSHARED_UNIT;
    /* It may have been queued since this run read the clock. */
    fold->spending.age_ns = (age_ms < 0 && age_ms > -1000 ? 0 : (u32)age_ms) * NS_PER_MS;
    fold->recent.amount = 0;
    /* A rule that was removed and put back may have another index than its old buckets say. */
    if ((salt & ~SALT_KNOWN_CLIENTS) == quota->salt) {
        split_spending(bucket, &quota->rate, fold);
        fold_into(bucket, &quota->rate, fold, FLEET_TAKE);
    }
    add_record(exchange->shared, bucket, salt, &fold->spending);
    add_record(exchange->shared, bucket, salt, &fold->recent);
}

static long take_each(u32 i, struct exchange *exchange)
{
    struct fleet *shared = exchange->shared;
    struct queued_bucket *slot = &shared->queue[within(shared->taken, FLEET_QUEUE_SIZE)];
    u64 key = __sync_lock_test_and_set(&slot->key, 0);

    (void)i;
    if (!key)
        return true;
    struct bucket *bucket = look_up_bucket(slot->table, key);

    /* The first sources of a flood were queued before it showed as one. */
    if (bucket && slot->doubtful && is_crowded(shared, exchange->fold.at.now_ns))
        __sync_fetch_and_or(&bucket->unshared, UNSHARED_HELD);
    else if (bucket)
        take_from_bucket(exchange, bucket, key, slot->since_ms);
    shared->taken++;
    return shared->count + 2 > FLEET_RECORDS;
}

/* In the table where the datapath will look for it, as make_bucket() would have it. */
INLINE struct bucket *bucket_for_record(const struct exchange *exchange,
                                        const struct fleet_record *record)
{
    const struct quota *quota = quota_at(exchange->config, record->quota);
    bool proven = rule_at(exchange->config, quota->rule)->count == COUNT_REQUESTS;
    bool kept = quota->shared || record->quota >= MAX_RULES;
    u8 evicting = proven ? TABLE_PROVEN : TABLE_UNPROVEN;
    u64 key = bucket_key(&exchange->control->seed, &record->client, record->salt);
    struct bucket *bucket = kept ? look_up_bucket(TABLE_KEPT, key) : NULL;

    if (bucket || (bucket = look_up_bucket(evicting, key)))
        return bucket;
    const struct meter *spent = table_find(&spent_meters, key);
    struct bucket fresh;

    ZERO(fresh);
    if (spent)
        fresh.meter = *spent;
    fresh.client = record->client;
    fresh.quota = record->quota;
    fresh.born = exchange->fold.at.now_ns / NS_PER_SECOND;
    if (kept) {
        bpf_map_update_elem(&kept_buckets, &key, &fresh, BPF_NOEXIST);
        if ((bucket = look_up_bucket(TABLE_KEPT, key)))
            return bucket;
    }
    bpf_map_update_elem(bucket_table(evicting), &key, &fresh, BPF_NOEXIST);
    return look_up_bucket(evicting, key);
}

static long fold_each(u32 i, struct exchange *exchange)
{
    struct fleet_record *record = &exchange->shared->records[within(i, FLEET_RECORDS)];
    const struct quota *quota = quota_at(exchange->config, record->quota);

    /* The rules may have changed since the agent read them. */
    if ((record->salt & ~SALT_KNOWN_CLIENTS) != quota->salt)
        return false;
    struct bucket *bucket = bucket_for_record(exchange, record);

    exchange->fold.spending = record->spending;
    exchange->fold.level = record->level;
    if (bucket)
        fold_into(bucket, &quota->rate, &exchange->fold, exchange->step);
    record->level = exchange->fold.level;
    return false;
}

INLINE int exchange_spending(enum fleet_step step)
{
    struct exchange exchange;

    ZERO(exchange);
    exchange.shared = the_fleet();
    exchange.control = the_control();
    if (!exchange.shared || !exchange.control)
        return 0;
    exchange.config = config_in(exchange.control->generation);
    if (!exchange.config)
        return 0;
    exchange.fold.at.now_ns = bpf_ktime_get_ns();
    exchange.fold.at.wall_offset_ns = exchange.control->wall_offset_ns;
    exchange.fold.lag_ns = exchange.shared->lag_ns;
    if (step == FLEET_TAKE) {
        exchange.fold.own = true;
        exchange.shared->count = 0;
        bpf_loop(FLEET_RECORDS, take_each, &exchange, 0);
    } else {
        exchange.step = step;
        bpf_loop(smaller(exchange.shared->count, FLEET_RECORDS), fold_each, &exchange, 0);
    }
    return 0;
}

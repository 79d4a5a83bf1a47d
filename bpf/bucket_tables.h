/* Finds a claim's bucket, or makes one. */
#pragma once

#include "churn.h"

INLINE void *bucket_table(enum bucket_table table)
{
    if (table == TABLE_UNPROVEN)
        return &unproven_buckets;
    return table == TABLE_PROVEN ? (void *)&proven_buckets : (void *)&kept_buckets;
}

/* One call for each table, since the kernel inlines a lookup only if it knows the map. */
INLINE struct bucket *look_up_bucket(enum bucket_table table, u64 key)
{
    struct bucket *bucket;

    if (LIKELY(table == TABLE_UNPROVEN)) {
        bucket = table_find(&unproven_buckets, key);
        __asm__ volatile("" ::"i"(TABLE_UNPROVEN)); /* or clang merges the calls */
    } else if (table == TABLE_PROVEN) {
        bucket = table_find(&proven_buckets, key);
        __asm__ volatile("" ::"i"(TABLE_PROVEN));
    } else {
        bucket = table_find(&kept_buckets, key);
    }
    return bucket;
}

/* The sliding log that goes with a claim's meter; NULL under the other algorithms. */
INLINE struct meter_log *log_of(struct workspace *work, const struct claim *claim,
                                const struct rate *rate, bool create)
{
    if (LIKELY(rate->algorithm != ALGORITHM_SLIDING_LOG))
        return NULL;
    struct meter_log *log = table_find(&meter_logs, claim->key);

    if (log || !create)
        return log;
    table_put(&meter_logs, claim->key, work, &work->empty_log, BPF_NOEXIST);
    return table_find(&meter_logs, claim->key);
}

/*
 * For a claim whose table has no bucket. Returns true if `claim->table` now has one; otherwise
 * the workspace's spare bucket stands in.
 */
STAGE int make_bucket(struct workspace *work, struct claim *claim, bool charging)
{
    if (!work || !claim)
        return false;
    const struct config *config = config_of(work);
    struct cpu *cpu = cpu_of(work);
    struct bucket *fresh = &work->spare_bucket;

    if (!config || !cpu)
        return false;
    const struct quota *quota = quota_at(config, claim->quota);
    bool forgeable = work->question.stage < STAGE_OPEN;
    u8 evicting = forgeable ? TABLE_UNPROVEN : TABLE_PROVEN;
    bool may_overflow = claim->table == TABLE_KEPT && work->question.stage != STAGE_OPEN;

    if (may_overflow && look_up_bucket(evicting, claim->key)) {
        claim->table = evicting;
        return true;
    }
    ZERO(*fresh);
    fresh->client = claim->client;
    fresh->quota = claim->quota;
    fresh->counts_open = work->question.stage == STAGE_OPEN;
    const struct meter *spent = table_find(&spent_meters, claim->key);

    if (spent)
        fresh->meter = *spent;
    else if (!charging ||
             (forgeable && !quota->shared && !earns_bucket(work->now.now_ns, cpu, claim)))
        return false;
    fresh->born = work->now.now_ns / NS_PER_SECOND;
    cpu->tallies[TALLY_BUCKET_INSERTED]++;
    /* If another CPU got there first, its bucket serves. */
    table_put(bucket_table(claim->table), claim->key, work, fresh, BPF_NOEXIST);
    if (claim->table != TABLE_KEPT || look_up_bucket(TABLE_KEPT, claim->key))
        return true;
    cpu->tallies[TALLY_BUCKET_FAILED]++;
    if (!may_overflow)
        return false;
    claim->table = evicting;
    table_put(bucket_table(evicting), claim->key, work, fresh, BPF_NOEXIST);
    return true;
}

INLINE struct bucket *new_bucket(struct workspace *work, struct claim *claim, bool charging)
{
    struct bucket *bucket =
        make_bucket(work, claim, charging) ? look_up_bucket(claim->table, claim->key) : NULL;

    return bucket ? bucket : &work->spare_bucket;
}

INLINE struct bucket *bucket_of(struct workspace *work, struct claim *claim, bool charging)
{
    struct bucket *bucket = look_up_bucket(claim->table, claim->key);

    return LIKELY(bucket) ? bucket : new_bucket(work, claim, charging);
}

/* Where a claim can be charged with no call. Both are NULL if that takes more. */
struct account {
    struct bucket *bucket;
    struct first_sighting *first_sighting; /* for a source that is admitted once with no bucket */
};

INLINE struct account ready_account(u64 now_ns, const struct cpu *cpu, const struct quota *quota,
                                    const struct claim *claim)
{
    struct first_sighting *slot = churning_slot(now_ns, cpu, claim);
    bool may_have_bucket = LIKELY(!slot) || !is_stranger(slot, now_ns, quota, claim);
    struct bucket *bucket = may_have_bucket ? look_up_bucket(claim->table, claim->key) : NULL;

    if (LIKELY(bucket))
        return (struct account){.bucket = needs_marking(now_ns, claim, bucket) ? NULL : bucket};
    if (!slot || slot->print == print_of(claim) ||
        (may_have_bucket && table_find(&spent_meters, claim->key)))
        return (struct account){0};
    return (struct account){.first_sighting = slot};
}

/* A refused meter is copied to where only other refused meters can evict it. */
INLINE void remember_spent(struct workspace *work, const struct claim *claim,
                           const struct bucket *bucket)
{
    if (claim->table == TABLE_KEPT || !bucket->meter.state)
        return;
    struct meter *copy = table_find(&spent_meters, claim->key);

    if (!copy) {
        work->spare_bucket.meter = bucket->meter;
        table_put(&spent_meters, claim->key, work, &work->spare_bucket.meter, BPF_NOEXIST);
    } else if (copy->state != bucket->meter.state) {
        *copy = bucket->meter;
    }
}

/*
 * Finds a claim's bucket, or makes one.
 *
 * Under source churn an LRU insert is the whole cost of a packet, and it evicts a real client.
 * So once inserts outrun their budget, a source that may be forged gets a bucket only when it
 * repeats, and then pays for its first packet too.
 */
#pragma once

#include "view.h"

#define INSERTS_PER_SECOND 2000
#define INSERT_BURST 8192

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

/* A slot of `first_sightings` holds a print of the last new key, and a bit that stays set. */
#define HAS_SPENT_METER 0x8000

INLINE u16 *first_sighting_of(const struct claim *claim)
{
    struct sightings *all = the_sightings();

    return all ? &TESTED(all)->first_sightings[claim->key >> (64 - FIRST_SIGHTING_BITS)] : NULL;
}

/* Whether a source that may be forged is to have a bucket yet. */
INLINE bool earns_bucket(struct workspace *work, struct cpu *cpu, struct claim *claim, u16 *slot)
{
    u16 kept = *slot & HAS_SPENT_METER;
    u16 print = (claim->key >> 16 & ~HAS_SPENT_METER) | 1;

    if (*slot == (kept | print)) {
        *slot = kept;
        claim->owes_first = true;
        return true;
    }
    if (spend_budget(&cpu->insert_budget, work->now.now_ns, INSERTS_PER_SECOND, INSERT_BURST))
        return true;
    /* While the churn lasts, the budget stays empty: it would only go to forged sources. */
    cpu->insert_budget = work->now.now_ns + INSERT_BURST * (NS_PER_SECOND / INSERTS_PER_SECOND);
    *slot = kept | print;
    cpu->tallies[TALLY_BUCKET_DEFERRED]++;
    return false;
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
    u16 *slot = first_sighting_of(claim);

    if (!config || !cpu || !slot)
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
    const struct meter *spent =
        *slot & HAS_SPENT_METER ? table_find(&spent_meters, claim->key) : NULL;

    if (spent)
        fresh->meter = *spent;
    else if (!charging || (forgeable && !quota->shared && !earns_bucket(work, cpu, claim, slot)))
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

/* A refused meter is copied to where only other refused meters can evict it. */
INLINE void remember_spent(struct workspace *work, const struct claim *claim,
                           const struct bucket *bucket)
{
    u16 *slot = first_sighting_of(claim);

    if (claim->table == TABLE_KEPT || !bucket->meter.state || !slot)
        return;
    *slot |= HAS_SPENT_METER;
    struct meter *copy = table_find(&spent_meters, claim->key);

    if (!copy) {
        work->spare_bucket.meter = bucket->meter;
        table_put(&spent_meters, claim->key, work, &work->spare_bucket.meter, BPF_NOEXIST);
    } else if (copy->state != bucket->meter.state) {
        *copy = bucket->meter;
    }
}

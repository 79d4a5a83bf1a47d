/*
 * Notes what is spent under a fleet rule. A bucket is queued for the agent once, when it first has
 * something to tell, so the agent's work grows with the active clients and not with their packets.
 */
#pragma once

#include "view.h"

#define QUEUE_MARGIN 1024 /* for CPUs that find room at the same moment */

/* A source that may be forged is in doubt until it has been admitted a few times. */
#define FEW_AT_LEAST 3
#define FEW_AT_MOST 8
#define DOUBTS_PER_SECOND 200
#define CROWDED_FOR_SECONDS 2

INLINE struct fleet *the_fleet(void)
{
    u32 zero = 0;

    return bpf_map_lookup_elem(&fleet, &zero);
}

INLINE bool is_fleet_claim(const struct config *config, const struct claim *claim)
{
    return rule_at(config, quota_at(config, claim->quota)->rule)->fleet;
}

INLINE bool is_crowded(const struct fleet *shared, u64 now_ns)
{
    return now_ns / NS_PER_SECOND < shared->crowded_until;
}

/* Sources in doubt are shared while they are few. A crowd of them may be a flood: then none is. */
INLINE bool has_benefit_of_doubt(struct fleet *shared, u64 now_ns)
{
    u64 until = now_ns / NS_PER_SECOND + CROWDED_FOR_SECONDS;

    if (!spend_budget(&shared->doubt_budget, now_ns, DOUBTS_PER_SECOND, DOUBTS_PER_SECOND) &&
        shared->crowded_until < until)
        shared->crowded_until = until;
    return !is_crowded(shared, now_ns);
}

INLINE bool is_in_doubt(const struct quota *quota, const struct bucket *bucket)
{
    return !quota->shared && bucket->passed < FEW_AT_MOST &&
           bucket->passed < larger(quota->rate.capacity / 4, FEW_AT_LEAST);
}

/* Two CPUs may both queue a bucket. The agent then finds nothing in it the second time. */
STAGE int queue_bucket(struct bucket *bucket, u64 key, u32 table, u64 now_ns, bool doubtful)
{
    struct fleet *shared = the_fleet();

    if (!bucket || !shared)
        return 0;
    bool was_held = LOAD_ONCE(bucket->unshared) & UNSHARED_HELD;

    if ((doubtful && !has_benefit_of_doubt(shared, now_ns)) ||
        (s64)(shared->added - shared->taken) >= FLEET_QUEUE_SIZE - QUEUE_MARGIN) {
        if (!was_held)
            __sync_fetch_and_or(&bucket->unshared, UNSHARED_HELD);
        return 0;
    }
    if (was_held)
        __sync_fetch_and_and(&bucket->unshared, ~(u64)UNSHARED_HELD);
    struct queued_bucket *slot =
        &shared->queue[within(__sync_fetch_and_add(&shared->added, 1), FLEET_QUEUE_SIZE)];

    /* What was held back is of unknown age, but no older than its bucket. */
    slot->since_ms = was_held ? bucket->born * 1000 : now_ns / NS_PER_MS;
    slot->table = table;
    slot->doubtful = doubtful;
    __sync_lock_test_and_set(&slot->key, key);
    return 0;
}

/* Returns whether the bucket is then to be queued. */
INLINE bool add_unshared(struct bucket *bucket, u64 cost)
{
    s64 before = __sync_fetch_and_add(&bucket->unshared, cost * UNSHARED_UNIT);

    return UNLIKELY(before <= 0 || before & UNSHARED_HELD);
}

INLINE void note_spent(struct workspace *work, const struct claim *claim, struct bucket *bucket)
{
    if (UNLIKELY(bucket == &work->spare_bucket) || !add_unshared(bucket, work->question.cost))
        return;
    const struct config *config = config_of(work);

    queue_bucket(bucket, claim->key, claim->table, work->now.now_ns,
                 config && work->question.stage < STAGE_OPEN &&
                     is_in_doubt(quota_at(config, claim->quota), bucket));
}

INLINE void note_refunded(const struct workspace *work, struct bucket *bucket)
{
    __sync_fetch_and_add(&bucket->unshared, -work->question.cost * UNSHARED_UNIT);
}

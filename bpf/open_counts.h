/* Counts open connections. A bucket goes when its count falls to zero. */
#pragma once

#include "bucket_tables.h"

#define OPEN_COUNT_GONE (~0ULL) /* its bucket is being deleted */
#define OPEN_COUNT_TRIES 8

INLINE bool has_room(u64 count, const struct rate *rate)
{
    return (count == OPEN_COUNT_GONE ? 0 : count) < rate->limit;
}

/* Returns 1 if it counted the connection, 0 at the limit, and -1 after a lost race. */
INLINE int try_open(struct workspace *work, struct claim *claim, const struct rate *rate)
{
    struct bucket *bucket = bucket_of(work, claim, rate->limit > 0);
    u64 count = LOAD_ONCE(bucket->meter.state);

    if (count == OPEN_COUNT_GONE)
        return -1;
    if (count >= rate->limit && !work->question.is_already_open)
        return 0;
    if (!swap_if(&bucket->meter.state, count, count + 1))
        return -1;
    claim->taken = bucket != &work->spare_bucket;
    __sync_fetch_and_add(&bucket->passed, work->question.decisions);
    return 1;
}

/* A race is lost only where there was room. So the connection is admitted, and counted later. */
INLINE bool count_open(struct workspace *work, struct claim *claim, const struct rate *rate)
{
    int outcome = -1;

#pragma nounroll
    for (int i = 0; i < OPEN_COUNT_TRIES && outcome < 0; i++)
        outcome = try_open(work, claim, rate);
    work->ruling.is_uncounted |= outcome < 0;
    return outcome != 0;
}

STAGE int count_closed(u64 key)
{
    struct bucket *bucket = table_find(&kept_buckets, key);

    if (!bucket || (s64)LOAD_ONCE(bucket->meter.state) <= 0)
        return 0;
    if (__sync_fetch_and_add(&bucket->meter.state, -1) == 1 &&
        swap_if(&bucket->meter.state, 0, OPEN_COUNT_GONE))
        table_remove(&kept_buckets, key);
    return 0;
}

/*
 * The token bucket and the leaky bucket (GCRA). The state is the tick at which the bucket is full
 * again, and its lead over the clock is what has been spent.
 *
 * The scale is the ticks per nanosecond, above the interval as a small floating-point number.
 */
#pragma once

#include "limiter/types.h"

#define BUCKET_MAX_TICKS_PER_NS 0xffffULL
#define BUCKET_MAX_LEAD (1ULL << 61)
#define BUCKET_MANTISSA_BITS 15
#define BUCKET_INTERVAL_BITS 21

INLINE u64 bucket_lead(u64 state, u64 now_ticks)
{
    s64 lead = (s64)(state - now_ticks);

    return state && lead > 0 ? (u64)lead : 0;
}

/* The ticks until there is room for `need`. */
INLINE u64 bucket_shortfall(u64 state, const struct rate *rate, u64 need, u64 now_ns)
{
    u64 lead = bucket_lead(state, now_ns * rate->ticks_per_ns);

    return excess(lead + need * rate->interval, rate->tolerance);
}

INLINE u64 bucket_wait_ns(u64 state, const struct rate *rate, u64 need, u64 now_ns)
{
    u64 ticks = bucket_shortfall(state, rate, need, now_ns);

    return ticks ? divide_up(ticks, rate->ticks_per_ns) : 0;
}

/* The time until all that was admitted has drained. */
INLINE u64 bucket_backlog_ns(u64 state, const struct rate *rate, u64 now_ns)
{
    return divide_up(bucket_lead(state, now_ns * rate->ticks_per_ns), rate->ticks_per_ns);
}

INLINE u64 bucket_remaining(u64 state, const struct rate *rate, u64 now_ns)
{
    u64 lead = bucket_lead(state, now_ns * rate->ticks_per_ns);

    return excess(rate->tolerance, lead) / rate->interval;
}

/* Tick zero would read as a fresh meter. */
INLINE u64 bucket_state(u64 tick)
{
    return tick ? tick : 1;
}

INLINE u64 bucket_charged(u64 state, const struct rate *rate, u64 cost, u64 now_ns)
{
    u64 now = now_ns * rate->ticks_per_ns;

    return bucket_state(now + bucket_lead(state, now) + cost * rate->interval);
}

/* Charges no further than `ceiling` units, and forgives nothing that is already owed. */
INLINE u64 bucket_forced(u64 state, const struct rate *rate, u64 cost, u64 ceiling, u64 now_ns)
{
    u64 now = now_ns * rate->ticks_per_ns;
    u64 lead = bucket_lead(state, now);
    u64 room = excess(ceiling * rate->interval, lead);

    return bucket_state(now + lead + smaller(cost * rate->interval, room));
}

INLINE u64 bucket_refunded(u64 state, const struct rate *rate, u64 cost, u64 now_ns)
{
    u64 now = now_ns * rate->ticks_per_ns;

    return bucket_state(now + excess(bucket_lead(state, now), cost * rate->interval));
}

INLINE bool bucket_outlived(u64 stamp, u64 now_ns)
{
    u64 idle_epochs = stamp_idle_ns(stamp, now_ns) >> EPOCH_SHIFT;

    return idle_epochs * (stamp_scale(stamp) >> BUCKET_INTERVAL_BITS) >= BUCKET_MAX_LEAD >>
           EPOCH_SHIFT;
}

INLINE u64 bucket_spent(u64 state, u64 stamp, u64 now_ns)
{
    u64 scale = stamp_scale(stamp);
    u64 exponent = low_bits(scale, BUCKET_INTERVAL_BITS) >> BUCKET_MANTISSA_BITS;
    u64 interval = low_bits(scale, BUCKET_MANTISSA_BITS) << exponent;

    return divide_up(bucket_lead(state, now_ns * (scale >> BUCKET_INTERVAL_BITS)), interval);
}

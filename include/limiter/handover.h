/*
 * How a rate takes over a meter that is fresh, long idle, or kept at another rate. What the client
 * has spent stays spent, up to the new capacity: a raised limit gives room at once, and a lowered
 * one leaves no debt.
 */
#pragma once

#include "limiter/bucket.h"
#include "limiter/log.h"
#include "limiter/window.h"

/* A busy stamp holds the time in these units, since a copy of the meter would stay busy. */
#define BUSY_TIME_SHIFT 27

INLINE bool swap_if(u64 *word, u64 expected, u64 next)
{
    return __sync_val_compare_and_swap(word, expected, next) == expected;
}

INLINE bool algorithm_is_bucket(u64 algorithm)
{
    return algorithm == ALGORITHM_TOKEN_BUCKET || algorithm == ALGORITHM_LEAKY_BUCKET;
}

INLINE bool algorithm_is_window(u64 algorithm)
{
    return algorithm == ALGORITHM_FIXED_WINDOW || algorithm == ALGORITHM_SLIDING_WINDOW;
}

INLINE bool stamp_fits(u64 stamp, const struct rate *rate)
{
    return (stamp & ~STAMP_EPOCH_MASK) == rate->stamp;
}

INLINE bool stamp_is_current(u64 stamp, const struct rate *rate, u64 now_ns)
{
    return stamp == (rate->stamp | epoch_of(now_ns));
}

/* Whether the meter is full whatever its state says. */
INLINE bool stamp_outlived(u64 stamp, u64 now_ns)
{
    u64 algorithm = stamp_algorithm(stamp);

    if (algorithm > ALGORITHM_LEAKY_BUCKET)
        return true;
    if (algorithm_is_bucket(algorithm))
        return bucket_outlived(stamp, now_ns);
    if (algorithm == ALGORITHM_SLIDING_LOG)
        return log_outlived(stamp, now_ns);
    return window_outlived(stamp, now_ns);
}

INLINE u64 state_spent(u64 state, u64 stamp, struct instant at)
{
    u64 algorithm = stamp_algorithm(stamp);

    if (algorithm_is_bucket(algorithm))
        return bucket_spent(state, stamp, at.now_ns);
    if (algorithm == ALGORITHM_SLIDING_LOG)
        return log_count(log_trimmed(state, NULL, stamp, at.now_ns));

    /* The stamp does not say the old limit. The largest possible one forgives old debt. */
    struct window window = window_at(state, stamp, 1ULL << window_count_bits(stamp), at);
    return window_used(&window, stamp);
}

INLINE u64 state_forced(u64 state, const struct meter_log *log, const struct rate *rate, u64 cost,
                        u64 ceiling, struct instant at)
{
    if (algorithm_is_bucket(rate->algorithm))
        return bucket_forced(state, rate, cost, ceiling, at.now_ns);
    if (rate->algorithm == ALGORITHM_SLIDING_LOG)
        return log_charged(log_trimmed(state, log, rate->stamp, at.now_ns), rate, cost, at.now_ns);
    return window_charged(window_at(state, rate->stamp, rate->limit, at), rate, cost, ceiling);
}

INLINE u64 state_converted(u64 state, u64 stamp, const struct rate *rate, struct instant at)
{
    if (stamp_outlived(stamp, at.now_ns))
        return 0;
    if (stamp_fits(stamp, rate))
        return state;

    u64 spent = smaller(state_spent(state, stamp, at), rate->capacity);
    return spent ? state_forced(0, NULL, rate, spent, rate->capacity, at) : 0;
}

/* The state that the meter would have at `rate`. */
INLINE u64 meter_view(const struct meter *meter, const struct rate *rate, struct instant at)
{
    u64 stamp = LOAD_ONCE(meter->stamp);
    u64 state = LOAD_ONCE(meter->state);

    if (LIKELY(stamp_is_current(stamp, rate, at.now_ns)))
        return state;
    return state_converted(state, stamp, rate, at);
}

/*
 * Brings the meter to `rate`, unless another CPU is doing so. Returns whether it wrote the state.
 * Inlined, its branches multiply its callers' in the verifier of Linux 6.1.
 */
STAGE int meter_hand_over(struct meter *meter, const struct rate *rate, u64 now_ns,
                          u64 wall_offset_ns)
{
    if (!meter || !rate)
        return false;

    u64 stamp = LOAD_ONCE(meter->stamp);
    u64 wanted = rate->stamp | epoch_of(now_ns);
    u64 busy = STAMP_BUSY | now_ns >> BUSY_TIME_SHIFT;

    if (stamp >= STAMP_BUSY && busy <= stamp + 1)
        return false;
    if (!stamp || (stamp_fits(stamp, rate) && !stamp_outlived(stamp, now_ns))) {
        /* The state stays as it is, so nobody need be kept out. */
        if (!stamp || stamp_age(stamp, now_ns))
            swap_if(&meter->stamp, stamp, wanted);
        return false;
    }
    if (!swap_if(&meter->stamp, stamp, busy))
        return false;

    u64 state = __sync_lock_test_and_set(&meter->state, 0);
    STORE_ONCE(meter->state,
               state_converted(state, stamp, rate, (struct instant){now_ns, wall_offset_ns}));
    return swap_if(&meter->stamp, busy, wanted);
}

INLINE void meter_adopt(struct meter *meter, const struct rate *rate, struct instant at)
{
    if (UNLIKELY(!stamp_is_current(LOAD_ONCE(meter->stamp), rate, at.now_ns)))
        meter_hand_over(meter, rate, at.now_ns, at.wall_offset_ns);
}

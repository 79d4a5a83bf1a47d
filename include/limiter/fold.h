/*
 * Adds spending that happened elsewhere, a while ago, to a meter. Charging it as if it were new
 * would refuse clients that never passed their limit, so each algorithm allows for its age, with
 * the help of one word of memory beside the meter.
 *
 * The functions take a meter's state, which must already be kept at `rate`, and return the next.
 */
#pragma once

#include "fleet.h"
#include "limiter.h"

#define FOLD_TIME_SHIFT 10
#define FOLD_COUNT_BITS 12
#define FOLD_NUMBER_BITS 8

struct fold {
    struct instant at;
    struct spending spending;
    struct spending recent;
    struct level level;
    u64 unshared; /* charged to the meter here, and not yet told */
    u64 lag_ns;
    u32 memory; /* replaced along with the state */
    bool own;   /* the meter has already been charged with this spending */
};

INLINE bool fold_is_stale(const struct fold *fold)
{
    return fold->spending.age_ns > FLEET_STALE_NS;
}

INLINE u64 bucket_ticks(const struct rate *rate, u64 units)
{
    return smaller(units, rate->max_cost) * rate->interval;
}

INLINE u32 fold_time(const struct rate *rate, u64 ticks)
{
    return ticks / rate->ticks_per_ns >> FOLD_TIME_SHIFT;
}

/*
 * Late spending might have been paid for by refill that a full bucket has since thrown away. So
 * the last `lag_ns` of it stays hidden from the meter, and refill that is thrown away pays for
 * that. The memory is when the bucket would be full with the hidden part, and without `unshared`.
 */
INLINE u64 bucket_folded(u64 state, const struct rate *rate, struct fold *fold)
{
    u64 now = fold->at.now_ns * rate->ticks_per_ns;
    u64 lead = bucket_lead(state, now);
    u64 owed = bucket_ticks(rate, fold->spending.amount);

    if (fold->own) {
        fold->memory += fold_time(rate, owed);
        return state;
    }
    if (fold_is_stale(fold)) {
        /* All the refill since may have gone to pay for it, and an outage leaves no debt. */
        u64 age_ns = smaller(fold->spending.age_ns, BUCKET_MAX_LEAD / rate->ticks_per_ns);

        owed = smaller(excess(owed, age_ns * rate->ticks_per_ns), excess(rate->tolerance, lead));
        fold->memory += fold_time(rate, owed);
        return bucket_state(now + lead + owed);
    }
    u32 start =
        (fold->at.now_ns >> FOLD_TIME_SHIFT) - fold_time(rate, bucket_ticks(rate, fold->unshared));
    u64 hidden_ns = (u64)(u32)(fold->memory - start - fold_time(rate, lead)) << FOLD_TIME_SHIFT;

    /* No host admits more at once than a bucket and its refill, but for one oversized cost. */
    owed = smaller(owed, 2 * rate->tolerance + FLEET_STALE_NS * rate->ticks_per_ns);
    if (hidden_ns <= 2 * FLEET_STALE_NS)
        owed += smaller(hidden_ns, fold->lag_ns) * rate->ticks_per_ns;
    fold->memory = start + fold_time(rate, lead + owed);
    lead += excess(owed, fold->lag_ns * rate->ticks_per_ns);
    return bucket_state(now + smaller(lead, BUCKET_MAX_LEAD));
}

/* A fixed window forgets the last one's count, so the memory keeps both, in coarse units. */
INLINE u64 fold_count_unit(const struct rate *rate)
{
    return (rate->limit >> FOLD_COUNT_BITS) + 1;
}

INLINE u64 recall_previous(u32 memory, const struct rate *rate, u64 number)
{
    u64 passed = low_bits(number - (memory >> 2 * FOLD_COUNT_BITS), FOLD_NUMBER_BITS);

    if (passed > 1)
        return 0;
    return low_bits(memory >> (passed ? 0 : FOLD_COUNT_BITS), FOLD_COUNT_BITS) *
           fold_count_unit(rate);
}

INLINE u32 remember_counts(const struct rate *rate, u64 number, u64 previous, u64 current)
{
    u64 unit = fold_count_unit(rate);

    return number << 2 * FOLD_COUNT_BITS |
           smaller(previous, rate->limit) / unit << FOLD_COUNT_BITS |
           smaller(current, rate->limit) / unit;
}

/*
 * This host's spending may lie on both sides of a window's boundary. The meter tells how much is on
 * this side, and that is moved to `recent`. What is stale must stay so, or it would leave debt.
 */
INLINE void split_at_boundary(u64 state, const struct rate *rate, struct fold *fold)
{
    if (algorithm_is_bucket(rate->algorithm))
        return;
    struct window window = window_at(state, rate->stamp, rate->limit, fold->at);
    u64 elapsed_ns = excess(rate->window_ns, window.left_ns);

    if (fold->spending.age_ns <= elapsed_ns ||
        (fold_is_stale(fold) && elapsed_ns / 2 <= FLEET_STALE_NS))
        return;
    fold->recent.amount = smaller(fold->spending.amount, window.current);
    fold->recent.age_ns = elapsed_ns / 2;
    fold->spending.amount -= fold->recent.amount;
}

/* Spending goes to the window that it happened in. What overfills the last one is owed in this. */
INLINE u64 window_folded(u64 state, const struct rate *rate, struct fold *fold)
{
    struct window window = window_at(state, rate->stamp, rate->limit, fold->at);
    bool slides = rate->algorithm == ALGORITHM_SLIDING_WINDOW;
    u64 elapsed_ns = excess(rate->window_ns, window.left_ns);
    u64 amount = smaller(fold->spending.amount, rate->max_cost);
    u64 late = fold->spending.age_ns > elapsed_ns ? amount : 0;
    u64 owed = fold->own ? 0 : amount - late;
    u64 previous = slides ? window.previous : recall_previous(fold->memory, rate, window.number);

    if (!(fold->own && slides) && fold->spending.age_ns <= elapsed_ns + rate->window_ns) {
        u64 fitting = smaller(late, excess(rate->limit, previous));

        previous += fitting;
        owed += fold_is_stale(fold) ? 0 : late - fitting;
    }
    window.previous = slides ? previous : 0;
    window.current +=
        smaller(owed, excess(fold_is_stale(fold) ? rate->limit : rate->max_cost, window.current));
    fold->memory =
        remember_counts(rate, window.number, previous, excess(window.current, fold->unshared));
    return window_state(&window, rate->stamp);
}

INLINE u64 state_folded(u64 state, const struct rate *rate, struct fold *fold)
{
    return algorithm_is_bucket(rate->algorithm) ? bucket_folded(state, rate, fold)
                                                : window_folded(state, rate, fold);
}

/* Sets the fold's level, which leaves out what the others have yet to be told. */
INLINE void state_measure(u64 state, const struct rate *rate, struct fold *fold)
{
    if (algorithm_is_bucket(rate->algorithm)) {
        u64 lead = bucket_lead(state, fold->at.now_ns * rate->ticks_per_ns);

        fold->level.current = excess(lead, bucket_ticks(rate, fold->unshared)) / rate->ticks_per_ns;
        fold->level.previous = 0;
        return;
    }
    struct window window = window_at(state, rate->stamp, rate->limit, fold->at);

    fold->level.current = excess(window.current, fold->unshared);
    fold->level.previous = window.previous;
}

/* To another host's level, plus what that host cannot know of. It adds no debt, and may repeat. */
INLINE u64 state_raised(u64 state, const struct rate *rate, const struct fold *fold)
{
    u64 age_ns = fold->spending.age_ns;
    u64 unshared = smaller(fold->unshared, rate->capacity);

    if (algorithm_is_bucket(rate->algorithm)) {
        u64 now = fold->at.now_ns * rate->ticks_per_ns;
        u64 left_ns = excess(fold->level.current, age_ns);
        u64 lead = smaller(left_ns, rate->tolerance / rate->ticks_per_ns) * rate->ticks_per_ns;

        /* What was spent here may be as old as the level, and long since refilled. */
        if (lead)
            lead += smaller(unshared * rate->interval, bucket_lead(state, now));
        return bucket_state(now + larger(smaller(lead, rate->tolerance), bucket_lead(state, now)));
    }
    struct window window = window_at(state, rate->stamp, rate->limit, fold->at);
    struct window theirs = {.previous = smaller(fold->level.previous, rate->limit),
                            .current = smaller(fold->level.current, rate->limit)};
    u64 passed = (age_ns + smaller(window.left_ns, rate->window_ns) - 1) / rate->window_ns;

    if (passed)
        window_advance(&theirs, rate->stamp, rate->limit, smaller(passed, 2));
    if (rate->algorithm == ALGORITHM_SLIDING_WINDOW)
        window.previous = larger(window.previous, theirs.previous);
    theirs.current += smaller(unshared, window.current);
    window.current = larger(window.current, smaller(theirs.current, rate->limit));
    return window_state(&window, rate->stamp);
}

/*
 * The fixed window and the sliding window. From the top, the state holds the low bits of the
 * window's number, the previous window's count (sliding only) and this window's. A count above the
 * limit is debt, which each later window pays a limit of.
 *
 * The scale is the width of the window's number, above the window's length in milliseconds.
 */
#pragma once

#include "limiter/types.h"

#define WINDOW_LENGTH_BITS 32
#define WINDOW_MAX_DEBT 64 /* windows */
#define WINDOW_MAX_LAG_NS (50 * NS_PER_MS)

/* A state, unpacked and brought up to the present. */
struct window {
    u64 number;
    u64 previous;
    u64 current;
    u64 left_ns; /* more than a window while the clock is behind the one that last charged */
};

INLINE u64 window_length_ms(u64 stamp)
{
    return larger(low_bits(stamp_scale(stamp), WINDOW_LENGTH_BITS), 1);
}

INLINE u64 window_number_bits(u64 stamp)
{
    return larger(stamp_scale(stamp) >> WINDOW_LENGTH_BITS, 1);
}

INLINE u64 window_count_bits(u64 stamp)
{
    u64 bits = 64 - window_number_bits(stamp);

    return stamp_algorithm(stamp) == ALGORITHM_SLIDING_WINDOW ? bits / 2 : bits;
}

INLINE void window_advance(struct window *window, u64 stamp, u64 limit, u64 windows)
{
    u64 unpaid = excess(window->current, (windows - 1) * limit);

    window->current = excess(unpaid, limit);
    if (stamp_algorithm(stamp) == ALGORITHM_SLIDING_WINDOW)
        window->previous = unpaid - window->current;
}

INLINE struct window window_at(u64 state, u64 stamp, u64 limit, struct instant at)
{
    u64 length_ns = window_length_ms(stamp) * NS_PER_MS;
    u64 number_bits = window_number_bits(stamp);
    u64 count_bits = window_count_bits(stamp);
    u64 wall_ns = at.now_ns + at.wall_offset_ns;
    u64 counts = low_bits(state, 64 - number_bits);
    struct window window = {
        .number = wall_ns / length_ns,
        .previous = counts >> count_bits,
        .current = low_bits(counts, count_bits),
    };
    u64 passed = low_bits(window.number - (state >> (64 - number_bits)), number_bits);

    window.left_ns = (window.number + 1) * length_ns - wall_ns;
    if (LIKELY(!passed))
        return window;

    u64 behind = low_bits(-passed, number_bits);
    if (counts && (behind - 1) * length_ns < WINDOW_MAX_LAG_NS) {
        /* Another CPU is already over the boundary: join it. */
        window.number += behind;
        window.left_ns += behind * length_ns;
    } else {
        /* A longer step of the wall clock, either way, lands here and starts afresh. */
        window_advance(&window, stamp, limit, smaller(passed, WINDOW_MAX_DEBT + 2));
    }
    return window;
}

INLINE u64 window_state(const struct window *window, u64 stamp)
{
    return window->number << (64 - window_number_bits(stamp)) |
           window->previous << window_count_bits(stamp) | window->current;
}

/*
 * The previous window counts for as much of it as the last window's length still covers, to the
 * nearest unit. Rounding up would hold a busy client one short of its limit for ever, and rounding
 * down would admit one more the instant that a window ends.
 */
INLINE u64 window_used(const struct window *window, u64 stamp)
{
    u64 length_ms = window_length_ms(stamp);

    if (!window->previous)
        return window->current;
    u64 left_ms = smaller(divide_up(window->left_ns, NS_PER_MS), length_ms);
    return window->current + (2 * window->previous * left_ms + length_ms - 1) / (2 * length_ms);
}

INLINE bool window_has_room(const struct window *window, const struct rate *rate, u64 need)
{
    return window_used(window, rate->stamp) + need <= rate->limit;
}

INLINE u64 window_wait_ns(struct window window, const struct rate *rate, u64 need)
{
    if (window_has_room(&window, rate, need))
        return 0;

    u64 windows = divide_up(excess(window.current + need, rate->limit), rate->limit);
    if (windows)
        window_advance(&window, rate->stamp, rate->limit, windows);

    u64 end_ns = window.left_ns + windows * rate->window_ns;
    u64 room = rate->limit - window.current - need;
    if (window.previous <= room)
        return end_ns - rate->window_ns;
    u64 left_ms = (2 * room + 1) * window_length_ms(rate->stamp) / (2 * window.previous);
    return end_ns - left_ms * NS_PER_MS;
}

/* Charges no further than `ceiling` units, and forgives nothing that is already owed. */
INLINE u64 window_charged(struct window window, const struct rate *rate, u64 cost, u64 ceiling)
{
    window.current += smaller(cost, excess(ceiling, window.current));
    return window_state(&window, rate->stamp);
}

INLINE u64 window_refunded(struct window window, const struct rate *rate, u64 cost)
{
    window.current = excess(window.current, cost);
    return window_state(&window, rate->stamp);
}

INLINE bool window_outlived(u64 stamp, u64 now_ns)
{
    u64 length_ns = window_length_ms(stamp) * NS_PER_MS;

    return stamp_idle_ns(stamp, now_ns) > (WINDOW_MAX_DEBT + 2) * length_ns;
}

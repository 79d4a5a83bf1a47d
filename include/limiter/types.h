/* The records of the limiter, and the layout of a meter's stamp. */
#pragma once

#include "base.h"
#include "vocabulary.h"

/* A limit, made by rate_compile(). */
struct rate {
    u64 stamp;    /* of the meters that are kept at this rate, less the epoch */
    u64 capacity; /* the most that is admitted at once; 0 refuses all */
    /* The two buckets count time in ticks, sized so that one unit takes a whole number of them. */
    u64 ticks_per_ns;
    u64 interval;  /* ticks per unit */
    u64 tolerance; /* ticks that a meter may run ahead of the clock */
    u64 max_cost;  /* a larger cost is charged as this */
    u64 limit;
    u64 burst;
    u64 window_ns;
    u8 algorithm; /* enum algorithm */
};

/* One client's balance. All zero is a full one, at any rate. */
struct meter {
    u64 state;
    u64 stamp; /* says how to read `state`, so that another rate can take it over */
};

#define METER_LOG_ENTRIES 128

/* What a sliding log keeps beside its meter. Losing it makes the meter stricter for a while. */
struct meter_log {
    u64 entries[METER_LOG_ENTRIES];
};

struct instant {
    u64 now_ns;         /* CLOCK_MONOTONIC; may be a few milliseconds behind another CPU's */
    u64 wall_offset_ns; /* what to add for UTC */
};

/* clang 14 reads a struct byte by byte when BPF code passes it by value straight from a map. */
INLINE struct instant instant_from(const struct instant *kept)
{
    return (struct instant){kept->now_ns, kept->wall_offset_ns};
}

struct reading {
    u64 wait_ns;   /* until the same cost is admitted; 0 when it is, and after a lost race */
    u64 remaining; /* set by meter_read() */
    u64 reset_ns;  /* until the meter is full; set by meter_read() */
    u64 delay_ns;  /* how long a leaky bucket holds what it admits */
};

/*
 * A stamp, from the top:
 *   3 bits   the algorithm plus one; 0 in a fresh meter, STAMP_BUSY while it changes rate
 *   10 bits  a check of the capacity
 *   37 bits  the scale, which each algorithm defines
 *   14 bits  the epoch of the last use
 * Every state holds a time that wraps. The epoch tells a recent one from one that has gone round.
 */
#define STAMP_KIND_SHIFT 61
#define STAMP_CHECK_SHIFT 51
#define STAMP_CHECK_MODULUS 1021
#define STAMP_SCALE_SHIFT 14
#define STAMP_SCALE_BITS 37
#define STAMP_EPOCH_MASK ((1ULL << STAMP_SCALE_SHIFT) - 1)
#define STAMP_BUSY (7ULL << STAMP_KIND_SHIFT)
#define EPOCH_SHIFT 44 /* an epoch is 4.9 hours */

INLINE u64 low_bits(u64 word, u64 bits)
{
    return word & ((1ULL << bits) - 1);
}

INLINE u64 divide_up(u64 dividend, u64 divisor)
{
    return (dividend + divisor - 1) / divisor;
}

/* `a` less `b`, stopping at zero. */
INLINE u64 excess(u64 a, u64 b)
{
    return a > b ? a - b : 0;
}

INLINE u64 stamp_algorithm(u64 stamp)
{
    return (stamp >> STAMP_KIND_SHIFT) - 1;
}

INLINE u64 stamp_scale(u64 stamp)
{
    return low_bits(stamp >> STAMP_SCALE_SHIFT, STAMP_SCALE_BITS);
}

INLINE u64 epoch_of(u64 now_ns)
{
    return now_ns >> EPOCH_SHIFT & STAMP_EPOCH_MASK;
}

/* Epochs begun since the last use. One that another CPU has already begun counts as none. */
INLINE u64 stamp_age(u64 stamp, u64 now_ns)
{
    return excess((epoch_of(now_ns) + 1 - stamp) & STAMP_EPOCH_MASK, 1);
}

/* The least time that can have passed since the last use. */
INLINE u64 stamp_idle_ns(u64 stamp, u64 now_ns)
{
    return excess(stamp_age(stamp, now_ns), 1) << EPOCH_SHIFT;
}

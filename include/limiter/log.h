/*
 * The sliding log. From the top, the state holds the time of the newest admission, the next serial
 * number, and how many admissions may still be in the window. The log holds each one's time above
 * its serial number. Times are in microseconds, rounded toward refusing.
 *
 * The state alone decides races. An entry with the wrong serial number, because its writer has not
 * got there yet or the log was lost, is taken to be as late as it could be.
 *
 * The scale is the window's length in milliseconds.
 */
#pragma once

#include "limiter/types.h"

#define NS_PER_US 1000ULL
#define LOG_COUNT_BITS 8
#define LOG_SERIAL_BITS 13
#define LOG_TIME_SHIFT (LOG_SERIAL_BITS + LOG_COUNT_BITS)

INLINE u64 log_count(u64 state)
{
    return low_bits(state, LOG_COUNT_BITS);
}

INLINE u64 log_next_serial(u64 state)
{
    return low_bits(state >> LOG_COUNT_BITS, LOG_SERIAL_BITS);
}

INLINE u64 log_state(u64 newest_us, u64 next_serial, u64 count)
{
    return newest_us << LOG_TIME_SHIFT | low_bits(next_serial, LOG_SERIAL_BITS) << LOG_COUNT_BITS |
           count;
}

/* The state keeps the low bits only: this is the nearest time that has them. */
INLINE u64 log_newest_us(u64 state, u64 now_ns)
{
    u64 now_us = now_ns / NS_PER_US;
    u64 difference = (state >> LOG_TIME_SHIFT) - now_us;

    return now_us + (u64)((s64)(difference << LOG_TIME_SHIFT) >> LOG_TIME_SHIFT);
}

/* 0 when the log does not have it. */
INLINE u64 log_time_us(const struct meter_log *log, u64 serial)
{
    u64 entry = LOAD_ONCE(log->entries[within(serial, METER_LOG_ENTRIES)]);

    return low_bits(entry ^ serial, LOG_SERIAL_BITS) ? 0 : entry >> LOG_SERIAL_BITS;
}

/* The state, less the admissions that have left the window. */
INLINE u64 log_trimmed(u64 state, const struct meter_log *log, u64 stamp, u64 now_ns)
{
    u64 horizon_us = excess(now_ns, stamp_scale(stamp) * NS_PER_MS) / NS_PER_US;
    u64 count = log_count(state);

    if (log_newest_us(state, now_ns) <= horizon_us)
        return state - count;
    if (!log)
        return state;

    u64 oldest = log_next_serial(state) - count;
    if (log_time_us(log, oldest) > horizon_us)
        return state;

    /* A binary search for the last admission that is known to have left. */
    u64 expired = 0;
    for (u64 step = METER_LOG_ENTRIES / 2; step; step /= 2) {
        u64 serial = oldest + expired + step - 1;
        u64 entry = LOAD_ONCE(log->entries[within(serial, METER_LOG_ENTRIES)]);
        u64 wrong = low_bits(entry ^ serial, LOG_SERIAL_BITS);
        u64 time_us = entry >> LOG_SERIAL_BITS;
        /* Negative if it is unknown, blank, in the window or past the end. Branches would give the
         * verifier thousands of paths. */
        u64 stays = -wrong | (time_us - 1) | (horizon_us - time_us) | (count - expired - step);

        expired += step * opaque(~opaque(stays) >> 63);
    }
    return state - expired;
}

/* `state` is trimmed. */
INLINE bool log_has_room(u64 state, const struct rate *rate, u64 need)
{
    return log_count(state) + need <= rate->limit;
}

/* `state` is trimmed. */
INLINE u64 log_wait_ns(u64 state, const struct meter_log *log, const struct rate *rate, u64 need,
                       u64 now_ns)
{
    if (log_has_room(state, rate, need))
        return 0;

    u64 last_to_leave = log_next_serial(state) - 1 - (rate->limit - need);
    u64 time_us = log ? log_time_us(log, last_to_leave) : 0;
    if (!time_us)
        time_us = log_newest_us(state, now_ns);
    return larger(excess(time_us * NS_PER_US + rate->window_ns, now_ns), 1);
}

/* `state` is trimmed. A log keeps no debt: the oldest admissions make way. */
INLINE u64 log_charged(u64 state, const struct rate *rate, u64 cost, u64 now_ns)
{
    u64 time_us = larger(divide_up(now_ns, NS_PER_US), 1);
    u64 count = log_count(state);

    if (count)
        time_us = larger(time_us, log_newest_us(state, now_ns));
    /* Starting anywhere keeps a new meter from believing what an old one left in the log. */
    u64 serial = state ? log_next_serial(state) : time_us;
    return log_state(time_us, serial + cost, smaller(count + cost, rate->limit));
}

/* Writes down the `cost` admissions that led to `state`. */
INLINE void log_record(struct meter_log *log, u64 state, u64 cost, u64 now_ns)
{
    u64 time = log_newest_us(state, now_ns) << LOG_SERIAL_BITS;
    u64 serial = log_next_serial(state);
    u64 first = opaque(serial - cost);

    for (u64 i = 0; log && i < METER_LOG_ENTRIES && opaque(serial) != first; i++) {
        serial--;
        STORE_ONCE(log->entries[within(serial, METER_LOG_ENTRIES)],
                   time | low_bits(serial, LOG_SERIAL_BITS));
    }
}

INLINE u64 log_refunded(u64 state, u64 cost)
{
    u64 returned = smaller(cost, log_count(state));

    return log_state(state >> LOG_TIME_SHIFT, log_next_serial(state) - returned,
                     log_count(state) - returned);
}

INLINE bool log_outlived(u64 stamp, u64 now_ns)
{
    return stamp_idle_ns(stamp, now_ns) > stamp_scale(stamp) * NS_PER_MS;
}

/* Turns a limit into the numbers that the limiter works with. */
#pragma once

#include "limiter.h"

#define LEAKY_MAX_WAIT_NS (10 * NS_PER_SECOND)

/*
 * A `burst` of 0, or equal to `limit`, is the default: the limit, or as much of it as a leaky
 * bucket lets through in LEAKY_MAX_WAIT_NS. `rate->burst` then holds what is in force. Only the two
 * buckets have a burst. Reports what cannot be kept exactly, and returns -EINVAL.
 */
int rate_compile(struct rate *rate, enum algorithm algorithm, u64 limit, u64 window_ns, u64 burst);

/* The most that a client can be admitted in any span as long as the window. */
u64 rate_most_per_window(const struct rate *rate);

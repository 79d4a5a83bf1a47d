/* The clocks that the datapath's records are kept in. */
#pragma once

#include "base.h"

u64 monotonic_ns(void);
u32 monotonic_seconds(void);

/* CLOCK_REALTIME less CLOCK_MONOTONIC. */
u64 wall_offset_ns(void);

/* The length of a jiffy. */
u64 kernel_tick_ns(void);

/* The `until` of an entry that lasts at least so long; 0 seconds is FOREVER. */
u32 expiry_after(u64 seconds);

/* The inverse, for an `until` other than FOREVER: 0 only when it has passed. */
u32 seconds_until(u32 until);

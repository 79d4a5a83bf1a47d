#include "datapath/clock.h"

#include <time.h>

#include "ranges.h"

static u64 nanoseconds(const struct timespec *time)
{
    return time->tv_sec * NS_PER_SECOND + time->tv_nsec;
}

static u64 read_clock(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return nanoseconds(&now);
}

u64 monotonic_ns(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

u32 monotonic_seconds(void)
{
    return monotonic_ns() / NS_PER_SECOND;
}

u64 wall_offset_ns(void)
{
    u64 wall = read_clock(CLOCK_REALTIME);

    return wall - monotonic_ns();
}

u64 kernel_tick_ns(void)
{
    struct timespec resolution;

    clock_getres(CLOCK_MONOTONIC_COARSE, &resolution);
    return nanoseconds(&resolution);
}

u32 expiry_after(u64 seconds)
{
    if (!seconds)
        return FOREVER;
    return smaller(monotonic_seconds() + 1 + smaller(seconds, FOREVER), FOREVER - 1);
}

u32 seconds_until(u32 until)
{
    u32 now = monotonic_seconds();

    return until > now ? larger(until - now - 1, 1) : 0;
}

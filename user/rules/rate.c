#include "rules/rate.h"

#include "rules/values.h"

#define MAX_UNITS_PER_NS 1000
#define MAX_WINDOW_NS (45ULL * 86400 * NS_PER_SECOND)
#define MAX_REFILL_YEARS 10
#define MAX_REFILL_NS (MAX_REFILL_YEARS * 366ULL * 86400 * NS_PER_SECOND)
/* A whole burst takes at most this many ticks, where it can, to leave room for debt. */
#define BURST_TICKS (BUCKET_MAX_LEAD >> 7)

static u64 bit_length(u64 number)
{
    return number ? 64 - __builtin_clzll(number) : 0;
}

static u64 common_divisor(u64 a, u64 b)
{
    while (b) {
        u64 rest = a % b;

        a = b;
        b = rest;
    }
    return a;
}

static u64 make_stamp(enum algorithm algorithm, u64 capacity, u64 scale)
{
    return (algorithm + 1ULL) << STAMP_KIND_SHIFT |
           capacity % STAMP_CHECK_MODULUS << STAMP_CHECK_SHIFT | scale << STAMP_SCALE_SHIFT;
}

/* Rounded up, so that a change of rate never finds more spent than was. */
static u64 pack_interval(u64 interval)
{
    u64 exponent = 0;

    for (; interval >> BUCKET_MANTISSA_BITS; exponent++)
        interval = divide_up(interval, 2);
    return exponent << BUCKET_MANTISSA_BITS | interval;
}

/* The rate as a fraction: exact if it fits, and otherwise low by under 2 parts in 100,000. */
static void choose_ticks(struct rate *rate, u64 most_ticks_per_ns)
{
    u64 divisor = common_divisor(rate->limit, rate->window_ns);
    wide most_ticks = (wide)rate->window_ns * most_ticks_per_ns;

    if (rate->limit / divisor <= most_ticks_per_ns) {
        rate->ticks_per_ns = rate->limit / divisor;
        rate->interval = rate->window_ns / divisor;
    } else if (rate->limit <= rate->window_ns) {
        rate->ticks_per_ns = most_ticks_per_ns;
        rate->interval = most_ticks / rate->limit + 1;
    } else {
        rate->interval = larger(most_ticks / rate->limit, 1);
        rate->ticks_per_ns = (wide)rate->interval * rate->limit / rate->window_ns;
    }
}

static bool ticks_are_exact_enough(const struct rate *rate)
{
    wide wanted = (wide)rate->limit * rate->interval;

    return wanted - (wide)rate->ticks_per_ns * rate->window_ns <= wanted / 50000;
}

static int size_queue(struct rate *rate)
{
    u64 longest = ((wide)LEAKY_MAX_WAIT_NS * rate->limit - 1) / rate->window_ns + 1;

    if (rate->burst > longest && rate->burst != rate->limit)
        return report_error(EINVAL,
                            "a burst of %llu would wait longer than 10s in a leaky bucket: at this "
                            "limit at most %llu can wait; or use token-bucket",
                            rate->burst, longest);
    rate->burst = smaller(rate->burst, longest);
    return 0;
}

static int compile_bucket(struct rate *rate)
{
    bool leaky = rate->algorithm == ALGORITHM_LEAKY_BUCKET;

    if (rate->limit / rate->window_ns >= MAX_UNITS_PER_NS)
        return report_error(EINVAL, "the limit is too high: it must be under 10^12 a second");
    if (leaky && size_queue(rate))
        return -EINVAL;

    /* A leaky bucket also has room for the one that need not wait. */
    u64 units = rate->burst + leaky;
    wide refill_ns = (wide)units * rate->window_ns / rate->limit + 1;
    if (refill_ns > MAX_REFILL_NS)
        return report_error(EINVAL,
                            "a burst of %llu would take more than %d years to refill at this "
                            "limit: lower the burst",
                            rate->burst, MAX_REFILL_YEARS);

    choose_ticks(rate, larger(smaller(BURST_TICKS / refill_ns, BUCKET_MAX_TICKS_PER_NS), 1));
    if (!ticks_are_exact_enough(rate) || (wide)units * rate->interval > BUCKET_MAX_LEAD / 2)
        return report_error(EINVAL,
                            "a burst of %llu cannot be counted exactly at so high a limit: lower "
                            "the burst, or give the limit over a shorter window",
                            rate->burst);

    rate->tolerance = units * rate->interval;
    if (leaky)
        rate->tolerance =
            smaller(rate->tolerance, LEAKY_MAX_WAIT_NS * rate->ticks_per_ns + rate->interval);
    rate->capacity = rate->tolerance / rate->interval;
    rate->max_cost = BUCKET_MAX_LEAD / rate->interval - 1;
    rate->stamp =
        make_stamp(rate->algorithm, rate->capacity,
                   rate->ticks_per_ns << BUCKET_INTERVAL_BITS | pack_interval(rate->interval));
    return 0;
}

static int compile_window(struct rate *rate)
{
    /* The window's number must not wrap before the stamp shows that the meter is outlived. */
    u64 number_bits = bit_length(((2ULL << EPOCH_SHIFT) + WINDOW_MAX_LAG_NS) / rate->window_ns +
                                 2ULL * (WINDOW_MAX_DEBT + 4));

    rate->stamp = make_stamp(rate->algorithm, rate->limit,
                             number_bits << WINDOW_LENGTH_BITS | rate->window_ns / NS_PER_MS);

    u64 most = low_bits(~0ULL, window_count_bits(rate->stamp));
    if (rate->limit > most)
        return report_error(EINVAL,
                            "%s counts up to %llu in a window of %s, not %llu: use token-bucket",
                            algorithm_names[rate->algorithm], most,
                            format_duration(rate->window_ns).text, rate->limit);
    rate->capacity = rate->limit;
    rate->max_cost = smaller(rate->limit * (WINDOW_MAX_DEBT + 1), most);
    return 0;
}

static int compile_log(struct rate *rate)
{
    if (rate->limit > METER_LOG_ENTRIES)
        return report_error(EINVAL,
                            "sliding-log remembers up to %d in a window, not %llu: use "
                            "sliding-window, which comes close at any limit",
                            METER_LOG_ENTRIES, rate->limit);
    /* A log means the same under any limit, so the stamp leaves the limit out. */
    rate->stamp = make_stamp(rate->algorithm, 0, rate->window_ns / NS_PER_MS);
    rate->capacity = rate->max_cost = rate->limit;
    return 0;
}

int rate_compile(struct rate *rate, enum algorithm algorithm, u64 limit, u64 window_ns, u64 burst)
{
    memset(rate, 0, sizeof(*rate));
    rate->algorithm = algorithm;
    rate->limit = limit;
    rate->window_ns = window_ns;
    rate->burst = burst && limit && algorithm_is_bucket(algorithm) ? burst : limit;

    if (!window_ns || window_ns % NS_PER_MS)
        return report_error(EINVAL, "a limit needs a window of whole milliseconds, as in 100/min");
    if (!limit)
        return 0;
    if (algorithm_is_bucket(algorithm))
        return compile_bucket(rate);
    if (window_ns > MAX_WINDOW_NS)
        return report_error(EINVAL, "%s takes a window of up to %s, not %s: use token-bucket",
                            algorithm_names[algorithm], format_duration(MAX_WINDOW_NS).text,
                            format_duration(window_ns).text);
    return algorithm == ALGORITHM_SLIDING_LOG ? compile_log(rate) : compile_window(rate);
}

u64 rate_most_per_window(const struct rate *rate)
{
    switch (rate->algorithm) {
    case ALGORITHM_TOKEN_BUCKET:
        return rate->burst + rate->limit;
    case ALGORITHM_FIXED_WINDOW:
    case ALGORITHM_SLIDING_WINDOW: /* if all of one window's came at its very end */
        return 2 * rate->limit;
    default:
        return rate->limit;
    }
}

/* Each algorithm against a plain model of it, on seeded traffic, under the test's own clock. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "rules/rate.h"

#define STEPS 2000
#define SEEDS 8
#define SECOND NS_PER_SECOND
#define DAY (86400 * SECOND)
#define WALL_OFFSET (1798891200 * SECOND + 123456789)

typedef unsigned __int128 wide;

struct limit {
    u64 amount;
    u64 window;
    u64 burst;
};

/* All that was ever admitted. The models work everything out from it. */
struct history {
    struct limit limit;
    size_t count;
    struct {
        u64 time;
        u64 cost;
    } admitted[STEPS];
    wide drained_at; /* nanoseconds times the limit */
};

typedef u64 model(const struct history *history, u64 now);

static u64 admitted_between(const struct history *history, u64 first, u64 last)
{
    u64 sum = 0;

    for (size_t i = history->count; i && history->admitted[i - 1].time >= first; i--)
        if (history->admitted[i - 1].time <= last)
            sum += history->admitted[i - 1].cost;
    return sum;
}

static wide backlog(const struct history *history, u64 now)
{
    wide scaled = (wide)now * history->limit.amount;

    return history->drained_at > scaled ? history->drained_at - scaled : 0;
}

static u64 tokens(const struct history *history, u64 now)
{
    const struct limit *limit = &history->limit;

    return ((wide)limit->burst * limit->window - backlog(history, now)) / limit->window;
}

static u64 places_in_queue(const struct history *history, u64 now)
{
    const struct limit *limit = &history->limit;
    wide longest = (wide)limit->burst * limit->window;

    if (longest > (wide)LEAKY_MAX_WAIT_NS * limit->amount)
        longest = (wide)LEAKY_MAX_WAIT_NS * limit->amount;
    return (longest + limit->window - backlog(history, now)) / limit->window;
}

static u64 window_start(const struct history *history, u64 now)
{
    return excess(now, (now + WALL_OFFSET) % history->limit.window);
}

static u64 left_in_fixed_window(const struct history *history, u64 now)
{
    return history->limit.amount - admitted_between(history, window_start(history, now), now);
}

static u64 left_by_estimate(const struct history *history, u64 now)
{
    u64 window = history->limit.window;
    u64 start = window_start(history, now);
    u64 previous = start ? admitted_between(history, excess(start, window), start - 1) : 0;
    u64 overlap_ms = divide_up(window - (now + WALL_OFFSET) % window, NS_PER_MS);
    u64 window_ms = window / NS_PER_MS;
    double weighted = (double)(previous * overlap_ms) / window_ms;

    return excess(left_in_fixed_window(history, now), llround(nextafter(weighted, 0)));
}

static u64 left_in_log(const struct history *history, u64 now)
{
    return history->limit.amount -
           admitted_between(history, excess(now + 1, history->limit.window), now);
}

static u64 random_below(unsigned short seed[3], u64 bound)
{
    return ((u64)nrand48(seed) << 31 | nrand48(seed)) % bound;
}

/* Bursts, a steady overload, pauses around a window long, and now and then weeks of silence. */
static u64 random_gap(unsigned short seed[3], const struct limit *limit, u64 usual_cost)
{
    u64 fair = (wide)limit->window * usual_cost / limit->amount + 2000;
    u64 kind = random_below(seed, 1000);
    u64 gap = kind < 400   ? 0
              : kind < 985 ? random_below(seed, smaller(fair, DAY))
              : kind < 997 ? random_below(seed, 3 * limit->window)
                           : random_below(seed, 120 * DAY);

    return gap - gap % 1000;
}

static void check_wait(const struct meter *meter, const struct meter_log *log,
                       const struct rate *rate, u64 cost, u64 admitted_at)
{
    struct reading reading;

    assert_true(
        meter_peek(meter, log, rate, cost, (struct instant){admitted_at, WALL_OFFSET}, &reading));
    assert_false(meter_peek(meter, log, rate, cost, (struct instant){admitted_at - 1, WALL_OFFSET},
                            &reading));
}

static void check_reading(const struct meter *meter, const struct meter_log *log,
                          const struct rate *rate, struct instant at, u64 expected)
{
    struct reading reading;

    meter_read(meter, log, rate, at, &reading);
    assert_int_equal(reading.remaining, expected);
    at.now_ns += reading.reset_ns;
    meter_read(meter, log, rate, at, &reading);
    assert_int_equal(reading.remaining, rate->capacity);
}

static void remember(struct history *history, u64 now, u64 cost)
{
    history->drained_at = (wide)now * history->limit.amount + backlog(history, now) +
                          (wide)cost * history->limit.window;
    history->admitted[history->count].time = now;
    history->admitted[history->count++].cost = cost;
}

static void run(enum algorithm algorithm, model *available, struct limit limit, u16 seed_number)
{
    static struct history history;
    unsigned short seed[3] = {seed_number, algorithm, 429};
    struct instant at = {random_below(seed, 1000) * SECOND + 1000, WALL_OFFSET};
    struct meter meter = {0};
    struct meter_log log = {0};
    struct rate rate;

    assert_int_equal(rate_compile(&rate, algorithm, limit.amount, limit.window, limit.burst), 0);
    history = (struct history){.limit = limit};

    u64 usual_cost = seed_number % 2 && rate.capacity <= 128 ? 1 : divide_up(rate.capacity, 8);
    for (int step = 0; step < STEPS; step++) {
        at.now_ns += random_gap(seed, &limit, usual_cost);

        u64 cost = 1 + random_below(seed, usual_cost);
        u64 expected = available(&history, at.now_ns);
        struct reading peeked;
        struct reading taken;

        check_reading(&meter, &log, &rate, at, expected);
        assert_int_equal(meter_peek(&meter, &log, &rate, cost, at, &peeked), cost <= expected);
        assert_int_equal(meter_take(&meter, &log, &rate, cost, at, &taken), cost <= expected);
        assert_memory_equal(&peeked, &taken, sizeof(taken));
        if (cost > expected) {
            check_wait(&meter, &log, &rate, cost, at.now_ns + taken.wait_ns);
            continue;
        }
        if (algorithm == ALGORITHM_LEAKY_BUCKET)
            assert_int_equal(taken.delay_ns,
                             (backlog(&history, at.now_ns) + limit.amount - 1) / limit.amount);
        assert_in_range(taken.delay_ns, 0, LEAKY_MAX_WAIT_NS);
        if (random_below(seed, 10))
            remember(&history, at.now_ns, cost);
        else
            meter_refund(&meter, &log, &rate, cost, at);
    }
    assert_in_range(history.count, 10, STEPS * 7 / 8);
}

static void run_all(enum algorithm algorithm, model *available, const struct limit *limits)
{
    for (; limits->amount; limits++)
        for (u16 seed = 0; seed < SEEDS; seed++)
            run(algorithm, available, *limits, seed);
}

static void token_bucket_matches_its_model(void **state)
{
    static const struct limit limits[] = {
        {1, DAY, 1},       {100, 60 * SECOND, 100},        {7, 60 * SECOND, 20},
        {30, SECOND, 5},   {65521, SECOND, 65521},         {10000, DAY, 10000},
        {3, NS_PER_MS, 3}, {50000000000, SECOND, 1 << 30}, {0},
    };

    (void)state;
    run_all(ALGORITHM_TOKEN_BUCKET, tokens, limits);
}

static void leaky_bucket_matches_its_model(void **state)
{
    static const struct limit limits[] = {
        {10, SECOND, 5}, {100, 60 * SECOND, 100}, {5, 60 * SECOND, 5}, {3000, SECOND, 900}, {0},
    };

    (void)state;
    run_all(ALGORITHM_LEAKY_BUCKET, places_in_queue, limits);
}

static const struct limit window_limits[] = {
    {1, DAY, 0},          {5, SECOND, 0},      {100, 60 * SECOND, 0},     {20, 10 * NS_PER_MS, 0},
    {8000000, SECOND, 0}, {1000, 30 * DAY, 0}, {50000, 3600 * SECOND, 0}, {0},
};

static void fixed_window_matches_its_model(void **state)
{
    (void)state;
    run_all(ALGORITHM_FIXED_WINDOW, left_in_fixed_window, window_limits);
}

static void sliding_window_matches_its_model(void **state)
{
    (void)state;
    run_all(ALGORITHM_SLIDING_WINDOW, left_by_estimate, window_limits);
}

static void sliding_log_matches_its_model(void **state)
{
    static const struct limit limits[] = {
        {1, DAY, 0},       {5, 60 * SECOND, 0},
        {100, SECOND, 0},  {128, 3600 * SECOND, 0},
        {40, 45 * DAY, 0}, {0},
    };

    (void)state;
    run_all(ALGORITHM_SLIDING_LOG, left_in_log, limits);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(token_bucket_matches_its_model),
        cmocka_unit_test(leaky_bucket_matches_its_model),
        cmocka_unit_test(fixed_window_matches_its_model),
        cmocka_unit_test(sliding_window_matches_its_model),
        cmocka_unit_test(sliding_log_matches_its_model),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

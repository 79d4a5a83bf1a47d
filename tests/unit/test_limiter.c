/* The limiter at its edges: debt, changed rates, clocks that jump, and CPUs that race. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include <cmocka.h>

#include "rules/rate.h"
#include "rules/report.h"

#define SECOND NS_PER_SECOND
#define MINUTE (60 * SECOND)
#define DAY (86400 * SECOND)
#define ALGORITHMS (ALGORITHM_LEAKY_BUCKET + 1)

struct client {
    struct rate rate;
    struct meter meter;
    struct meter_log log;
    struct instant at;
    struct reading reading;
};

static void set_rate(struct client *client, int algorithm, u64 limit, u64 window, u64 burst)
{
    assert_int_equal(rate_compile(&client->rate, algorithm, limit, window, burst), 0);
}

/* A fresh client, at midnight UTC. */
static struct client client_with(int algorithm, u64 limit, u64 window, u64 burst)
{
    struct client client = {.at = {1000 * SECOND, 20000 * DAY - 1000 * SECOND}};

    set_rate(&client, algorithm, limit, window, burst);
    return client;
}

static bool take(struct client *c, u64 cost)
{
    return meter_take(&c->meter, &c->log, &c->rate, cost, c->at, &c->reading);
}

static void force(struct client *c, u64 cost, u64 max_debt)
{
    assert_true(meter_force(&c->meter, &c->log, &c->rate, cost, c->at, max_debt));
}

static u64 remaining(struct client *c)
{
    meter_read(&c->meter, &c->log, &c->rate, c->at, &c->reading);
    return c->reading.remaining;
}

static u64 take_all(struct client *client)
{
    u64 taken = 0;

    while (take(client, 1))
        taken++;
    return taken;
}

static u64 offer(struct client *client, u64 count, u64 gap_ns, u64 cost)
{
    u64 admitted = 0;

    for (; count; count--, client->at.now_ns += gap_ns)
        admitted += take(client, cost);
    return admitted;
}

static void twice_the_rate_gets_the_rate(void **state)
{
    (void)state;
    for (int algorithm = 0; algorithm < ALGORITHMS; algorithm++) {
        struct client client = client_with(algorithm, 100, SECOND, 0);

        offer(&client, 2000, 5 * NS_PER_MS, 1);
        assert_int_equal(offer(&client, 20000, 5 * NS_PER_MS, 1), 10000);
    }
}

static void only_the_fixed_window_spikes_at_a_boundary(void **state)
{
    (void)state;
    for (int algorithm = 0; algorithm < ALGORITHMS; algorithm++) {
        struct client client = client_with(algorithm, 100, MINUTE, 0);

        client.at.now_ns += MINUTE - NS_PER_MS;
        take_all(&client);
        client.at.now_ns += NS_PER_MS;
        assert_int_equal(take_all(&client), algorithm == ALGORITHM_FIXED_WINDOW ? 100 : 0);
    }
}

static void a_limit_of_zero_refuses_all(void **state)
{
    (void)state;
    for (int algorithm = 0; algorithm < ALGORITHMS; algorithm++) {
        struct client client = client_with(algorithm, 0, MINUTE, 5);

        assert_false(take(&client, 1));
        assert_int_equal(client.reading.wait_ns, MINUTE);
        assert_int_equal(remaining(&client), 0);
    }
}

static void a_cost_of_zero_only_looks(void **state)
{
    (void)state;
    for (int algorithm = 0; algorithm < ALGORITHMS; algorithm++) {
        struct client client = client_with(algorithm, 10, SECOND, 0);

        assert_true(take(&client, 0));
        assert_int_equal(client.meter.state | client.meter.stamp, 0);
        take_all(&client);
        assert_false(take(&client, 0));
    }
}

static void a_cost_above_the_burst_becomes_debt(void **state)
{
    (void)state;
    for (int algorithm = 0; algorithm <= ALGORITHM_FIXED_WINDOW; algorithm++) {
        struct client client = client_with(algorithm, 1000, SECOND, 0);

        assert_int_equal(offer(&client, 900, 100 * NS_PER_MS, 9000), 10);
    }
    for (int algorithm = 0; algorithm < ALGORITHMS; algorithm++) {
        struct client client = client_with(algorithm, 10, SECOND, 0);

        assert_true(take(&client, ~0ULL));
        assert_false(take(&client, 1));
        client.at.now_ns += client.reading.wait_ns;
        assert_true(take(&client, 1));
    }
}

static void forced_spending_is_repaid_up_to_its_cap(void **state)
{
    static const struct {
        int algorithm;
        u64 max_debt;
        u64 wait_ms;
    } cases[] = {
        {ALGORITHM_TOKEN_BUCKET, 0, 100},
        {ALGORITHM_TOKEN_BUCKET, 10, 1100},
        {ALGORITHM_TOKEN_BUCKET, METER_ANY_DEBT, 2600},
        {ALGORITHM_FIXED_WINDOW, 0, 1000},
        {ALGORITHM_FIXED_WINDOW, METER_ANY_DEBT, 3000},
        {ALGORITHM_SLIDING_WINDOW, 0, 1050},
        {ALGORITHM_SLIDING_WINDOW, METER_ANY_DEBT, 3550},
        {ALGORITHM_SLIDING_LOG, METER_ANY_DEBT, 1000},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        struct client client = client_with(cases[i].algorithm, 10, SECOND, 0);

        force(&client, 35, cases[i].max_debt);
        force(&client, 1, 0);
        assert_false(take(&client, 1));
        assert_int_equal(client.reading.wait_ns, cases[i].wait_ms * NS_PER_MS);
    }
}

static void what_was_spent_survives_any_change_of_rate(void **state)
{
    (void)state;
    for (int from = 0; from < ALGORITHMS; from++) {
        for (int to = 0; to < ALGORITHMS; to++) {
            struct client client = client_with(from, 30, SECOND, 0);

            assert_true(take(&client, 25));
            set_rate(&client, to, 100, 7 * SECOND, 0);
            assert_int_equal(remaining(&client), client.rate.capacity - 25);
            assert_int_equal(take_all(&client), client.rate.capacity - 25);

            set_rate(&client, from, 5, SECOND, 0);
            assert_false(take(&client, 1));
            assert_in_range(client.reading.wait_ns, 1, 1200 * NS_PER_MS);
        }
    }
}

static void a_lowered_burst_leaves_no_debt(void **state)
{
    struct client client = client_with(ALGORITHM_TOKEN_BUCKET, 1, SECOND, 10000);

    (void)state;
    assert_true(take(&client, 9000));
    set_rate(&client, ALGORITHM_TOKEN_BUCKET, 1, SECOND, 10);
    assert_false(take(&client, 1));
    assert_int_equal(client.reading.wait_ns, SECOND);
}

static void a_meter_copied_while_busy_recovers(void **state)
{
    struct client client = client_with(ALGORITHM_TOKEN_BUCKET, 10, SECOND, 0);

    (void)state;
    client.meter.stamp = STAMP_BUSY | client.at.now_ns >> BUSY_TIME_SHIFT;
    assert_false(take(&client, 1));
    client.at.now_ns += SECOND / 2;
    assert_int_equal(take_all(&client), 10);
}

static void odd_and_extreme_rates_are_never_exceeded(void **state)
{
    static const u64 limits[] = {999983, 1000000007, 12345678901, 49999999999, 999999999999};

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(limits); i++) {
        struct client client = client_with(ALGORITHM_TOKEN_BUCKET, limits[i], SECOND, 0);

        assert_true(take(&client, limits[i]));
        client.at.now_ns += SECOND;
        assert_in_range(remaining(&client), limits[i] - limits[i] / 50000, limits[i]);
    }
}

static void any_idle_time_leaves_a_full_meter(void **state)
{
    (void)state;
    for (int algorithm = 0; algorithm < ALGORITHMS; algorithm++) {
        struct client spent =
            client_with(algorithm, algorithm == ALGORITHM_SLIDING_LOG ? 100 : 65521, SECOND, 0);
        /* Every time in a state wraps at one of these. */
        u64 periods[] = {SECOND << 16, 1000ULL << 43, ~0ULL / 65521};

        assert_true(take(&spent, spent.rate.capacity));
        for (size_t i = 0; i < LENGTH_OF(periods); i++) {
            for (u64 laps = 1; laps < 30; laps++) {
                struct client client = spent;

                client.at.now_ns += laps * periods[i];
                assert_true(take(&client, client.rate.capacity));
                assert_false(take(&client, 1));
            }
        }
    }
}

static void a_clock_that_lags_gains_nothing(void **state)
{
    (void)state;
    for (int i = 0; i < 2 * ALGORITHMS; i++) {
        struct client client = client_with(i / 2, 10, i % 2 ? MINUTE : NS_PER_MS, 0);

        /* Both an epoch and a window begin here. */
        client.at = (struct instant){5ULL << EPOCH_SHIFT, 20000 * DAY - (5ULL << EPOCH_SHIFT)};
        take_all(&client);
        client.at.now_ns -= 4 * NS_PER_MS;
        assert_int_equal(take_all(&client), 0);
        client.at.now_ns += 4 * NS_PER_MS;
        assert_int_equal(take_all(&client), 0);
    }
}

static void a_step_of_the_wall_clock_locks_nobody_out(void **state)
{
    static const s64 steps[] = {-3000 * 86400LL, -3600, -61, -1, 1, 61, 3600, 3000 * 86400LL};

    (void)state;
    for (int algorithm = 0; algorithm < ALGORITHMS; algorithm++) {
        for (size_t i = 0; i < LENGTH_OF(steps); i++) {
            struct client client = client_with(algorithm, 10, MINUTE, 0);
            bool follows_wall =
                algorithm == ALGORITHM_FIXED_WINDOW || algorithm == ALGORITHM_SLIDING_WINDOW;

            take_all(&client);
            client.at.wall_offset_ns += (u64)steps[i] * SECOND;
            assert_in_range(take_all(&client), 0, follows_wall ? 10 : 0);
            assert_in_range(client.reading.wait_ns, 1, 2 * MINUTE);
            client.at.now_ns += client.reading.wait_ns;
            assert_true(take(&client, 1));
        }
    }
}

static void a_lost_log_admits_no_more_and_heals(void **state)
{
    struct client client = client_with(ALGORITHM_SLIDING_LOG, 100, MINUTE, 0);

    (void)state;
    assert_int_equal(offer(&client, 40, SECOND, 1), 40);
    client.log = (struct meter_log){0};

    struct client hasty = client;
    assert_int_equal(take_all(&hasty), 60);
    assert_int_equal(offer(&client, 1000, 2 * SECOND, 1), 1000);
    assert_int_equal(remaining(&client), 71);
}

struct race {
    struct client client;
    u64 admitted;
};

#define RACE_OFFERS 200000

/* Both threads step one clock, a microsecond for each offer. */
static void *run_race(void *argument)
{
    struct race *race = argument;
    struct client *client = &race->client;
    struct reading reading;

    for (int i = 0; i < RACE_OFFERS; i++) {
        struct instant at = {__sync_fetch_and_add(&client->at.now_ns, 1000),
                             client->at.wall_offset_ns};

        if (meter_take(&client->meter, &client->log, &client->rate, 1, at, &reading))
            __sync_fetch_and_add(&race->admitted, 1);
    }
    return NULL;
}

static void two_threads_share_one_limit(void **state)
{
    (void)state;
    for (int algorithm = 0; algorithm < ALGORITHMS; algorithm++) {
        /* The log's limit is small, so it gets many windows to race in. */
        struct race race = {algorithm == ALGORITHM_SLIDING_LOG
                                ? client_with(algorithm, 100, NS_PER_MS, 0)
                                : client_with(algorithm, 100000, SECOND, 0),
                            0};
        struct client alone = race.client;
        u64 allowed = offer(&alone, 2ULL * RACE_OFFERS, 1000, 1);
        pthread_t other;

        assert_int_equal(pthread_create(&other, NULL, run_race, &race), 0);
        run_race(&race);
        assert_int_equal(pthread_join(other, NULL), 0);
        /* A thread that is preempted before it writes the log makes the other wait longer. */
        u64 shortfall = allowed / (algorithm == ALGORITHM_SLIDING_LOG ? 10 : 100);
        assert_in_range(race.admitted, allowed - shortfall, allowed);
    }
}

static void what_cannot_be_exact_is_refused(void **state)
{
    static const struct {
        int algorithm;
        u64 limit;
        u64 window;
        u64 burst;
        const char *says;
    } cases[] = {
        {ALGORITHM_SLIDING_LOG, 129, MINUTE, 0, "use sliding-window"},
        {ALGORITHM_SLIDING_WINDOW, 20000000, SECOND, 0, "up to 16777215 in a window of 1s"},
        {ALGORITHM_FIXED_WINDOW, 10, 46 * DAY, 0, "up to 45d"},
        {ALGORITHM_LEAKY_BUCKET, 100, MINUTE, 18, "at most 17 can wait"},
        {ALGORITHM_TOKEN_BUCKET, 1, DAY, 1000000, "10 years"},
        {ALGORITHM_TOKEN_BUCKET, ~0ULL, SECOND, 0, "too high"},
        {ALGORITHM_TOKEN_BUCKET, 12345678901, SECOND, 1ULL << 59, "lower the burst"},
        {ALGORITHM_TOKEN_BUCKET, 10, 0, 0, "needs a window"},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        char message[256] = "";
        FILE *stream = fmemopen(message, sizeof(message), "w");
        struct rate rate;

        report_to(stream);
        int result = rate_compile(&rate, cases[i].algorithm, cases[i].limit, cases[i].window,
                                  cases[i].burst);
        report_to(NULL);
        fclose(stream);
        assert_int_equal(result, -EINVAL);
        assert_non_null(strstr(message, cases[i].says));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(twice_the_rate_gets_the_rate),
        cmocka_unit_test(only_the_fixed_window_spikes_at_a_boundary),
        cmocka_unit_test(a_limit_of_zero_refuses_all),
        cmocka_unit_test(a_cost_of_zero_only_looks),
        cmocka_unit_test(a_cost_above_the_burst_becomes_debt),
        cmocka_unit_test(forced_spending_is_repaid_up_to_its_cap),
        cmocka_unit_test(what_was_spent_survives_any_change_of_rate),
        cmocka_unit_test(a_lowered_burst_leaves_no_debt),
        cmocka_unit_test(a_meter_copied_while_busy_recovers),
        cmocka_unit_test(odd_and_extreme_rates_are_never_exceeded),
        cmocka_unit_test(any_idle_time_leaves_a_full_meter),
        cmocka_unit_test(a_clock_that_lags_gains_nothing),
        cmocka_unit_test(a_step_of_the_wall_clock_locks_nobody_out),
        cmocka_unit_test(a_lost_log_admits_no_more_and_heals),
        cmocka_unit_test(two_threads_share_one_limit),
        cmocka_unit_test(what_cannot_be_exact_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

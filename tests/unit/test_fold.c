/* A fleet of meters that exchange their spending late, under the test's own clock. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "limiter/fold.h"
#include "rules/rate.h"

#define MS NS_PER_MS
#define SECOND NS_PER_SECOND
#define START (1000 * SECOND)
#define HOSTS_MAX 10
#define ROUND_MS 50
#define FEED_MAX 16384

static const enum algorithm algorithms[] = {ALGORITHM_TOKEN_BUCKET, ALGORITHM_FIXED_WINDOW,
                                            ALGORITHM_SLIDING_WINDOW};

struct host {
    struct meter meter;
    u32 memory;
    u64 unshared;
    u64 since;
    u64 clock_error;
    size_t read;
};

static struct {
    struct rate rate;
    u64 now;
    bool cut;
    size_t host_count;
    struct host hosts[HOSTS_MAX];
    size_t written;
    struct told {
        const struct host *host;
        u64 amount;
        u64 since;
    } feed[FEED_MAX];
} world;

static void begin(size_t hosts, enum algorithm algorithm, u64 limit, u64 window, u64 burst)
{
    memset(&world, 0, sizeof(world));
    world.host_count = hosts;
    world.now = START;
    assert_int_equal(rate_compile(&world.rate, algorithm, limit, window, burst), 0);
}

static struct instant instant_at(const struct host *host)
{
    return (struct instant){world.now, host->clock_error};
}

static struct fold fold_at(struct host *host)
{
    meter_adopt(&host->meter, &world.rate, instant_at(host));
    return (struct fold){.at = instant_at(host),
                         .unshared = host->unshared,
                         .lag_ns = (2 * ROUND_MS + 10) * MS,
                         .memory = host->memory};
}

static void hear(struct host *host, const struct told *told)
{
    struct fold fold = fold_at(host);

    fold.spending = (struct spending){told->amount, world.now - told->since};
    fold.own = told->host == host;
    host->meter.state = state_folded(host->meter.state, &world.rate, &fold);
    host->memory = fold.memory;
}

static struct told *tell(const struct host *host, struct spending spending)
{
    assert_true(world.written < FEED_MAX);
    world.feed[world.written] = (struct told){host, spending.amount, world.now - spending.age_ns};
    return &world.feed[world.written++];
}

static void exchange(struct host *host)
{
    if (host->unshared) {
        struct fold fold = fold_at(host);

        fold.spending = (struct spending){host->unshared, world.now - host->since};
        host->unshared = 0;
        split_at_boundary(host->meter.state, &world.rate, &fold);
        hear(host, tell(host, fold.spending));
        if (fold.recent.amount)
            tell(host, fold.recent);
    }
    for (; host->read < world.written; host->read++) {
        if (world.feed[host->read].host != host)
            hear(host, &world.feed[host->read]);
    }
}

static void pass_ms(u64 count)
{
    while (count--) {
        world.now += MS;
        for (size_t i = 0; i < world.host_count && !world.cut; i++) {
            if (world.now / MS % ROUND_MS == i * 17 % ROUND_MS)
                exchange(&world.hosts[i]);
        }
    }
}

static bool ask(size_t number)
{
    struct host *host = &world.hosts[number % world.host_count];
    struct reading reading;

    if (!meter_take(&host->meter, NULL, &world.rate, 1, instant_at(host), &reading))
        return false;
    if (!host->unshared++)
        host->since = world.now;
    return true;
}

/* Returns how many were admitted of `count`, sent to each host in turn. */
static u64 offer(u64 count, u64 gap_ms)
{
    u64 admitted = 0;

    for (u64 i = 0; i < count; i++) {
        admitted += ask(i);
        pass_ms(gap_ms);
    }
    return admitted;
}

static u64 remaining(size_t number)
{
    struct reading reading;

    meter_read(&world.hosts[number].meter, NULL, &world.rate, instant_at(&world.hosts[number]),
               &reading);
    return reading.remaining;
}

static void test_a_flood_gets_what_one_host_would_give_it(void **state)
{
    (void)state;
    for (size_t i = 0; i < LENGTH_OF(algorithms); i++) {
        for (u64 error_ms = 0; error_ms <= 300; error_ms += 20) {
            begin(1, algorithms[i], 100, SECOND, 0);
            u64 alone = offer(30000, 1);

            begin(3, algorithms[i], 100, SECOND, 0);
            world.hosts[1].clock_error = error_ms * MS;
            assert_in_range(offer(30000, 1), alone * 95 / 100, alone * 105 / 100);
        }
    }
}

static void test_a_steady_client_just_under_its_limit_is_never_refused(void **state)
{
    (void)state;
    for (size_t hosts = 2; hosts <= HOSTS_MAX; hosts++) {
        for (size_t i = 0; i < LENGTH_OF(algorithms); i++) {
            begin(hosts, algorithms[i], 95, SECOND, 0);
            assert_int_equal(offer(2000, 11), 2000);
        }
        begin(hosts, ALGORITHM_TOKEN_BUCKET, 92, SECOND, 1);
        assert_int_equal(offer(2000, 11), 2000);
    }
}

/* Whatever one host alone would admit, with its bursts and pauses, the fleet admits too. */
static void test_no_traffic_that_fits_the_limit_is_refused(void **state)
{
    (void)state;
    for (unsigned seed = 1; seed <= 120; seed++) {
        unsigned random = seed;
        struct meter truth = {0};
        struct reading reading;

        begin(2 + seed % 5, algorithms[seed % 3], 100, SECOND, 1 + seed * seed % 120);
        for (int step = 0; step < 300; step++) {
            for (int count = rand_r(&random) % 40; count; count--) {
                if (meter_take(&truth, NULL, &world.rate, 1, instant_at(world.hosts), &reading))
                    assert_true(ask(rand_r(&random)));
            }
            pass_ms(rand_r(&random) % (step % 10 ? 40 : 900));
        }
    }
}

static void test_what_is_overspent_between_two_rounds_is_repaid(void **state)
{
    (void)state;
    for (size_t i = 0; i < LENGTH_OF(algorithms); i++) {
        /* In the middle of a window, and at its very end. */
        for (u64 start_ms = 500; start_ms < 1000; start_ms += 499) {
            begin(3, algorithms[i], 100, SECOND, 0);
            pass_ms(start_ms);
            assert_int_equal(offer(600, 0), 300);
            pass_ms(2 * (u64)ROUND_MS);
            assert_int_equal(offer(180, 10), 0);
            pass_ms(2000);
            assert_int_equal(offer(30, 0), 30);
        }
    }
}

static void test_an_outage_ends_with_no_false_refusal_and_no_debt(void **state)
{
    (void)state;
    for (size_t i = 0; i < LENGTH_OF(algorithms); i++) {
        for (u64 count = 120; count < 1000; count += 37) {
            begin(3, algorithms[i], 100, SECOND, 0);
            world.cut = true;
            assert_int_equal(offer(count, 11), count);
            world.cut = false;
            assert_int_equal(offer(300, 11), 300);
        }
        begin(3, algorithms[i], 100, SECOND, 0);
        world.cut = true;
        assert_true(offer(10000, 1) > 2900);
        world.cut = false;
        pass_ms(2100);
        assert_true(remaining(0) > 90);
    }
}

static void test_an_outage_loses_nothing_that_has_not_refilled(void **state)
{
    (void)state;
    for (size_t i = 0; i < LENGTH_OF(algorithms); i++) {
        begin(3, algorithms[i], 100, 86400 * SECOND, 0);
        world.cut = true;
        offer(60, 100);
        world.cut = false;
        pass_ms(2 * (u64)ROUND_MS);
        assert_int_equal(remaining(0), 40);
    }
}

static void test_a_level_ages_and_may_be_applied_twice(void **state)
{
    static const u64 left_after_a_window[] = {100, 100, 20};

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(algorithms); i++) {
        begin(1, algorithms[i], 100, 10 * SECOND, 0);
        offer(80, 0);
        exchange(world.hosts);
        struct fold stored = fold_at(world.hosts);

        state_measure(world.hosts[0].meter.state, &world.rate, &stored);
        for (size_t joiner = 1; joiner <= 2; joiner++) {
            struct fold fold = fold_at(&world.hosts[joiner]);
            u64 *meter = &world.hosts[joiner].meter.state;

            fold.level = stored.level;
            fold.spending.age_ns = world.now - stored.at.now_ns;
            *meter = state_raised(state_raised(*meter, &world.rate, &fold), &world.rate, &fold);
            assert_int_equal(remaining(joiner), joiner == 1 ? 20 : left_after_a_window[i]);
            pass_ms(10000);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_flood_gets_what_one_host_would_give_it),
        cmocka_unit_test(test_a_steady_client_just_under_its_limit_is_never_refused),
        cmocka_unit_test(test_no_traffic_that_fits_the_limit_is_refused),
        cmocka_unit_test(test_what_is_overspent_between_two_rounds_is_repaid),
        cmocka_unit_test(test_an_outage_ends_with_no_false_refusal_and_no_debt),
        cmocka_unit_test(test_an_outage_loses_nothing_that_has_not_refilled),
        cmocka_unit_test(test_a_level_ages_and_may_be_applied_twice),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

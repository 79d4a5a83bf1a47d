/* What a client is charged, and what its bucket survives. */

#include <pthread.h>
#include <stdio.h>

#include "datapath/clients.h"
#include "datapath/forget.h"
#include "rig.h"

#define QUERY .protocol = IPPROTO_UDP, .from_port = 40000, .to_port = 53
#define DNS "[rule dns]\nport = 53/udp\n"

static const struct description query = {"203.0.113.7", QUERY};

static void a_flood_is_counted_to_the_packet(void **state)
{
    struct address client = address_from_ipv4(0xcb007107);
    struct bucket_view view;

    (void)state;
    rig_load(DNS "limit = 10/h\n");
    assert_int_equal(rig_send(&query, 1000), 10);
    assert_int_equal(rig_decisions(0, VERDICT_PASS), 10);
    assert_int_equal(rig_decisions(0, VERDICT_DROP), 990);
    assert_int_equal(instance_find_bucket(rig_instance, 0, &client, &view), 0);
    assert_int_equal(view.bucket.passed, 10);
    assert_int_equal(view.bucket.refused, 990);
}

static void a_cached_verdict_yields_at_once_to_a_change(void **state)
{
    struct prefix client = {address_from_ipv4(0xcb007107), ADDRESS_BITS};

    (void)state;
    rig_load(DNS "limit = 2/h\n");
    assert_int_equal(rig_send(&query, 10), 2);
    assert_true(instance_reset(rig_instance, &client) >= 0);
    assert_int_equal(rig_send(&query, 10), 2);
    rig_reload(DNS "limit = 5/h\n");
    assert_int_equal(rig_send(&query, 10), 3);
    rig_reload("allow = 203.0.113.7\n" DNS "limit = 5/h\n");
    assert_int_equal(rig_send(&query, 10), 10);
}

static void what_one_rule_refuses_is_charged_to_none(void **state)
{
    struct description other_port = query;

    (void)state;
    other_port.to_port = 54;
    rig_load("[rule wide]\nport = 53-54/udp\nlimit = 10/h\n" DNS "limit = 3/h\n"
             "[rule watch]\nport = 53/udp\nlimit = 1/h\naction = log\n");
    assert_int_equal(rig_send(&query, 50), 3);
    assert_int_equal(rig_send(&other_port, 50), 7);
    assert_int_equal(rig_decisions(2, VERDICT_PASS), 1);
    assert_int_equal(rig_decisions(2, VERDICT_WOULD_LIMIT), 2);
}

static void of_two_rules_neither_pays_for_what_the_other_refuses(void **state)
{
    static const char *const orders[] = {
        "[rule wide]\nport = 53-54/udp\nlimit = 10/h\n" DNS "limit = 150B/h\n",
        DNS "limit = 150B/h\n[rule wide]\nport = 53-54/udp\nlimit = 10/h\n",
    };
    struct description fifty_bytes = {"203.0.113.7", QUERY, .payload_size = 22};

    (void)state;
    for (unsigned i = 0; i < LENGTH_OF(orders); i++) {
        rig_load(orders[i]);
        fifty_bytes.to_port = 53;
        assert_int_equal(rig_send(&fifty_bytes, 50), 3);
        assert_int_equal(rig_decisions(i, VERDICT_PASS), 3);
        fifty_bytes.to_port = 54;
        assert_int_equal(rig_send(&fifty_bytes, 50), 7);
    }
}

static void a_packet_larger_than_the_burst_gets_through_once(void **state)
{
    (void)state;
    rig_load(DNS "limit = 100B/h\n");
    assert_int_equal(rig_send(&(struct description){"2001:db8::1", QUERY, .payload_size = 1400}, 5),
                     1);
    assert_int_equal(rig_send(&(struct description){"203.0.113.7", QUERY, .payload_size = 22}, 5),
                     2);
}

static void a_syn_sent_again_is_free_until_its_handshake_ends(void **state)
{
    struct description syn = {"203.0.113.7",      .protocol = IPPROTO_TCP, .flags = FLAG_SYN,
                              .from_port = 40000, .to_port = 80,           .seq = 7};
    struct description next = syn;
    struct description ack = syn;

    (void)state;
    next.from_port++;
    ack.flags = FLAG_ACK;
    rig_load("[rule web]\nport = 80\ncount = connections\nlimit = 1/h\naction = drop\n");
    assert_int_equal(rig_send(&syn, 1), 1);
    assert_int_equal(rig_send(&next, 5), 0);
    assert_int_equal(rig_send(&syn, 5), 5);
    assert_int_equal(rig_send(&ack, 1), 1);
    assert_int_equal(rig_send(&syn, 5), 0);
    assert_int_equal(rig_decisions(0, VERDICT_PASS), 1);
}

static void forged_sources_at_ten_times_the_table_free_no_offender(void **state)
{
    const struct description late = {"203.0.113.8", QUERY};
    unsigned late_passes = 0;

    (void)state;
    rig_load(DNS "limit = 5/h\n");
    assert_int_equal(rig_send(&query, 10), 5);
    for (unsigned i = 0; i < 10 * 4096; i++) {
        char source[INET_ADDRSTRLEN];

        snprintf(source, sizeof(source), "10.0.%u.%u", i >> 8 & 255, i & 255);
        assert_int_equal(rig_send(&(struct description){source, QUERY}, 1), 1);
        if (i > 30000 && i % 100 == 0)
            late_passes += rig_send(&late, 1);
    }
    assert_int_equal(rig_send(&query, 10), 0);
    /* Its first sighting may have been overwritten. */
    assert_in_range(late_passes, 5, 6);
    assert_true(rig_tally(TALLY_BUCKET_DEFERRED) > 0);
}

static void begin_churn(void)
{
    for (unsigned cpu = 0; cpu < rig_instance->cpu_count + DECISION_CALLERS; cpu++)
        rig_instance->cpus[cpu].insert_budget = ~0ULL >> 1;
}

static void during_a_churn_old_and_new_clients_get_exactly_their_limit(void **state)
{
    unsigned passes = 0;

    (void)state;
    rig_load(DNS "limit = 3/h\n");
    passes += rig_send(&query, 1);
    for (unsigned round = 0; round < 6; round++) {
        begin_churn();
        passes += rig_send(&query, 1);
    }
    assert_int_equal(passes, 3);
    assert_int_equal(rig_tally(TALLY_BUCKET_DEFERRED), 0);
    assert_int_equal(rig_send(&(struct description){"203.0.113.9", QUERY}, 10), 3);
}

static void clients_whose_marks_share_a_slot_are_all_known_in_a_churn(void **state)
{
    /* Enough for some fifteen pairs to meet in one of the slots. */
    const unsigned clients = 3000;
    char source[INET_ADDRSTRLEN];

    (void)state;
    rig_load(DNS "limit = 1/h\n");
    for (unsigned round = 0; round < 2; round++) {
        for (unsigned i = 0; i < clients; i++) {
            snprintf(source, sizeof(source), "10.0.%u.%u", i >> 8 & 255, i & 255);
            if (round)
                begin_churn();
            assert_int_equal(rig_send(&(struct description){source, QUERY}, 1), !round);
        }
    }
}

static void a_closed_rule_admits_no_stranger_during_a_churn(void **state)
{
    (void)state;
    rig_load(DNS "limit = 0/s\n");
    begin_churn();
    assert_int_equal(rig_send(&query, 1), 0);
}

static void each_algorithm_admits_its_limit_and_no_more(void **state)
{
    static const char *const algorithms[] = {"token-bucket", "fixed-window", "sliding-window",
                                             "sliding-log"};

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(algorithms); i++) {
        char rules[128];

        snprintf(rules, sizeof(rules), DNS "limit = 40/day\nalgorithm = %s\n", algorithms[i]);
        rig_load(rules);
        assert_int_equal(rig_send(&query, 100), 40);
        assert_int_equal(rig_decisions(0, VERDICT_PASS), 40);
    }
}

static void the_addresses_of_a_prefix_share_its_bucket(void **state)
{
    (void)state;
    rig_load(DNS "limit = 10/h\nipv4-prefix = 24\n");
    assert_int_equal(rig_send(&query, 6), 6);
    assert_int_equal(rig_send(&(struct description){"203.0.113.200", QUERY}, 6), 4);
    assert_int_equal(rig_send(&(struct description){"2001:db8::1", QUERY}, 6), 6);
    assert_int_equal(rig_send(&(struct description){"2001:db8::2", QUERY}, 6), 4);
}

/* Fills each CPU's own cache with verdicts on others, which last as long as any can. */
static void crowd_the_caches(void)
{
    unsigned cpus = rig_instance->cpu_count + DECISION_CALLERS;
    struct cached_verdict other = {.pending = 1, .generation = rig_instance->control->generation};
    u64 jiffies = 0;

    for (unsigned cpu = 0; cpu < cpus; cpu++)
        jiffies = larger(jiffies, rig_instance->cpus[cpu].clock_jiffies);
    other.until = jiffies + 250;
    for (unsigned cpu = 0; cpu < cpus; cpu++) {
        for (unsigned i = 0; i < VERDICT_SETS * VERDICT_WAYS; i++)
            rig_instance->cpus[cpu].verdicts[i / VERDICT_WAYS][i % VERDICT_WAYS] = other;
    }
}

static bool was_crowded(void)
{
    u64 until = 0;

    for (unsigned cpu = 0; cpu < rig_instance->cpu_count + DECISION_CALLERS; cpu++)
        until |= rig_instance->cpus[cpu].crowded_until;
    return until;
}

static void a_crowd_is_counted_to_the_packet_and_yields_to_a_change(void **state)
{
    struct prefix client = {address_from_ipv4(0xcb007107), ADDRESS_BITS};
    struct bucket_view view;
    unsigned refused = 0;

    (void)state;
    rig_load(DNS "limit = 3/h\n");
    assert_int_equal(rig_send(&query, 3), 3);
    /* On a busy machine the others' verdicts may run out first. */
    for (int attempt = 0; attempt < 20 && !was_crowded(); attempt++, refused += 50) {
        crowd_the_caches();
        assert_int_equal(rig_send(&query, 50), 0);
    }
    assert_true(was_crowded());
    assert_int_equal(rig_send(&(struct description){"203.0.113.8", QUERY}, 3), 3);
    assert_int_equal(rig_decisions(0, VERDICT_DROP), refused);
    assert_int_equal(instance_find_bucket(rig_instance, 0, &client.address, &view), 0);
    assert_int_equal(view.bucket.refused, refused);
    assert_true(instance_reset(rig_instance, &client) >= 0);
    assert_int_equal(rig_send(&query, 10), 3);
}

static void *send_many(void *passed)
{
    *(unsigned *)passed = rig_send(&query, 20000);
    return NULL;
}

static void two_cpus_share_one_bucket_exactly(void **state)
{
    pthread_t thread;
    unsigned passed[2];

    (void)state;
    rig_load(DNS "limit = 1/h\nburst = 25000\n");
    assert_int_equal(pthread_create(&thread, NULL, send_many, &passed[0]), 0);
    send_many(&passed[1]);
    pthread_join(thread, NULL);
    assert_int_equal(passed[0] + passed[1], 25000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flood_is_counted_to_the_packet),
        cmocka_unit_test(a_cached_verdict_yields_at_once_to_a_change),
        cmocka_unit_test(what_one_rule_refuses_is_charged_to_none),
        cmocka_unit_test(of_two_rules_neither_pays_for_what_the_other_refuses),
        cmocka_unit_test(a_packet_larger_than_the_burst_gets_through_once),
        cmocka_unit_test(a_syn_sent_again_is_free_until_its_handshake_ends),
        cmocka_unit_test(forged_sources_at_ten_times_the_table_free_no_offender),
        cmocka_unit_test(during_a_churn_old_and_new_clients_get_exactly_their_limit),
        cmocka_unit_test(clients_whose_marks_share_a_slot_are_all_known_in_a_churn),
        cmocka_unit_test(a_closed_rule_admits_no_stranger_during_a_churn),
        cmocka_unit_test(each_algorithm_admits_its_limit_and_no_more),
        cmocka_unit_test(the_addresses_of_a_prefix_share_its_bucket),
        cmocka_unit_test(a_crowd_is_counted_to_the_packet_and_yields_to_a_change),
        cmocka_unit_test(two_cpus_share_one_bucket_exactly),
    };

    return rig_run_on_both_hooks(tests, LENGTH_OF(tests));
}

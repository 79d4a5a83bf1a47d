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

static void during_a_churn_old_and_new_clients_get_exactly_their_limit(void **state)
{
    unsigned passes = 0;

    (void)state;
    rig_load(DNS "limit = 3/h\n");
    passes += rig_send(&query, 1);
    for (unsigned round = 0; round < 6; round++) {
        /* As in a churn. */
        for (unsigned cpu = 0; cpu < rig_instance->cpu_count + DECISION_CALLERS; cpu++)
            rig_instance->cpus[cpu].insert_budget = ~0ULL >> 1;
        passes += rig_send(&query, 1);
    }
    assert_int_equal(passes, 3);
    assert_int_equal(rig_tally(TALLY_BUCKET_DEFERRED), 0);
    assert_int_equal(rig_send(&(struct description){"203.0.113.9", QUERY}, 10), 3);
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
        cmocka_unit_test(a_packet_larger_than_the_burst_gets_through_once),
        cmocka_unit_test(a_syn_sent_again_is_free_until_its_handshake_ends),
        cmocka_unit_test(forged_sources_at_ten_times_the_table_free_no_offender),
        cmocka_unit_test(during_a_churn_old_and_new_clients_get_exactly_their_limit),
        cmocka_unit_test(two_cpus_share_one_bucket_exactly),
    };

    return rig_run_on_both_hooks(tests, LENGTH_OF(tests));
}

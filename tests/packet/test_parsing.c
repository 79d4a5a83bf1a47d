/* Which frames a rule or a list sees, however they are dressed. */

#include <bpf/bpf.h>

#include "rig.h"

#define V4 "203.0.113.7"
#define V6 "2001:db8:1::7"
#define SYN .protocol = IPPROTO_TCP, .flags = FLAG_SYN, .from_port = 40000
#define UDP .protocol = IPPROTO_UDP

struct row {
    const char *what;
    struct description frame;
    bool passes;
};

static void check_rows(const struct row *rows, size_t count)
{
    for (const struct row *row = rows; row < rows + count; row++)
        if (rig_send(&row->frame, 1) != row->passes)
            fail_msg("%s: %s", row->what, row->passes ? "dropped" : "passed");
}

static void nothing_carries_a_syn_past_a_rule(void **state)
{
    static const struct row rows[] = {
        {"plain", {V4, SYN, .to_port = 80}, false},
        {"IPv6", {V6, SYN, .to_port = 80}, false},
        {"tagged", {V4, SYN, .to_port = 80, .tags = 1}, false},
        {"tagged twice", {V6, SYN, .to_port = 80, .tags = 2}, false},
        {"tagged three times", {V4, SYN, .to_port = 80, .tags = 3}, false},
        {"IP options", {V4, SYN, .to_port = 80, .extensions = 10}, false},
        {"extension headers", {V6, SYN, .to_port = 80, .extensions = 5}, false},
        {"more of them than we read", {V6, SYN, .to_port = 80, .extensions = 40}, false},
        {"first fragment", {V4, SYN, .to_port = 80, .more_fragments = true}, false},
        {"IPv6 fragment", {V6, SYN, .to_port = 80, .extensions = 1, .more_fragments = true}, false},
        {"tiny fragment", {V4, SYN, .to_port = 80, .more_fragments = true, .cut = 12}, false},
        {"another port", {V4, SYN, .to_port = 81}, true},
        {"another port, dressed up", {V6, SYN, .to_port = 81, .tags = 2, .extensions = 3}, true},
        {"another port's fragment", {V6, SYN, .to_port = 81, .more_fragments = true}, true},
        {"later fragment", {V4, SYN, .to_port = 80, .fragment_offset = 185}, true},
        {"later IPv6 fragment", {V6, SYN, .to_port = 80, .fragment_offset = 185}, true},
        {"UDP to the same number", {V4, UDP, .to_port = 80}, true},
        {"not a SYN", {V4, .protocol = IPPROTO_TCP, .flags = FLAG_ACK, .to_port = 80}, true},
    };

    (void)state;
    rig_load("[rule web]\nport = 80\ncount = connections\nlimit = 0/s\naction = drop\n");
    check_rows(rows, LENGTH_OF(rows));
}

/* Only XDP takes so short a frame in a test run. */
static void a_frame_that_ends_within_its_ipv6_header_is_unreadable(void **state)
{
    struct frame frame = frame_build(&(struct description){V6, SYN, .to_port = 80});
    LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame.bytes, .data_size_in = 46);

    (void)state;
    rig_load("[rule web]\nport = 80\ncount = packets\nlimit = 10/h\n");
    assert_int_equal(bpf_prog_test_run_opts(instance_program(rig_instance, "xdp_gate"), &run), 0);
    assert_int_equal(run.retval, XDP_DROP);
    assert_int_equal(rig_tally(TALLY_UNREADABLE), 1);
}

static const struct row vital[] = {
    {"DHCP offer", {V4, UDP, .from_port = 67, .to_port = 68}, true},
    {"DHCPv6 reply", {V6, UDP, .from_port = 547, .to_port = 546}, true},
    {"neighbour solicitation", {V6, .protocol = IPPROTO_ICMPV6, .flags = 135}, true},
    {"listener query", {V6, .protocol = IPPROTO_ICMPV6, .flags = 130, .extensions = 1}, true},
    {"packet too big", {V6, .protocol = IPPROTO_ICMPV6, .flags = 2}, true},
    {"fragmentation needed", {V4, .protocol = IPPROTO_ICMP, .flags = 3, .icmp_code = 4}, true},
    {"DHCP's port alone", {V4, UDP, .from_port = 67, .to_port = 53}, false},
    {"ping", {V4, .protocol = IPPROTO_ICMP, .flags = 8}, false},
    {"GRE", {V6, .protocol = IPPROTO_GRE}, false},
};

static void the_strictest_rule_keeps_the_network_and_ssh_working(void **state)
{
    (void)state;
    rig_load("[rule all]\nport = any\nlimit = 0/s\n");
    check_rows(vital, LENGTH_OF(vital));
    assert_int_equal(rig_send(&(struct description){V4, SYN, .to_port = 22}, 1), 1);
    assert_int_equal(rig_send(&(struct description){V4, SYN, .to_port = 23}, 1), 0);
}

static void the_deny_list_keeps_the_network_working_and_nothing_else(void **state)
{
    static const struct row rows[] = {
        {"later fragment", {V4, SYN, .fragment_offset = 185}, false},
        {"extension headers", {V6, SYN, .to_port = 81, .extensions = 5}, false},
        {"allowed within the denied", {"203.0.113.9", SYN, .to_port = 81}, true},
        {"just below", {"203.0.112.255", SYN, .to_port = 81}, true},
        {"just above", {"2001:db8:2::", SYN, .to_port = 81}, true},
    };

    (void)state;
    rig_load("deny = 203.0.113.0/24, 2001:db8:1::/48\nallow = 203.0.113.9\n");
    check_rows(vital, LENGTH_OF(vital));
    check_rows(rows, LENGTH_OF(rows));
    assert_int_equal(rig_tally(TALLY_DENIED), 5);
}

static void a_rule_with_an_address_sees_only_that_destination(void **state)
{
    static const struct row rows[] = {
        {"first", {V4, "198.51.100.5", UDP, .to_port = 53}, false},
        {"middle", {V6, "2001:db8:5::9", UDP, .to_port = 53}, false},
        {"last", {V4, "192.0.2.77", UDP, .to_port = 53}, false},
        {"another", {V4, "198.51.100.6", UDP, .to_port = 53}, true},
    };

    (void)state;
    rig_load("[rule dns]\nport = 53/udp\nlimit = 0/s\n"
             "address = 198.51.100.5, 2001:db8:5::/64, 192.0.2.0/24\n");
    check_rows(rows, LENGTH_OF(rows));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_carries_a_syn_past_a_rule),
        cmocka_unit_test(a_frame_that_ends_within_its_ipv6_header_is_unreadable),
        cmocka_unit_test(the_strictest_rule_keeps_the_network_and_ssh_working),
        cmocka_unit_test(the_deny_list_keeps_the_network_working_and_nothing_else),
        cmocka_unit_test(a_rule_with_an_address_sees_only_that_destination),
    };

    return rig_run_on_both_hooks(tests, LENGTH_OF(tests));
}

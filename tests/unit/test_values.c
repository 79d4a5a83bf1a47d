/* Limits, durations and clients, in the ways that people write them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "messages.h"
#include "rules/values.h"

static void limits_read_in_their_usual_spellings(void **state)
{
    static const char *const rows[][2] = {
        {"100/min", "100/min"},
        {"100/minute", "100/min"},
        {"100r/m", "100/min"},
        {"100 per minute", "100/min"},
        {"100 / MIN", "100/min"},
        {"100 requests a minute", "100/min"},
        {"100/60s", "100/min"},
        {"100rpm", "100/min"},
        {"20 every 10 seconds", "20/10s"},
        {"10,000/day", "10000/day"},
        {"10 000 per day", "10000/day"},
        {"10k/24h", "10000/day"},
        {"1.5k req/s", "1500/s"},
        {"50 kpps", "50000/s"},
        {"5/1h30m", "5/90m"},
        {"1/500ms", "1/500ms"},
        {"7/week", "7/7d"},
        {"0/s", "0/s"},
        {"250", "250"},
        {"10MB/s", "10MB/s"},
        {"80Mbit/s", "10MB/s"},
        {"80 MBIT/S", "10MB/s"},
        {"80Mbps", "10MB/s"},
        {"1.5 GB per hour", "1500MB/h"},
        {"64KiB/s", "64KiB/s"},
        {"100 bytes/s", "100B/s"},
    };
    struct limit limit;

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(rows); i++) {
        if (parse_limit(rows[i][0], &limit))
            fail_msg("'%s' was refused", rows[i][0]);
        assert_string_equal(format_limit(&limit).text, rows[i][1]);
    }
    assert_int_equal(parse_limit("80Mbit/2s", &limit), 0);
    assert_true(limit.bytes && limit.amount == 10000000 && limit.window_ns == 2 * NS_PER_SECOND);
}

static void doubtful_limits_are_refused_with_the_reason(void **state)
{
    static const char *const rows[][2] = {
        {"10Mb/s", "bits or bytes"},
        {"10mb/s", "bits or bytes"},
        {"0.5/s", "whole number"},
        {"1.000/min", "not a limit"},
        {"1,5/s", "not a limit"},
        {"-1/s", "not a limit"},
        {"100/", "not a limit"},
        {"100/0s", "not a limit"},
        {"100/60", "not a limit"},
        {"100/month", "not a limit"},
        {"100m", "not a limit"},
        {"100rps/min", "not a limit"},
        {"99999999999999999999999/s", "not a limit"},
        {"999999999999TB/s", "not a limit"},
        {"1/99999999999d", "not a limit"},
        {"100/min burst 5", "not a limit"},
    };
    struct limit limit;

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(rows); i++) {
        messages_catch();
        assert_int_equal(parse_limit(rows[i][0], &limit), -EINVAL);
        assert_reported(rows[i][0]);
        assert_reported(rows[i][1]);
    }
}

static void durations_are_exact(void **state)
{
    static const char *const rows[][2] = {
        {"600", "10m"},   {"10 Minutes", "10m"}, {"1h 30m", "90m"}, {"1.5h", "90m"},
        {"2 days", "2d"}, {"250ms", "250ms"},    {"0", "0s"},
    };
    static const char *const refused[] = {"", "m", "1h30", "-5s", "1y", "10 000 d", "0.0001s"};
    u64 ns;

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(rows); i++) {
        assert_int_equal(parse_duration(rows[i][0], &ns), 0);
        assert_string_equal(format_duration(ns).text, rows[i][1]);
    }
    messages_catch();
    for (size_t i = 0; i < LENGTH_OF(refused); i++)
        assert_int_equal(parse_duration(refused[i], &ns), -EINVAL);
}

static void clients_print_in_one_form(void **state)
{
    static const char *const rows[][2] = {
        {"192.0.2.7", "192.0.2.7"},
        {"192.0.2.7/32", "192.0.2.7"},
        {"192.0.2.7/24", "192.0.2.0/24"},
        {"192.0.2.7/255.255.254.0", "192.0.2.0/23"},
        {"9.9.9.9/0", "0.0.0.0/0"},
        {"::ffff:192.0.2.7", "192.0.2.7"},
        {"[2001:DB8:0::1]", "2001:db8::1"},
        {"2001:db8::1/33", "2001:db8::/33"},
        {"::/0", "::/0"},
        {"100::/64", "100::/64"},
        {"KEY:00000000DEADBEEF", "key:00000000deadbeef"},
    };
    static const char *const refused[] = {
        "",           "192.0.2",      "192.0.2.256",           "192.0.2.010",  "192.0.2.0/33",
        "192.0.2.0/", "192.0.2.0/-1", "192.0.2.0/255.0.255.0", "192.0.2.7:80", "::/129",
        "key:123",    "example.org",
    };
    struct prefix client;

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(rows); i++) {
        assert_true(scan_client(rows[i][0], &client));
        assert_string_equal(format_client(&client).text, rows[i][1]);
    }
    for (size_t i = 0; i < LENGTH_OF(refused); i++)
        assert_false(scan_client(refused[i], &client));
}

static void a_message_stays_one_line_of_text(void **state)
{
    REPORT_AT("a\nb.conf", 7);

    (void)state;
    messages_catch();
    assert_int_equal(report_error(ENOENT, "'%s'", "\033[2J\r\nZoë \xff \xc2\x9b"), -ENOENT);
    assert_string_equal(messages_caught(),
                        "xdp429: a\\x0ab.conf:7: '\\x1b[2J\\x0d\\x0aZoë \\xff \\xc2\\x9b'\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(limits_read_in_their_usual_spellings),
        cmocka_unit_test(doubtful_limits_are_refused_with_the_reason),
        cmocka_unit_test(durations_are_exact),
        cmocka_unit_test(clients_print_in_one_form),
        cmocka_unit_test(a_message_stays_one_line_of_text),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

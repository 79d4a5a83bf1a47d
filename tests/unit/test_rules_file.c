/* The rules file: its syntax, its defaults, what it refuses, and how it prints. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "messages.h"
#include "rules/ruleset.h"
#include "rules/values.h"

#define WEB "[rule web]\nport = 80\nlimit = 5/s\n"
#define API "[rule api]\nport = 80\nkey = header:X-Key\nlimit = 5/s\n"
#define RULE(port) "[rule r]\nport = " port "\nlimit = 5/s\n"
#define FLEET "[global]\nfleet = redis://10.0.0.5\n"

static struct ruleset *parse(const char *text)
{
    struct ruleset *ruleset = NULL;

    messages_catch();
    if (ruleset_parse(text, strlen(text), &ruleset))
        fail_msg("%s%s", messages_caught(), text);
    return ruleset;
}

static void assert_prints_as(const char *text, const char *expected)
{
    AUTO_RULESET struct ruleset *ruleset = parse(text);
    AUTO_FREE char *printed = ruleset_print(ruleset);

    assert_string_equal(printed, expected);
}

static void a_file_reads_the_same_however_it_was_typed(void **state)
{
    static const char clean[] = "[global]\nallow = 192.0.2.0/24, 2001:db8::/32\n\n[rule web]\nport "
                                "= 80, 9000-9010/http\nmethod = POST\nkey = header:X-Key\nlimit = "
                                "100/min\nalgorithm = sliding-log\n";
    static const char *const typed[] = {
        clean,
        "\xef\xbb\xbf[GLOBAL]\r\nAllow = 192.0.2.9/24 2001:DB8::/32\r\n[Rule "
        "web]\r\nPORT=80,9000-9010/HTTP\r\nMethod=post\r\nKey=Header: X-Key\r\nLimit=100 Per "
        "Minute\r\nAlgorithm=Sliding_Log",
        "# mine\n [ global ] ; all\n\tallow = 192.0.2.0/24, # office\n\t\t2001:db8::/32\n\tdeny "
        "=\n  [rule \"web\"]\n    port: 80\n      port = 9000 - 9010 / http\n  method = 'POST'\n "
        "key = \"header:X-Key\" ; who\n limit = 100r/m\t; why\n algorithm\xc2\xa0=\xc2\xa0sliding "
        "log\xc2\xa0;x\n",
        "[rule web]\ralgorithm = sliding-log\rlimit = 100/minute\rkey = header:X-Key\rmethod = "
        "POST,\rport = \"80, 9000-9010/http\"\r[global]\rallow =\r  192.0.2.0/24\r  "
        "2001:db8::/32\r",
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(typed); i++)
        assert_prints_as(typed[i], clean);
}

static void every_key_prints_as_it_was_read(void **state)
{
    static const char text[] =
        "[global]\ninterfaces = eth0, wg0\nmode = tc\nmetrics = [::1]:9000\ndecisions = "
        "/run/x.sock\n"
        "allow = 192.0.2.1, key:0123456789abcdef\nallow-file = /a b, \"/c,d\"\ndeny = "
        "::/0\ndeny-file = /e\n"
        "trusted-proxies = 10.0.0.0/8\ntrusted-proxies-file = /f\nclient-header = "
        "CF-Connecting-IP\n"
        "ssh-ports = 22, 2200-2222\nmax-clients = 1000000\nmax-connections = 5000\nlog-format = "
        "json\n"
        "user = nobody\nfleet = rediss://[::1]:7000/3\nfleet-user = edge\nfleet-password-file = "
        "/g\n"
        "fleet-ca-file = /h\nfleet-prefix = shop:\nstatus = 503\nmessage = \"Say \\\"no\\\" ; \\\\ "
        "#1\"\n"
        "header = X-A: 1, 2\nheader = X-B: 3\nretry-after = date\nretry-jitter = 5s\nquota-headers "
        "= ietf\n"
        "cors-origins = https://a.example, http://b.example:8080\n"
        "\n[rule tls]\nport = 443\naddress = 192.0.2.0/24\ncount = connections\nipv4-prefix = 24\n"
        "ipv6-prefix = 48\nlimit = 20/10s\nburst = 5\naction = log\ntls-cert = /c1, /c2\ntls-key = "
        "/k1, /k2\n"
        "ban-after = 100/min\nban-for = 1h\nscope = fleet\n"
        "\n[rule api]\nport = 8080\nmethod = GET, PUT\nhost = *.example.org\npath = /v1, "
        "\"/a,b\"\nkey = query:token\nlimit = 1000/h\n"
        "\n[rule rest]\nport = 53/udp, icmp\nlimit = 10MB/s\n"
        "\n[plan paid]\nrule = api\nmembers = 192.0.2.1\nmembers-file = /m\nshared = yes\nlimit = "
        "9/s\nburst = 90\nstatus = 402\nmessage = Pay up\n";
    AUTO_RULESET struct ruleset *ruleset = parse(text);
    const struct fleet_server *fleet = &ruleset->settings.fleet.server;

    (void)state;
    assert_prints_as(text, text);
    assert_string_equal(ruleset->settings.reply.message, "Say \"no\" ; \\ #1");
    assert_string_equal(fleet->host, "::1");
    assert_true(fleet->tls && fleet->port == 7000 && fleet->database == 3);
}

static void defaults_follow_from_the_port_and_the_limit(void **state)
{
    static const struct {
        const char *text;
        enum count count;
        enum action action;
        u32 status;
    } rows[] = {
        {RULE("80, 3000, 5000, 8000, 8080"), COUNT_REQUESTS, ACTION_REJECT, 429},
        {RULE("443, 8443, 22/tcp"), COUNT_CONNECTIONS, ACTION_REJECT, 429},
        {RULE("53/udp, icmp"), COUNT_PACKETS, ACTION_DROP, 429},
        {RULE("any"), COUNT_PACKETS, ACTION_DROP, 429},
        {"[global]\ndecisions = 9430\n" RULE("none"), COUNT_REQUESTS, ACTION_REJECT, 429},
        {"[rule r]\nport = 80, 53/udp\nlimit = 1MB/s", COUNT_BYTES, ACTION_DROP, 429},
        {WEB "key = global", COUNT_REQUESTS, ACTION_REJECT, 503},
        {"[rule r]\nport = 80\ncount = open-connections\nlimit = 9", COUNT_OPEN_CONNECTIONS,
         ACTION_REJECT, 503},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(rows); i++) {
        AUTO_RULESET struct ruleset *ruleset = parse(rows[i].text);
        const struct rule_spec *rule = ruleset->rules;

        assert_int_equal(rule->count, rows[i].count);
        assert_int_equal(rule->action, rows[i].action);
        assert_int_equal(rule->reply.status, rows[i].status);
        assert_int_equal(rule->burst, rule->limit.amount);
        assert_true(rule->ipv4_prefix == 32 && rule->ipv6_prefix == 64);
        assert_int_equal(ruleset->settings.metrics.port, 9429);
    }
}

static void the_reply_is_inherited_key_by_key(void **state)
{
    AUTO_RULESET struct ruleset *ruleset = parse(
        "[plan p]\nrule = API\nlimit = 9/s\nstatus = 402\n" API
        "retry-jitter = 3s\n[global]\nmessage = Slow; #1\nretry-jitter = 9s\nretry-after = date");
    const struct reply_options *reply = &ruleset->plans[0].reply;

    (void)state;
    assert_string_equal(reply->message, "Slow; #1");
    assert_int_equal(reply->retry_after, RETRY_AFTER_DATE);
    assert_int_equal(reply->retry_jitter_seconds, 3);
    assert_int_equal(reply->status, 402);
    assert_int_equal(ruleset->rules[0].reply.status, 429);
}

static void any_spares_ssh(void **state)
{
    AUTO_RULESET struct ruleset *ruleset =
        parse(RULE("any") "[rule c]\nport = any\ncount = connections\nlimit = 1/s");

    (void)state;
    assert_false(rule_names_port(ruleset, &ruleset->rules[0], 22, false));
    assert_true(rule_names_port(ruleset, &ruleset->rules[0], 22, true));
    assert_true(rule_names_port(ruleset, &ruleset->rules[1], 23, false));
    assert_false(rule_names_port(ruleset, &ruleset->rules[1], 23, true));
}

static void what_cannot_work_is_refused_with_the_reason(void **state)
{
    static const char *const rows[][2] = {
        {"port = 80", "before any [global]"},
        {"[rules web]", "is not one of [global], [rule NAME]"},
        {"[rule]", "is not one of [global]"},
        {"[rule a b]", "cannot name a rule"},
        {"[rule web]", "needs a port"},
        {"[rule web]\nport = 80", "needs a limit"},
        {WEB "[rule WEB]", "already on line 1"},
        {"[global]\n[global]", "already on line 1"},
        {WEB "limit = 6/s", "given twice"},
        {WEB "brust = 6", "did you mean burst?"},
        {WEB "mode = tc", "belongs under [global]"},
        {WEB "burst 6", "'key = value'"},
        {WEB "path =", "has no value"},
        {WEB "path = ,", "has no value"},
        {WEB "path = login", "login"},
        {WEB "action = block", "'block' is not one of reject, drop or log"},
        {WEB "key = header", "header:NAME"},
        {WEB "ipv4-prefix = 33", "from 0 to 32"},
        {WEB "status = 404", "429, 503 or 402"},
        {WEB "message = Wait ; comment", "quotes"},
        {WEB "message = caf\xe9", "not UTF-8"},
        {WEB "header = X A: 1", "not a header"},
        {WEB "cors-origins = example.org", "not an origin"},
        {RULE("0"), "from 1 to 65535"},
        {RULE("65536/tcp"), "from 1 to 65535"},
        {RULE("90-80/tcp"), "from 1 to 65535"},
        {RULE("53"), "53/udp"},
        {RULE("any, 80"), "stands alone"},
        {RULE("80, 443"), "say count = connections"},
        {WEB RULE("80/https"), "http in rule web"},
        {RULE("none"), "set decisions"},
        {RULE("443") "count = requests", "set decisions"},
        {RULE("22/tcp") "count = requests", "only on ports named as http"},
        {RULE("53/udp") "count = connections", "count packets or bytes"},
        {RULE("53/udp") "action = reject", "drop or log"},
        {RULE("53/udp") "algorithm = leaky-bucket", "use token-bucket"},
        {RULE("443") "path = /a", "needs count = requests"},
        {RULE("443") "key = cookie:id", "needs count = requests"},
        {RULE("443") "message = Wait", "never sends"},
        {RULE("443") "tls-cert = /c", "go together"},
        {RULE("443") "tls-cert = /c, /d\ntls-key = /k", "one key for each"},
        {WEB "tls-cert = /c\ntls-key = /k", "on an https port"},
        {"[rule r]\nport = 80\nlimit = 5", "needs a time"},
        {"[rule r]\nport = 80\nlimit = 5 packets/s", "the rule counts requests"},
        {"[rule r]\nport = 80\nlimit = 5kB/s\ncount = packets", "the limit is in bytes"},
        {WEB "count = open-connections", "plain number"},
        {WEB "burst = 0", "would admit nothing"},
        {WEB "burst = 9\nalgorithm = fixed-window", "only for token-bucket"},
        {"[rule r]\nport = 80\nlimit = 99999/s\nalgorithm = sliding-log", "sliding-window"},
        {WEB "key = global\nipv6-prefix = 48", "key = global"},
        {WEB "ban-after = 9/min", "go together"},
        {WEB "ban-after = 9\nban-for = 1m", "refusals in a time"},
        {RULE("53/udp") "ban-after = 9/min\nban-for = 1m", "forged"},
        {RULE("443") "ban-after = 9/min\nban-for = 1m", "forged"},
        {WEB "count = connections\naction = drop\nban-after = 9/min\nban-for = 1m", "forged"},
        {WEB "scope = fleet", "needs a server"},
        {FLEET WEB "scope = fleet\nalgorithm = sliding-log", "sliding-log cannot be shared"},
        {"[global]\nfleet-prefix = a", "needs a server"},
        {"[global]\nmetrics = example.org:80", "not an address and port"},
        {"[global]\ndecisions = localhost:9429", "cannot share"},
        {"[plan p]\nrule = web\nlimit = 9/s", "no rule 'web'"},
        {WEB "[plan p]\nrule = web\nlimit = 9", "needs a time"},
        {WEB "key = global\n[plan p]\nrule = web\nlimit = 9/s", "no clients"},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(rows); i++) {
        AUTO_RULESET struct ruleset *ruleset = NULL;

        messages_catch();
        if (ruleset_parse(rows[i][0], strlen(rows[i][0]), &ruleset) != -EINVAL)
            fail_msg("accepted:\n%s", rows[i][0]);
        assert_reported(rows[i][1]);
    }
}

static u64 digest_by_length(const void *context, const char *value, size_t size)
{
    (void)context;
    return value[0] == 's' ? size : 0;
}

static void secrets_are_neither_printed_nor_quoted(void **state)
{
    static const char *const refused[] = {
        WEB "[plan p]\nrule = web\nlimit = 9/s\nmembers = secret",
        API "[plan p]\nrule = api\nmembers = a\nsecret",
        API "[plan p]\nrule = api\nmembers = a\nsecret==",
        "[global]\nfleet = redis://:secret@10.0.0.5",
    };
    AUTO_RULESET struct ruleset *ruleset =
        parse(API "[plan p]\nrule = api\nlimit = 9/s\nmembers = secret, 192.0.2.1");
    AUTO_FREE char *before = ruleset_print(ruleset);

    (void)state;
    ruleset_digest_keys(ruleset, digest_by_length, NULL);

    AUTO_FREE char *after = ruleset_print(ruleset);

    assert_null(strstr(before, "secret"));
    assert_non_null(strstr(after, "members = 192.0.2.1, key:0000000000000006\n"));
    for (size_t i = 0; i < LENGTH_OF(refused); i++) {
        AUTO_RULESET struct ruleset *none = NULL;

        messages_catch();
        assert_int_equal(ruleset_parse(refused[i], strlen(refused[i]), &none), -EINVAL);
        assert_null(strstr(messages_caught(), "secret"));
    }
}

static void a_client_is_in_one_plan_of_a_rule(void **state)
{
    static const char *const rows[][2] = {
        {"10.0.0.9/24", "10.0.0.0/24 is also in plan"},
        {"secret", "one of its keys is also in plan"},
        {"10.0.0.9, other", ""},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(rows); i++) {
        AUTO_FREE char *text = text_format(
            API "[plan a]\nrule = api\nlimit = 9/s\nmembers = 10.0.0.0/24, secret, secret\n"
                "[plan b]\nrule = api\nlimit = 9/s\nmembers = %s",
            rows[i][0]);
        AUTO_RULESET struct ruleset *ruleset = parse(text);

        assert_int_equal(ruleset_read_lists(ruleset), *rows[i][1] ? -EINVAL : 0);
        assert_reported(rows[i][1]);
    }
}

static void long_lines_and_the_most_rules_fit(void **state)
{
    AUTO_RULESET struct ruleset *too_many = NULL;
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    (void)state;
    fputs("[global]\ndeny = ", out);
    for (int i = 0; i < 20000; i++)
        fprintf(out, "10.0.%d.%d, ", i / 256, i % 256);
    for (int i = 1; i <= MAX_RULES; i++)
        fprintf(out, "\n[rule %048d]\nport = %d/udp\nlimit = 1/s\n", i, i);
    fflush(out);

    AUTO_RULESET struct ruleset *ruleset = parse(text);
    AUTO_FREE char *printed = ruleset_print(ruleset);

    assert_int_equal(ruleset->settings.deny.written.prefixes.count, 20000);
    assert_int_equal(ruleset->rule_count, MAX_RULES);
    assert_prints_as(printed, printed);
    fputs(WEB, out);
    fclose(out);
    assert_int_equal(ruleset_parse(text, size, &too_many), -EINVAL);
    assert_reported("one more than the 256");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_reads_the_same_however_it_was_typed),
        cmocka_unit_test(every_key_prints_as_it_was_read),
        cmocka_unit_test(defaults_follow_from_the_port_and_the_limit),
        cmocka_unit_test(the_reply_is_inherited_key_by_key),
        cmocka_unit_test(any_spares_ssh),
        cmocka_unit_test(what_cannot_work_is_refused_with_the_reason),
        cmocka_unit_test(secrets_are_neither_printed_nor_quoted),
        cmocka_unit_test(a_client_is_in_one_plan_of_a_rule),
        cmocka_unit_test(long_lines_and_the_most_rules_fit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

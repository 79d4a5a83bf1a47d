/* The reply, from its options to its bytes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <time.h>

#include <cmocka.h>
#include <jansson.h>

#include "rules/patterns.h"
#include "rules/reply_text.h"
#include "rules/report.h"

#define NOON 1798891200 /* Sat, 02 Jan 2027 */
#define STRINGS(...) \
    ((struct strings){(const char *[]){__VA_ARGS__}, LENGTH_OF(((const char *[]){__VA_ARGS__}))})

static const struct http_digest_key key;
static struct rule_spec rule;
static struct reply_template template;
static struct reply_origins origins;
static struct reply_facts facts;
static struct reply_buffer buffer;
static struct reply_parts parts;

static int start_afresh(void **state)
{
    (void)state;
    rule = (struct rule_spec){.name = "web", .limit = {.amount = 100, 60 * NS_PER_SECOND}};
    rule.reply.status = 429;
    origins = (struct reply_origins){0};
    facts = (struct reply_facts){.unix_time = NOON, .retry_after = 7, .reset = 7};
    return 0;
}

static void compile(void)
{
    assert_int_equal(reply_compile(&template, &origins, &key, &rule, NULL), 0);
}

static const char *render(u8 flags)
{
    facts.flags = flags;
    reply_render(&buffer, &template, &origins, &facts);
    buffer.text[buffer.size] = '\0';
    return (const char *)buffer.text;
}

static const char *header(const char *name)
{
    for (size_t i = 0; i < parts.header_count; i++)
        if (!strcmp(parts.headers[i].name, name))
            return parts.headers[i].value;
    return "(none)";
}

/* Also checks the framing. */
static void render_parts(u8 flags)
{
    render(flags);
    reply_split(&buffer, &parts);
    assert_int_equal(strtoul(header("Content-Length"), NULL, 10), parts.body_size);
}

static void come_from(const char *origin)
{
    facts.origin = reply_find_origin(&origins, pattern_origin_hash(&key, origin));
}

static void assert_refused(const char *says)
{
    char message[256] = "";
    FILE *stream = fmemopen(message, sizeof(message), "w");

    report_to(stream);
    int result = reply_compile(&template, &origins, &key, &rule, NULL);
    report_to(NULL);
    fclose(stream);
    assert_int_equal(result, -EINVAL);
    assert_non_null(strstr(message, says));
}

#define DEFAULT_HEAD                          \
    "HTTP/1.1 429 Too Many Requests\r\n"      \
    "Date: Sat, 02 Jan 2027 12:00:00 GMT\r\n" \
    "Retry-After: 7\r\n"                      \
    "RateLimit-Limit: 100\r\n"                \
    "RateLimit-Remaining: 0\r\n"              \
    "RateLimit-Reset: 7\r\n"                  \
    "Cache-Control: no-store\r\n"             \
    "Content-Type: application/json\r\n"      \
    "Content-Length: 140\r\n\r\n"

static void the_default_reply_is_exact(void **state)
{
    (void)state;
    compile();
    assert_string_equal(render(0), DEFAULT_HEAD
                        "{\"code\":\"RATE_LIMITED\",\"message\":\"Too many requests. Retry in 7 "
                        "s.\",\"rule\":\"web\",\"scope\":\"per-ip\",\"limit\":100,\"window\":"
                        "\"1m\",\"retry_after\":7}");
    assert_string_equal(render(REPLY_HEAD), DEFAULT_HEAD);
}

static void the_length_is_right_for_every_wait(void **state)
{
    (void)state;
    compile();
    for (u64 wait = 1; wait <= REPLY_MAX_SECONDS; wait = wait * 3 + 1) {
        facts.retry_after = wait;
        render_parts(REPLY_HTML | REPLY_CLOSE);
        assert_string_equal(header("Connection"), "close");
        render_parts(REPLY_KEEP_ALIVE);
        assert_string_equal(header("Connection"), "keep-alive");
        assert_int_equal(strtoul(header("Retry-After"), NULL, 10), wait);
    }
}

static void dates_agree_with_libc(void **state)
{
    (void)state;
    compile();
    for (time_t now = 0; now < 1LL << 33; now += 86399) {
        char expected[64];
        struct tm fields;

        strftime(expected, sizeof(expected), "%a, %d %b %Y %T GMT", gmtime_r(&now, &fields));
        facts.unix_time = now;
        render_parts(REPLY_MINIMAL);
        assert_string_equal(header("Date"), expected);
    }
}

static void waits_are_rounded_up_and_never_zero(void **state)
{
    static const u64 cases[][3] = {
        /* nanoseconds, jitter, seconds */
        {0, 0, 1},
        {1, 0, 1},
        {NS_PER_SECOND, 0, 1},
        {NS_PER_SECOND + 1, 0, 2},
        {NS_PER_SECOND + 1, 5, 7},
        {1ULL << 62, 5, REPLY_MAX_SECONDS},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        struct reading reading = {.wait_ns = cases[i][0], .reset_ns = 60 * NS_PER_SECOND};

        reply_facts_fill(&facts, &reading, (struct instant){5, NOON * NS_PER_SECOND}, cases[i][1],
                         0);
        assert_int_equal(facts.retry_after, cases[i][2]);
        assert_int_equal(facts.reset, cases[i][2]);
        assert_int_equal(facts.unix_time, NOON);
    }
}

static void a_time_is_never_earlier_than_the_wait(void **state)
{
    (void)state;
    rule.reply.retry_after = RETRY_AFTER_DATE;
    rule.reply.quota_headers = QUOTA_HEADERS_X_RATELIMIT;
    compile();
    render_parts(0);
    assert_string_equal(header("Retry-After"), "Sat, 02 Jan 2027 12:00:08 GMT");
    assert_string_equal(header("X-RateLimit-Reset"), "1798891208");
    assert_string_equal(header("X-RateLimit-Limit"), "100");
    assert_string_equal(header("RateLimit-Limit"), "(none)");
}

static void an_admission_has_only_the_quota(void **state)
{
    struct reading reading = {.remaining = 42, .reset_ns = 34800 * NS_PER_MS};

    (void)state;
    rule.reply.quota_headers = QUOTA_HEADERS_IETF;
    compile();
    reply_facts_fill(&facts, &reading, (struct instant){0, NOON * NS_PER_SECOND}, 9,
                     REPLY_ADMITTED);
    assert_string_equal(render(REPLY_ADMITTED), "HTTP/1.1 200 OK\r\n"
                                                "Date: Sat, 02 Jan 2027 12:00:00 GMT\r\n"
                                                "RateLimit: \"web\";r=42;t=35;a=42;w=35\r\n"
                                                "RateLimit-Policy: \"web\";q=100;w=60\r\n"
                                                "Content-Length: 0\r\n\r\n");
}

static void the_minimal_reply_fits_a_tiny_segment(void **state)
{
    (void)state;
    rule.reply.retry_after = RETRY_AFTER_DATE;
    rule.reply.status = 503;
    rule.reply.headers = STRINGS("X-Help: https://example.org/limits");
    compile();
    assert_in_range(strlen(render(REPLY_MINIMAL | REPLY_KEEP_ALIVE)), 1, REPLY_MINIMAL_MAX_SIZE);
    render_parts(REPLY_MINIMAL | REPLY_HTML);
    assert_int_equal(parts.status, 503);
    assert_int_equal(parts.body_size, 0);
}

static void the_operators_text_stays_text(void **state)
{
    (void)state;
    rule.reply.message = "<b>\"%s\" & \\ \xc3\xa9</b>";
    rule.reply.headers = STRINGS("X-Help: 100%n; \"a\": b", "X-Empty:");
    compile();
    render_parts(0);
    assert_string_equal(header("X-Help"), "100%n; \"a\": b");
    assert_string_equal(header("X-Empty"), "");

    json_auto_t *body = json_loads(parts.body, 0, NULL);
    assert_string_equal(json_string_value(json_object_get(body, "message")), rule.reply.message);

    render_parts(REPLY_HTML);
    assert_string_equal(header("Content-Type"), "text/html; charset=utf-8");
    assert_non_null(strstr(parts.body, "&#60;b&#62;\"%s\" &#38; \\ \xc3\xa9&#60;/b&#62;"));
    assert_non_null(strstr(parts.body, "Retry in 7 s."));
}

static void a_plan_tells_its_own_limit(void **state)
{
    struct plan_spec plan = {.name = "paid", .limit = {.amount = 5000, 3600 * NS_PER_SECOND}};

    (void)state;
    plan.reply.status = 402;
    rule.key.kind = KEY_HEADER;
    assert_int_equal(reply_compile(&template, &origins, &key, &rule, &plan), 0);
    render_parts(0);
    assert_int_equal(parts.status, 402);
    assert_non_null(strstr(parts.body, "\"plan\":\"paid\",\"scope\":\"per-key\",\"limit\":5000,"));
}

static void the_denial_promises_no_retry(void **state)
{
    (void)state;
    assert_int_equal(reply_compile_denied(&template, &origins, &key, &rule.reply), 0);
    render_parts(REPLY_HTML);
    render_parts(0);
    assert_int_equal(parts.status, 403);
    assert_string_equal(header("Retry-After"), "(none)");
    assert_string_equal(parts.body, "{\"code\":\"FORBIDDEN\",\"message\":\"Access is denied.\"}");
}

static void only_the_rules_origins_may_read_it(void **state)
{
    (void)state;
    rule.reply.cors_origins = STRINGS("https://other.example", "https://both.example");
    compile();
    rule.reply.cors_origins = STRINGS("https://app.example", "https://both.example");
    rule.key = (struct key_spec){KEY_HEADER, "X-Tenant"};
    compile();

    come_from("https://both.example");
    render_parts(0);
    assert_string_equal(header("Access-Control-Allow-Origin"), "https://both.example");
    assert_non_null(strstr(header("Access-Control-Expose-Headers"), "Retry-After"));
    come_from("https://app.example");
    render_parts(REPLY_PREFLIGHT);
    assert_int_equal(parts.status, 204);
    assert_string_equal(header("Access-Control-Allow-Origin"), "https://app.example");
    assert_string_equal(header("Access-Control-Allow-Credentials"), "true");
    assert_non_null(strstr(header("Access-Control-Allow-Headers"), "X-Tenant"));

    come_from("https://other.example");
    assert_null(strstr(render(REPLY_PREFLIGHT), "Access-Control"));
    come_from("https://unknown.example");
    render_parts(REPLY_PREFLIGHT);
    assert_int_equal(parts.status, 429);
}

static void any_origin_gets_no_credentials(void **state)
{
    (void)state;
    rule.reply.cors_origins = STRINGS("*");
    compile();
    render_parts(0);
    assert_string_equal(header("Access-Control-Allow-Origin"), "*");
    assert_string_equal(header("Access-Control-Allow-Credentials"), "(none)");
}

/* With every option at its wordiest, a growing message is whole until it is refused. */
static void a_reply_is_whole_or_refused(void **state)
{
    char message[4000] = "";
    FILE *quiet = fopen("/dev/null", "w");
    size_t size = 0;

    (void)state;
    rule.reply.quota_headers = QUOTA_HEADERS_IETF;
    rule.reply.retry_after = RETRY_AFTER_DATE;
    rule.reply.cors_origins = STRINGS("https://app.example.org");
    rule.reply.message = message;
    report_to(quiet);
    while (!reply_compile(&template, &origins, &key, &rule, NULL)) {
        come_from("https://app.example.org");
        render_parts(REPLY_HTML | REPLY_KEEP_ALIVE);
        assert_in_range(buffer.size, size, REPLY_MAX_SIZE);
        message[size++] = 'x';
    }
    fclose(quiet);
    assert_in_range(size, 250, REPLY_MAX_SIZE);
    memset(message, 'x', sizeof(message) - 1);
    assert_refused("shorten the message");
}

static void what_would_break_the_reply_is_refused(void **state)
{
    (void)state;
    rule.reply.headers = STRINGS("content-length: 0");
    assert_refused("'content-length' is xdp429's");
    rule.reply.headers = STRINGS("A: b\r\nC: d");
    assert_refused("control character");
    rule.reply.headers.count = 0;

    char origin[] = "https://a.example";
    rule.reply.cors_origins = STRINGS(origin);
    for (int i = 0; i < REPLY_MAX_ORIGINS; i++, origin[8]++)
        compile();
    assert_refused("one origin too many");
}

#define REPLY_TEST(function) cmocka_unit_test_setup(function, start_afresh)

int main(void)
{
    const struct CMUnitTest tests[] = {
        REPLY_TEST(the_default_reply_is_exact),
        REPLY_TEST(the_length_is_right_for_every_wait),
        REPLY_TEST(dates_agree_with_libc),
        REPLY_TEST(waits_are_rounded_up_and_never_zero),
        REPLY_TEST(a_time_is_never_earlier_than_the_wait),
        REPLY_TEST(an_admission_has_only_the_quota),
        REPLY_TEST(the_minimal_reply_fits_a_tiny_segment),
        REPLY_TEST(the_operators_text_stays_text),
        REPLY_TEST(a_plan_tells_its_own_limit),
        REPLY_TEST(the_denial_promises_no_retry),
        REPLY_TEST(only_the_rules_origins_may_read_it),
        REPLY_TEST(any_origin_gets_no_credentials),
        REPLY_TEST(a_reply_is_whole_or_refused),
        REPLY_TEST(what_would_break_the_reply_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

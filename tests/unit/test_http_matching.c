/* What the reader makes of a head: the resource, the keys, the client and the flags. */
#include <arpa/inet.h>

#include "../reader/checks.h"
#include "rules/in6.h"
#include "rules/patterns.h"
#include "rules/report.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define LONG_NAME "a-name-that-is-exactly-as-long-as-the-reader-lets-any-name-be-0123456789"

enum source {
    API_KEY,
    AUTHORIZATION,
    SHORT,
    LONG,
    TENANT,
    SITE,
    SESSION,
    TOKEN
};

static const struct http_digest_key digest_key = {{1, 2}};
static struct http_interest interest;
static struct transcript start;

static int set_up(void **state UNUSED)
{
    start = (struct transcript){.interest = &interest};
    interest_init(&interest, &digest_key);
    interest_want(&interest, HTTP_WANT_HOST | HTTP_WANT_PATH | HTTP_WANT_ORIGIN);
    for (const char *const *name =
             LIST("X-API-Key", "Authorization", "K", LONG_NAME, "Host", "Origin");
         *name; name++)
        interest_add_source(&interest, HTTP_IN_HEADER, *name);
    interest_add_source(&interest, HTTP_IN_COOKIE, "session");
    interest_add_source(&interest, HTTP_IN_QUERY, "token");
    return interest_set_client_header(&interest, "X-Forwarded-For");
}

/* `text` is a target if it begins with a slash, a request line if it has a version, or headers. */
static const struct transcript *read_head(const char *text)
{
    AUTO_FREE char *head = *text == '/'             ? text_format("GET %s HTTP/1.1\r\n\r\n", text)
                           : strstr(text, " HTTP/") ? text_format("%s\r\n\r\n", text)
                                                    : text_format("GET / HTTP/1.1\r\nA: b\r\n%s\r\n"
                                                                  "Padding: more\r\n\r\n",
                                                                  text);

    return read_every_way(&start, (struct text){head, strlen(head)});
}

static const struct http_request *request_of(const char *text)
{
    const struct transcript *transcript = read_head(text);

    assert_string_equal(events_in_words(transcript), "request");
    return &transcript->entries[0].request;
}

struct kind {
    int (*compile)(const char *text, struct http_pattern *pattern);
    bool (*matches)(const struct http_request *request, const struct http_pattern *pattern);
};

static const struct kind method = {pattern_compile_method, http_method_matches};
static const struct kind host = {pattern_compile_host, http_host_matches};
static const struct kind path = {pattern_compile_path, http_path_matches};

static void check_matches(struct kind kind, const char *text, bool expected,
                          const char *const *heads)
{
    struct http_pattern pattern;

    assert_int_equal(kind.compile(text, &pattern), 0);
    for (; *heads; heads++)
        if (kind.matches(request_of(*heads), &pattern) != expected)
            fail_msg("%s %s: %s", text, expected ? "misses" : "matches", *heads);
}

static void test_methods(void **state UNUSED)
{
    check_matches(method, "post", true, LIST("POST / HTTP/1.1", "Post / HTTP/1.1"));
    check_matches(method, "POST", false, LIST("POSTS / HTTP/1.1", "HEAD / HTTP/1.1"));
    check_matches(method, "GET", true, LIST("GET / HTTP/1.1", "HEAD / HTTP/1.1"));
    check_matches(method, "HEAD", false, LIST("GET / HTTP/1.1"));
    check_matches(method, "PROPPATCH", false, LIST("PROPPATCX / HTTP/1.1"));
}

static void test_paths(void **state UNUSED)
{
    check_matches(path, "/login", true,
                  LIST("/login", "/login/", "/login/a", "/login?a", "/login#a", "/LOGin", "//login",
                       "/%6c%6Fgin", "/./login", "/a/../login", "/a/%2e%2E/login", "/../login",
                       "/login;a=b", "/;a/login", "/\\login", "/%2flogin", "/login%5Ca",
                       "/1/2/3/4/5/6/7/8/9/../../../../../../../../../login",
                       "GET hTTp://a:80/login HTTP/1.1", "GET http://a@b/login HTTP/1.1"));
    check_matches(path, "/login", false,
                  LIST("/", "/login-help", "/logi", "/a/login", "/login/../a", "/?/login",
                       "/a?/../login", "/%256cogin", "/login%3f", "/login%", "/login%6",
                       "/.../login", "//a/../b", "/a;b%2Flogin", "/a?b c",
                       "GET http://login HTTP/1.1", "OPTIONS * HTTP/1.1",
                       "CONNECT login:443 HTTP/1.1"));
    check_matches(path, "/a/b/", true, LIST("/a/b", "/a//b/c", "/a%2Fb", "/a;x%2Fy/b"));
    check_matches(path, "/a/b/", false, LIST("/a", "/ab", "/b/a", "/a/c/b", "/a/b/.."));
    check_matches(path, "/caf\xc3\xa9%20x", true, LIST("/caf%C3%A9%20x"));
    check_matches(path, "/" LONG_NAME, false, LIST("/" LONG_NAME "x"));
    check_matches(path, "/", true, LIST("/", "/a", "OPTIONS * HTTP/1.1"));
}

static void test_a_path_that_some_server_would_route_elsewhere_matches(void **state UNUSED)
{
    check_matches(path, "/login", true,
                  LIST("/a\\b/../login", "/a%2Fb/../login", "/a%2F..%2Flogin", "/a/..;/login",
                       "/login//..", "/login/..;", "/a;%2F..%2Flogin", "/a b/../login",
                       "GET login HTTP/1.1", "GET http:/login HTTP/1.1"));
}

static void test_hosts(void **state UNUSED)
{
    check_matches(host, "Example.org", true,
                  LIST("Host: example.org", "host:\tEXAMPLE.org. ", "Host: example.org.:80",
                       "GET http://example.org?a HTTP/1.1\r\nHost: a", "Host: a\r\nHost: b",
                       "CONNECT example.org:443 HTTP/1.1", "GET http://a:b@example.org HTTP/1.1"));
    check_matches(host, "example.org", false,
                  LIST("/", "Host:", "Host: a.example.org", "Host: example.org.uk",
                       "Host: org.example", "GET http://a/ HTTP/1.1\r\nHost: example.org"));
    check_matches(host, "*.example.org", true,
                  LIST("Host: a.example.org", "Host: 1.2.3.4.5.6.Example.org.:80"));
    check_matches(host, "*.example.org", false,
                  LIST("Host: example.org", "Host: a.xexample.org", "Host: a.example.org.uk"));
    check_matches(host, "*.a.b.c.d", true, LIST("Host: x.a.b.c.d"));
    check_matches(host, "2001:db8:0::1", true, LIST("Host: [2001:DB8::1]:80"));
    check_matches(host, "[2001:db8::1]", false, LIST("Host: [2001:db8::2]"));
}

/* A NULL value is no key. */
static void check_key(enum source source, const char *value, const char *const *heads)
{
    for (; *heads; heads++) {
        const struct http_request *request = request_of(*heads);
        bool present = request->keys_present & 1 << source;

        if (value ? !present || request->keys[source] != pattern_key_digest(&digest_key, value)
                  : present)
            fail_msg("the key is not %s in: %s", value ? value : "absent", *heads);
    }
}

static void test_keys_in_headers(void **state UNUSED)
{
    check_key(API_KEY, "Abc",
              LIST("X-API-Key: Abc", "x-api-key:\t Abc ", "X-API-Key: Abc\r\nX-API-Key:Abc"));
    check_key(API_KEY, "a+b%41;\"c\"&#0123456789", LIST("X-API-Key: a+b%41;\"c\"&#0123456789"));
    check_key(API_KEY, NULL,
              LIST("X-API-Keys: a", "X-API-Key: ", "X-API-Key: a\r\nX-API-Key: b\r\nX-API-Key: b",
                   "Cookie: X-API-Key=a", "/?X-API-Key=a"));
    check_key(AUTHORIZATION, "Bearer Abc",
              LIST("Authorization: bEARER \t Abc", "Authorization: Abc"));
    check_key(AUTHORIZATION, "Basic Abc", LIST("Authorization: BASIC   Abc"));
    check_key(SHORT, "a", LIST("k:a", "K: a"));
    check_key(LONG, "a", LIST(LONG_NAME ": a"));
    check_key(LONG, NULL, LIST(LONG_NAME "x: a"));
    check_key(TENANT, "a-long-label.example.org",
              LIST("Host: A-long-label.Example.org.:80",
                   "GET http://a-long-label.example.org/ HTTP/1.1\r\nHost: b"));
    check_key(SITE, "https://a", LIST("Origin: https://a"));
}

static void test_keys_in_cookies_and_queries(void **state UNUSED)
{
    check_key(SESSION, "a+b=",
              LIST("Cookie: session=a+b=", "Cookie: x=1;y; session = \"a+b=\" ;z=",
                   "Cookie: x=session=1\r\nCookie: session=%61%2Bb%3d"));
    /* Among cookies that are passed over by their first byte. */
    check_key(SESSION, "a",
              LIST("Cookie: x=1; theme=dark; session=a", "Cookie: x=1; theme=dark; SESSION=a",
                   "Cookie: x=1; theme=dark; %73ession=a", "Cookie: x=1; theme=dark;  session=a",
                   "Cookie: x=1; theme=dark;session=a", "Cookie: x=1; size=large; ; session=a",
                   "Cookie: x=1; flag; session=a", "Cookie: x=1; theme=dark\r\nCookie: session=a"));
    check_key(SESSION, NULL,
              LIST("Cookie: x=1; theme=session=a", "Cookie: x=1; theme=dark\r\nX: y; session=a",
                   "Cookie: xsession=a", "Cookie: session", "Cookie: session=a; session=b",
                   "Cookie: x=1&session=a", "/?session=a"));
    check_key(TOKEN, "a b",
              LIST("/?token=a+b", "/a?x&%74oken=%61%20b&y=", "/?token=a+b#c",
                   "GET http://a?token=a+b HTTP/1.1"));
    check_key(TOKEN, "%4g%", LIST("/?token=%4g%", "/?token=%254g%25"));
    check_key(
        TOKEN, NULL,
        LIST("/token=a", "/#?token=a", "/?x=1#&token=a", "/?x=1;token=a", "/?token=&token=a"));
}

static void test_digests_are_siphash(void **state UNUSED)
{
    /* CPython's hash() of these bytes under PYTHONHASHSEED=0, which is SipHash-1-3 with no key. */
    const struct http_digest_key zero = {{0, 0}};

    assert_int_equal(pattern_key_digest(&zero, "abc"), 0xc03bc3a0042630f2);
    assert_int_equal(pattern_key_digest(&zero, "01234567"), 0xda3dcedf84ea6cc6);
    assert_int_equal(pattern_key_digest(&zero, "0123456789abcdefXYZ"), 0x283e7687cd67183b);
    assert_int_not_equal(pattern_key_digest(&zero, "abc"), pattern_key_digest(&digest_key, "abc"));
    assert_int_not_equal(pattern_key_digest(&zero, "Basic a"),
                         pattern_key_digest(&zero, "Basic A"));
}

static void test_a_key_is_not_kept(void **state UNUSED)
{
    for (const char *const *head = LIST("K: secret", "Cookie: session=secret", "/?token=secret");
         *head; head++)
        assert_null(memmem(&read_head(*head)->reader, sizeof(struct http_reader), "secret", 6));
}

static void test_flags(void **state UNUSED)
{
    static const struct {
        const char *head;
        unsigned flags;
    } rows[] = {
        {"HEAD / HTTP/1.1", HTTP_IS_HEAD},
        {"CONNECT a:443 HTTP/1.1", HTTP_IS_CONNECT},
        {"CONNECT / HTTP/1.1", 0},
        {"GET / HTTP/1.0", HTTP_IS_1_0 | HTTP_WILL_CLOSE},
        {"GET / HTTP/1.0\r\nConnection: Keep-Alive", HTTP_IS_1_0},
        {"Connection: TE,  Close", HTTP_WILL_CLOSE},
        {"Upgrade: websocket", HTTP_IS_UPGRADE},
        {"Upgrade: a, h2c", HTTP_IS_UPGRADE | HTTP_IS_H2C_UPGRADE},
        {"Upgrade-Insecure-Requests: 1", 0},
        {"Content-Length: 0", 0},
        {"Content-Length: 1", HTTP_HAS_BODY},
        {"Transfer-Encoding: chunked", HTTP_HAS_BODY | HTTP_IS_CHUNKED},
        {"Accept: text/html,*/*;q=0.8", HTTP_PREFERS_HTML},
        {"Accept: application/json, text/html", 0},
        {"OPTIONS / HTTP/1.1\r\nAccept: a,b\r\nAccess-Control-Request-Method: PUT",
         HTTP_IS_PREFLIGHT},
        {"OPTIONS / HTTP/1.1\r\nA: b; c", 0},
        {"Access-Control-Request-Method: PUT", 0},
    };

    for (size_t i = 0; i < LENGTH_OF(rows); i++)
        if (read_head(rows[i].head)->entries[0].request.flags != rows[i].flags)
            fail_msg("wrong flags for: %s", rows[i].head);
    assert_int_equal(request_of("/")->origin, 0);
    assert_int_equal(request_of("Origin: https://a")->origin,
                     pattern_origin_hash(&digest_key, "https://a"));
}

/* Each expected item is an IPv6 address, or "-" for what is no address. */
static void check_clients(const char *headers, const char *const *expected)
{
    const struct entry *entry = read_head(headers)->entries;

    for (; *expected; expected++, entry++) {
        struct in6_addr raw = address_to_in6(&entry->forwarded);
        char text[INET6_ADDRSTRLEN] = "-";

        assert_int_equal(entry->event, HTTP_FORWARDED);
        if (entry->detail)
            inet_ntop(AF_INET6, &raw, text, sizeof(text));
        assert_string_equal(text, *expected);
    }
    assert_int_equal(entry->event, HTTP_REQUEST);
}

static void test_forwarded_clients(void **state UNUSED)
{
    check_clients("X-Forwarded-For: 192.0.2.1", LIST(NULL));
    start.reader.trusts_peer = true;
    check_clients("X-Forwarded-For: 192.0.2.1,, 10.0.0.255:80\r\nK: a\r\nx-forwarded-for:unknown",
                  LIST("::ffff:192.0.2.1", "::ffff:10.0.0.255", "-"));
    check_clients("X-Forwarded-For: 2001:DB8::1, [::1]:80, 1:2:3:4:5:6:7:8, 1::, fe80::1%eth0, "
                  "::ffff:192.0.2.1, 1::3:4:5:6:7:8",
                  LIST("2001:db8::1", "::1", "1:2:3:4:5:6:7:8", "1::", "fe80::1",
                       "::ffff:192.0.2.1", "1:0:3:4:5:6:7:8"));
    for (const char *const *bad = LIST("1.2.3", "1.2.3.4.5", "1.2.3.256", "1..3.4", "1.2.3.a", "1",
                                       ":1::", "1::2:", "1::2::3", ":::", "12345::",
                                       "1:2:3:4:5:6:7", "1:2:3:4:5:6:7:8:9", "[]", "100::1");
         *bad; bad++) {
        AUTO_FREE char *header = text_format("X-Forwarded-For: %s", *bad);

        check_clients(header, LIST("-"));
    }
    assert_int_equal(interest_set_client_header(&interest, "Forwarded"), 0);
    check_clients("Forwarded: by=10.0.0.1;For=192.0.2.1;proto=http, for=\"[::1]:80\", for=_a",
                  LIST("::ffff:192.0.2.1", "::1", "-"));
}

static void check_refused(struct kind kind, const char *const *texts)
{
    struct http_pattern pattern;

    for (; *texts; texts++)
        if (kind.compile(*texts, &pattern) != -EINVAL)
            fail_msg("'%s' was accepted", *texts);
}

static void test_bad_text_is_refused(void **state UNUSED)
{
    AUTO_FCLOSE FILE *messages = tmpfile();

    report_to(messages);
    check_refused(method, LIST("", "GET POST", "A-VERY-LONG-METHOD"));
    check_refused(host, LIST("", "*", "*.", "a.*.org", "a:80", "http://a", ".a", "a..b", LONG_NAME,
                             "*.a.b.c.d.e", "caf\xc3\xa9.org"));
    check_refused(path, LIST("", "login", "/api/*", "/a?b", "/a b", "/a;b", "/a%2F..",
                             "/1/2/3/4/5/6/7/8/9", ("/" LONG_NAME "x/a")));
    assert_int_equal(interest_add_source(&interest, HTTP_IN_HEADER, "x-api-KEY"), API_KEY);
    assert_int_equal(interest_add_source(&interest, HTTP_IN_COOKIE, "X-API-Key"), -EINVAL);
    interest_init(&interest, &digest_key);
    for (const char *const *name = LIST("", "a b", "a:", "Content-Length", (LONG_NAME "x")); *name;
         name++) {
        assert_int_equal(interest_add_source(&interest, HTTP_IN_HEADER, *name), -EINVAL);
        assert_int_equal(interest_set_client_header(&interest, *name), -EINVAL);
    }
    report_to(NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_methods, set_up),
        cmocka_unit_test_setup(test_paths, set_up),
        cmocka_unit_test_setup(test_a_path_that_some_server_would_route_elsewhere_matches, set_up),
        cmocka_unit_test_setup(test_hosts, set_up),
        cmocka_unit_test_setup(test_keys_in_headers, set_up),
        cmocka_unit_test_setup(test_keys_in_cookies_and_queries, set_up),
        cmocka_unit_test(test_digests_are_siphash),
        cmocka_unit_test_setup(test_a_key_is_not_kept, set_up),
        cmocka_unit_test_setup(test_flags, set_up),
        cmocka_unit_test_setup(test_forwarded_clients, set_up),
        cmocka_unit_test_setup(test_bad_text_is_refused, set_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Where requests begin and end, however the stream is cut. */
#include "../reader/checks.h"
#include "rules/patterns.h"
#include "rules/report.h"

#define GET "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
#define POST "POST / HTTP/1.1\r\nHost: a\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"
#define PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
#define HEADERS(stream) "\0\0\2\1\4\0\0\0" stream "hh"
#define TLS_HELLO "\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03"
#define PROXY_1 "PROXY TCP4 192.0.2.1 192.0.2.2 1024 80\r\n"
#define PROXY_2 "\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0cGET / \r\n\r\n\r\n"

static struct http_interest interest;
static const struct transcript start = {.interest = &interest};

static void test_heads(void **state UNUSED)
{
    CHECK_STORIES(&start, {TEXT(GET), "request"}, {TEXT(GET GET GET), "request request request"},
                  {TEXT("\r\n\n\r" GET "\r\n" GET), "request request"},
                  {TEXT("GET / HTTP/1.1\nA: b\nC\n\n"), "request"},
                  {TEXT("GET  /  HTTP/1.1  \r\n\r\n"), "request"},
                  {TEXT("GET /a b HTTP/1.1\r\nA: b\r\n\r\n"), "request"},
                  {TEXT("GET /\r\n"), "request"}, {TEXT("GET / HTTP/1.1\r\nA: b\r\n\r"), "..."},
                  {TEXT(POST "A: \t\1\xff\r\n\r\n"), "request"});
}

static void test_bodies_are_measured_and_not_read(void **state UNUSED)
{
    CHECK_STORIES(
        &start, {TEXT(POST "Content-Length: 27\r\n\r\n" GET GET), "request+27 request"},
        {TEXT(POST "cONTENT-lENGTH:\t 003 \r\n\r\nab"), "request+3..."},
        {TEXT(POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\na"), "request+1"},
        {TEXT(POST "Content-Length: 99999999999999\r\n\r\n"), "request+99999999999999..."},
        {TEXT(POST "Content-Lengths: 5\r\nX-Content-Length: 5\r\n\r\n"), "request"},
        {TEXT(CHUNKED "1b\r\n" GET "\r\n0\r\n\r\n" GET), "request skip+27 request"},
        {TEXT(CHUNKED "01;a=b\r\nx\r\n1 \r\ny\r\n0\r\nA: b\r\n\r\n"), "request skip+1 skip+1"},
        {TEXT(CHUNKED "1\nx\n0\n\n"), "request skip+1"}, {TEXT(CHUNKED "0\r\n"), "request..."},
        {TEXT(POST "Transfer-Encoding: gzip, Chunked\r\n\r\n0\r\n\r\n"), "request"});
}

static void test_ambiguous_heads(void **state UNUSED)
{
    static const char *const headers[] = {
        "Content-Length: 1\r\nContent-Length: 2",
        "Content-Length: 1, 1",
        "Content-Length: +1",
        "Content-Length: 0x1",
        "Content-Length: 18446744073709551617",
        "Content-Length : 1",
        "Content-Length\r\n: 1",
        "Content-Length: 0\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding:\r\nContent-Length: 1",
        "Transfer-Encoding: identity",
        "Transfer-Encoding: chunked, gzip",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: \vchunked",
        "Transfer-Encoding\t: chunked",
        "A: b\r\n Content-Length: 1",
        "A: b\rContent-Length: 1",
        "A: b\r\n\rContent-Length: 1",
    };

    for (size_t i = 0; i < LENGTH_OF(headers); i++) {
        AUTO_FREE char *head = text_format(POST "%s\r\n\r\n", headers[i]);

        CHECK_STORIES(&start, {{head, strlen(head)}, "invalid"});
    }
    CHECK_STORIES(&start,
                  {TEXT("POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n"), "invalid"},
                  {TEXT(GET TLS_HELLO), "request invalid"});
}

static void test_ambiguous_chunks(void **state UNUSED)
{
    CHECK_STORIES(
        &start, {TEXT(CHUNKED "\r\n"), "request invalid"},
        {TEXT(CHUNKED "0x1\r\n"), "request invalid"}, {TEXT(CHUNKED " 1\r\n"), "request invalid"},
        {TEXT(CHUNKED "1;a\nx"), "request invalid"}, {TEXT(CHUNKED "1\rx"), "request invalid"},
        {TEXT(CHUNKED "10000000000000001\r\n"), "request invalid"},
        {TEXT(CHUNKED "1\r\nxy"), "request skip+1 invalid"});
}

static void test_other_protocols_are_foreign(void **state UNUSED)
{
    CHECK_STORIES(&start, {TEXT(TLS_HELLO), "foreign"},
                  {TEXT("\x16\x03\x01\x01\x08\x01\x00\x01\x04\x03\x03x /\x01"), "foreign"},
                  {TEXT("SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n"), "foreign"},
                  {TEXT("*1\r\n$4\r\nPING\r\n"), "foreign"}, {TEXT("QUIT\r\n"), "foreign"});
}

static void test_nothing_that_a_server_might_serve_is_foreign(void **state UNUSED)
{
    CHECK_STORIES(&start, {TEXT(" \t" GET), "request"}, {TEXT("\x16\x03\x01" GET), "request"},
                  {TEXT("\xa0" GET), "request"}, {TEXT("get\t/\thttp/1.1\n\n"), "request"},
                  {TEXT("_ x HTTP/1.10\r\n\r\n"), "request"},
                  {TEXT("SOURCE / ICE/1.0\r\nA: b\r\n\r\n"), "request"},
                  {TEXT("GET\v/ HTTP/1.1\r\n\r\n"), "invalid"},
                  {TEXT("X /\1 HTTP/1.1\r\n\r\n"), "invalid"},
                  {TEXT("X http://a/\1 HTTP/1.1\r\n\r\n"), "invalid"},
                  {TEXT("PROXY T://a/ HTTP/1.1\r\n\r\n"), "invalid"},
                  {TEXT("PROXY TCP4 HTTP/1.1\r\nA: b\r\n"), "invalid"});
}

static void test_proxy_preambles_are_passed_over(void **state UNUSED)
{
    CHECK_STORIES(
        &start, {TEXT(PROXY_1 GET), "request"}, {TEXT("PROXY UNKNOWN\r\n" GET), "request"},
        {TEXT(PROXY_2 GET), "skip+12 request"}, {TEXT(PROXY_1 TLS_HELLO), "foreign"},
        {TEXT(PROXY_2 TLS_HELLO), "skip+12 foreign"}, {TEXT(GET PROXY_1), "request invalid"});
}

static void test_http2_streams(void **state UNUSED)
{
    CHECK_STORIES(&start,
                  {TEXT(PREFACE "\0\0\0\4\0\0\0\0\0" HEADERS("\1") HEADERS("\3") HEADERS("\1")),
                   "stream+2 stream+2 skip+2..."},
                  {TEXT(PREFACE "\0\0\x0b\0\0\0\0\0\1" HEADERS("\3")), "skip+11..."},
                  {TEXT(PREFACE "\0\0\0\1\4\x80\0\0\1" HEADERS("\3")), "stream stream+2..."},
                  {TEXT(POST "Upgrade: h2c\r\n\r\n" PREFACE HEADERS("\3")), "request stream+2..."},
                  {TEXT("PRI * HTTP/2.0\r\n\r\n" GET), "invalid"});
    assert_true(http_is_http2(&read_every_way(&start, (struct text)TEXT(PREFACE))->reader));
}

static const char *events_of_padded(size_t size)
{
    AUTO_FREE char *head =
        text_format(GET POST "A: %*s\r\n\r\n", (int)(size - strlen(POST) - 7), "");
    struct transcript transcript = start;

    transcript_feed_cut(&transcript, head, strlen(head), 100, 1448);
    return events_in_words(&transcript);
}

static void test_the_longest_head(void **state UNUSED)
{
    assert_string_equal(events_of_padded(HTTP_HEAD_MAX), "request request");
    assert_string_equal(events_of_padded(HTTP_HEAD_MAX + 1), "request invalid");
    assert_string_equal(events_of_padded(2 * HTTP_HEAD_MAX), "request invalid");
}

static void test_a_reader_knows_where_it_is(void **state UNUSED)
{
    assert_false(http_in_head(&start.reader));
    assert_true(http_in_head(&read_every_way(&start, (struct text)TEXT("G"))->reader));
    assert_true(http_in_head(&read_every_way(&start, (struct text)TEXT(POST))->reader));
    assert_false(http_in_head(&read_every_way(&start, (struct text)TEXT(CHUNKED))->reader));
    assert_int_equal(read_every_way(&start, (struct text)TEXT(GET GET))->entries[0].offset,
                     strlen(GET));
}

static bool looks_like_request(const char *text)
{
    static struct http_window window;

    memcpy(window.bytes, GET, sizeof(GET));
    window.size = strlen(text);
    memcpy(window.bytes, text, window.size);

    bool result = http_looks_like_request(&window);

    assert_int_equal(window.at, 0);
    return result;
}

static void test_finding_a_boundary(void **state UNUSED)
{
    assert_true(looks_like_request(GET));
    assert_true(looks_like_request("OPTIONS http://example.org/a/long/path HTTP/1.0\r\n"));
    assert_false(looks_like_request(""));
    assert_false(looks_like_request("GET / HTTP/1.1\r"));
    assert_false(looks_like_request("GET / HTTP/"));
    assert_false(looks_like_request("GET / HTTP/2.0\r\n"));
    assert_false(looks_like_request("GETs / HTTP/1.1\r\n"));
    assert_false(looks_like_request("GET it HTTP/1.1\r\n"));
    assert_false(looks_like_request("Host: a\r\n\r\n" GET));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_heads),
        cmocka_unit_test(test_bodies_are_measured_and_not_read),
        cmocka_unit_test(test_ambiguous_heads),
        cmocka_unit_test(test_ambiguous_chunks),
        cmocka_unit_test(test_other_protocols_are_foreign),
        cmocka_unit_test(test_nothing_that_a_server_might_serve_is_foreign),
        cmocka_unit_test(test_proxy_preambles_are_passed_over),
        cmocka_unit_test(test_http2_streams),
        cmocka_unit_test(test_the_longest_head),
        cmocka_unit_test(test_a_reader_knows_where_it_is),
        cmocka_unit_test(test_finding_a_boundary),
    };

    interest_init(&interest, &(struct http_digest_key){{1, 2}});
    return cmocka_run_group_tests(tests, NULL, NULL);
}

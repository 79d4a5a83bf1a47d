/* Where responses end, however the stream is cut. */
#include "../reader/checks.h"

#define OK "HTTP/1.1 200 OK\r\nServer: nginx\r\nContent-Type: text/html\r\n"
#define EMPTY OK "Content-Length: 0\r\n\r\n"
#define CHUNKED OK "Transfer-Encoding: chunked\r\n\r\n"

static const struct transcript start;

static void test_bodies(void **state UNUSED)
{
    CHECK_STORIES(
        &start, {TEXT(EMPTY EMPTY), "response200 response200"}, {TEXT(OK), "..."},
        {TEXT(OK "content-length:2\r\nA: b\r\n\r\nhi" EMPTY), "response200+2 response200"},
        {TEXT(OK "Content-Length: 2\r\n\r\nh"), "response200+2..."},
        {TEXT("HTTP/1.0 404\nContent-Length: 1\n\nx"), "response404+1"},
        {TEXT(CHUNKED "2\r\nhi\r\n0\r\nA: b\r\n\r\n"), "response200 skip+2 end"},
        {TEXT(CHUNKED "2\r\nhi\r\n"), "response200 skip+2..."});
}

static void test_responses_without_a_body(void **state UNUSED)
{
    const struct transcript head = {.response.answers_head = true};

    CHECK_STORIES(&start, {TEXT("HTTP/1.1 204 No Content\r\n\r\n"), "response204"},
                  {TEXT("HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n"), "response304"},
                  {TEXT("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 \r\nLink: a\r\n\r\n" EMPTY),
                   "response200"});
    CHECK_STORIES(&head, {TEXT(OK "Content-Length: 9\r\n\r\n"), "response200"},
                  {TEXT(CHUNKED), "response200"}, {TEXT(OK "\r\n"), "response200"});
}

static void test_tunnels(void **state UNUSED)
{
    const struct transcript connect = {.response.answers_connect = true};

    CHECK_STORIES(&start, {TEXT("HTTP/1.1 101 Switching Protocols\r\n\r\n" EMPTY), "tunnel101"});
    CHECK_STORIES(&connect, {TEXT(OK "\r\n"), "tunnel200"}, {TEXT(EMPTY), "tunnel200"},
                  {TEXT(OK "Content-Length: 2\r\n\r\nhi"), "response200+2"},
                  {TEXT("HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n"), "response407"});
}

static void test_what_cannot_be_followed_is_lost(void **state UNUSED)
{
    CHECK_STORIES(&start, {TEXT(OK "\r\n" EMPTY), "lost"}, {TEXT("<html><head></head>"), "lost"},
                  {TEXT("HTTP/1.1 2x0 OK\r\n"), "lost"},
                  {TEXT(OK "Transfer-Encoding: gzip\r\n\r\n"), "lost"},
                  {TEXT(OK "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"), "lost"},
                  {TEXT(OK "Content-Length: 1\r\nContent-Length: 2\r\n\r\n"), "lost"},
                  {TEXT(OK "Content-Length : 1\r\n\r\n"), "lost"}, {TEXT(OK "A: b\rc"), "lost"},
                  {TEXT(EMPTY "more than it said"), "response200 lost"},
                  {TEXT(CHUNKED "1\r\nhi"), "response200 skip+1 lost"});
}

static void test_the_end_is_known_before_the_body_has_passed(void **state UNUSED)
{
    struct text counted = TEXT(OK "Content-Length: 9\r\n\r\n");
    struct text chunked = TEXT(CHUNKED "9\r\n");

    assert_true(http_response_ends_after_skip(&read_every_way(&start, counted)->response));
    assert_false(http_response_ends_after_skip(&read_every_way(&start, chunked)->response));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_bodies),
        cmocka_unit_test(test_responses_without_a_body),
        cmocka_unit_test(test_tunnels),
        cmocka_unit_test(test_what_cannot_be_followed_is_lost),
        cmocka_unit_test(test_the_end_is_known_before_the_body_has_passed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

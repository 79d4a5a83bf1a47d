/* However a stream is cut, each reader gives the same events, and stays inside its window. */
#include "../reader/transcript.h"
#include "rules/patterns.h"

/* libFuzzer learns little from comparisons of words, so an input can name these by one byte. */
static const char *const phrases[] = {
    "GET / HTTP/1.1\r\n",
    "POST /",
    "CONNECT ",
    "OPTIONS * HTTP/1.0\r\n",
    "GET http://",
    " HTTP/1.1\r\n",
    "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "PROXY TCP4 ",
    "QUIT\n",
    "HTTP/1.1 200 OK\r\n",
    "HTTP/1.1 10",
    "\r\n",
    "\r\n\r\n",
    "Content-Length: ",
    "Transfer-Encoding: ",
    "chunked",
    "Connection: close",
    "Upgrade: h2c",
    "Accept: text/html",
    "Host: ",
    "Cookie: ",
    "Origin: ",
    "Access-Control-Request-Method:",
    "X-Forwarded-For: ",
    "Forwarded: for=",
    "Authorization: Bearer ",
    "key=",
    "/..",
    "%2f",
    "192.0.2.1",
    "1:2:3:4:",
    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
};

#define FIRST_PHRASE 0xc0
#define STREAM_MAX 8192

enum option {
    OPTION_PATTERNS = 1 << 0,
    OPTION_KEYS = 1 << 1,
    OPTION_RFC7239 = 1 << 2,
    OPTION_TRUSTED = 1 << 3,
    OPTION_RESPONSES = 1 << 4,
    OPTION_HEAD = 1 << 5,
    OPTION_CONNECT = 1 << 6,
};

static void choose_interest(struct http_interest *interest, unsigned options)
{
    interest_init(interest, &(struct http_digest_key){{1, 2}});
    interest_set_client_header(interest,
                               options & OPTION_RFC7239 ? "Forwarded" : "X-Forwarded-For");
    if (options & OPTION_PATTERNS)
        interest_want(interest, HTTP_WANT_HOST | HTTP_WANT_PATH | HTTP_WANT_ORIGIN);
    if (options & OPTION_KEYS) {
        interest_add_source(interest, HTTP_IN_HEADER, "Authorization");
        interest_add_source(interest, HTTP_IN_HEADER, "Host");
        interest_add_source(interest, HTTP_IN_COOKIE, "key");
        interest_add_source(interest, HTTP_IN_QUERY, "key");
    }
}

static size_t expand(const u8 *data, size_t size, u8 *stream)
{
    size_t length = 0;

    for (size_t i = 0; i < size; i++) {
        size_t index = (u8)(data[i] - FIRST_PHRASE);
        bool is_phrase = index < LENGTH_OF(phrases);
        size_t count = smaller(is_phrase ? strlen(phrases[index]) : 1, STREAM_MAX - length);

        memcpy(stream + length, is_phrase ? (const void *)phrases[index] : &data[i], count);
        length += count;
    }
    return length;
}

/* The input is a byte of options, two that say where to cut, and the stream. */
int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
    static struct http_interest interest;
    static struct http_window window;
    static u8 stream[STREAM_MAX];

    if (size < 3)
        return 0;

    size_t length = expand(data + 3, size - 3, stream);
    struct transcript whole = {
        .interest = data[0] & OPTION_RESPONSES ? NULL : &interest,
        .reader.trusts_peer = data[0] & OPTION_TRUSTED,
        .response.answers_head = data[0] & OPTION_HEAD,
        .response.answers_connect = data[0] & OPTION_CONNECT,
    };
    struct transcript cut = whole;

    choose_interest(&interest, data[0]);
    transcript_feed(&whole, stream, length);
    transcript_feed_cut(&cut, stream, length, data[1], data[2] % 32 + 1);
    if (!transcripts_agree(&whole, &cut))
        abort();

    window.at = 0;
    window.size = smaller(length, HTTP_WINDOW_SIZE);
    memcpy(window.bytes, stream, window.size);
    if (http_looks_like_request(&window) && whole.count && whole.entries[0].event == HTTP_FOREIGN)
        abort();
    return 0;
}

/*
 * A piece of a stream, and the ways to move through it.
 *
 * A reader takes steps. Each one runs over plain bytes, a word at a time, up to a stop that its
 * state cares about, and then deals with that one byte. A zero is put after the window's last
 * byte, and every kind of run stops at a zero, so runs need no test for the end.
 */
#pragma once

#include "http/words.h"

#ifdef __bpf__
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>
#endif

#define HTTP_WINDOW_SIZE 2048
/* Positions are masked for the verifier, and must reach the zero after a full window. */
#define HTTP_WINDOW_SPAN (2 * HTTP_WINDOW_SIZE)

/* Caps on one step, which keep the verifier's work small. The next step carries on. */
#define HTTP_RUN_WORDS 16
#define HTTP_TOKEN_WORDS 4
#define HTTP_LIST_STRIDES 48

#define HTTP_STRIDE 32 /* bytes that are scanned with one check of bounds */

/* A round is at least one step, and no byte takes more than a few. */
#define HTTP_MAX_ROUNDS (8 * HTTP_WINDOW_SIZE)

struct http_window {
    u32 size;
    u32 at;
    u8 bytes[HTTP_WINDOW_SPAN + HTTP_STRIDE]; /* reading overwrites bytes[size] */
} __attribute__((aligned(8)));

enum http_event {
    HTTP_MORE, /* the window is used up */
    HTTP_SKIP, /* pass over `skip` bytes, and lower it to match */

    HTTP_REQUEST,   /* a head ended at `at`; `skip` already holds its Content-Length */
    HTTP_FORWARDED, /* the next item of the client header, from the left */
    HTTP_STREAM,    /* an HTTP/2 stream began; `skip` already holds the rest of the frame */
    HTTP_FOREIGN,   /* the connection does not speak HTTP; final */
    HTTP_INVALID,   /* servers would disagree about where requests end; final */

    HTTP_RESPONSE,     /* a final head ended at `at`; `skip` already holds its Content-Length */
    HTTP_RESPONSE_END, /* a chunked body ended at `at` */
    HTTP_TUNNEL,       /* another protocol begins at `at`; final */
    HTTP_LOST,         /* only the end of the connection ends this response; final */

    HTTP_STEP, /* between a reader and its stages: nothing to tell yet */
};

/* What a stop may be besides a byte. */
#define STOP_NONE 0x100 /* the window or the step ran out first */

/* Marks the bytes of a word at which a run stops, a zero among them. */
typedef u64 http_stops(u64 word);

INLINE u64 stops_at_line_end(u64 word)
{
    return mark_below(word, '\r' + 1);
}

INLINE u64 stops_at_blank(u64 word)
{
    return mark_below(word, ' ' + 1);
}

INLINE u64 stops_in_name(u64 word)
{
    return stops_at_blank(word) | mark_equal(word, ':');
}

INLINE u64 stops_in_item(u64 word)
{
    return stops_at_blank(word) | mark_equal(word, ',');
}

/* Returns false if there is nothing to read. */
INLINE bool window_open(struct http_window *window)
{
    u64 size = opaque(window->size);

    if (size > HTTP_WINDOW_SIZE || window->at >= size)
        return false;
    window->bytes[size] = 0;
    return true;
}

INLINE u64 window_word(const struct http_window *window, u64 at)
{
    return word_load(window->bytes + within(at, HTTP_WINDOW_SPAN));
}

INLINE u32 window_peek(const struct http_window *window)
{
    return window->bytes[within(window->at, HTTP_WINDOW_SPAN)];
}

INLINE u32 window_take(struct http_window *window)
{
    u32 byte = window_peek(window);

    window->at++;
    return byte;
}

/* The usual space before a value would otherwise cost a step of its own. */
INLINE void window_pass_space(struct http_window *window)
{
    if ((u8)window_word(window, window->at) == ' ')
        window->at++;
}

/*
 * Takes the byte at which a run stopped. A tab reads as a space and CRLF as LF, so a CR that comes
 * back is a bare one. A CR that ends the window sets `after_cr`, for window_resume().
 */
INLINE u32 window_take_stop(struct http_window *window, bool *after_cr)
{
    u32 at = window->at;
    u64 word = window_word(window, at);

    if ((u16)word == WORD("\r\n")) {
        window->at = at + 2;
        return '\n';
    }
    if (at >= window->size)
        return STOP_NONE;
    window->at = at + 1;
    if ((u8)word == '\r' && at + 1 == window->size) {
        *after_cr = true;
        return STOP_NONE;
    }
    return (u8)word == '\t' ? ' ' : (u8)word;
}

/* Returns false if the last window ended in what turns out to be a bare CR. */
INLINE bool window_resume(const struct http_window *window, bool *after_cr)
{
    if (LIKELY(!*after_cr))
        return true;
    *after_cr = false;
    return window_peek(window) == '\n';
}

/* Returns whether it reached a stop. */
INLINE bool window_run(struct http_window *window, http_stops *stops, u32 max_words)
{
    u64 at = window->at;

    ROLLED
    for (u32 i = 0; i < max_words; i++, at += WORD_SIZE) {
        u64 marks = stops(window_word(window, at));

        if (marks) {
            window->at = at + first_mark(marks);
            return true;
        }
    }
    window->at = at;
    return false;
}

/* Passes over a run, and takes its stop. */
INLINE u32 window_skip(struct http_window *window, http_stops *stops, bool *after_cr)
{
    return window_run(window, stops, HTTP_RUN_WORDS) ? window_take_stop(window, after_cr)
                                                     : STOP_NONE;
}

/* Whether a header line or a cookie can be passed over, going by its first HTTP_OPENING bytes. */
typedef bool http_dull_test(const struct http_window *window, u64 at, const void *context);

#define HTTP_OPENING 9

INLINE bool window_has_dull_entry(const struct http_window *window, u64 at, http_dull_test *is_dull,
                                  const void *context)
{
    return at + HTTP_OPENING <= window->size && (u8)window_word(window, at) > ' ' &&
           is_dull(window, at, context);
}

/* At the start of a line: takes the empty one that ends a head, if it is there whole. */
INLINE bool window_take_empty_line(struct http_window *window)
{
    if ((u16)window_word(window, window->at) != WORD("\r\n"))
        return false;
    window->at += 2;
    return true;
}

/* Moves `at` to the first word of a stride that has a stop, and returns its marks; or past it. */
INLINE u64 window_scan(const struct http_window *window, u64 *at, http_stops *stops)
{
    /* On Linux 6.1 the paths through a loop merge only if `at` has one range on all. */
    *at = within(*at, HTTP_WINDOW_SPAN);

    const u8 *bytes = window->bytes + *at;

    UNROLLED
    for (u32 i = 0; i < HTTP_STRIDE; i += WORD_SIZE, *at += WORD_SIZE) {
        u64 marks = stops(word_load(bytes + i));

        if (marks)
            return marks;
    }
    return 0;
}

/*
 * In a list whose entries are parted by the two bytes of `separator`: passes over the rest of one
 * and the dull ones after it, and takes the stop. This is where most of a head's bytes go.
 */
INLINE u32 window_skip_entries(struct http_window *window, http_stops *stops, u16 separator,
                               http_dull_test *is_dull, const void *context, bool *after_cr)
{
    u64 at = window->at;

    ROLLED
    for (u32 i = 0; i < HTTP_LIST_STRIDES; i++) {
        u64 marks = window_scan(window, &at, stops);

        if (!marks)
            continue;
        at += first_mark(marks);
        if ((u16)window_word(window, at) != separator ||
            !window_has_dull_entry(window, at + 2, is_dull, context)) {
            window->at = at;
            return window_take_stop(window, after_cr);
        }
        at += 2;
    }
    window->at = at;
    return STOP_NONE;
}

INLINE u32 window_skip_lines(struct http_window *window, http_dull_test *is_dull,
                             const void *context, bool *after_cr)
{
    return window_skip_entries(window, stops_at_line_end, WORD("\r\n"), is_dull, context, after_cr);
}

/* Returns true, and gives the result, unless another step should follow one that returned `event`.
 */
INLINE bool window_pauses(const struct http_window *window, int event, u64 *result)
{
    if (event == HTTP_STEP && window->at < window->size)
        return false;
    *result = event == HTTP_STEP ? HTTP_MORE : event;
    return true;
}

/* Calls `round` until it returns 1. */
INLINE void http_take_rounds(long (*round)(u32 index, void *context), void *context)
{
#ifdef __bpf__
    bpf_loop(HTTP_MAX_ROUNDS, round, context, 0);
#else
    for (u32 i = 0; i < HTTP_MAX_ROUNDS && !round(i, context); i++)
        continue;
#endif
}

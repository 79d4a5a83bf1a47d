/*
 * Finds the requests in what a client sends. The stream may be cut into windows anywhere: the
 * events are the same. Bodies are never read, only measured.
 */
#pragma once

#include "http/headers.h"
#include "http/other_protocols.h"

#define HTTP_TARGET_WORDS (HTTP_WINDOW_SIZE / WORD_SIZE)

INLINE bool http_at_boundary(const struct http_reader *reader)
{
    return reader->state == READ_START && !reader->skip;
}

INLINE bool http_in_head(const struct http_reader *reader)
{
    return reader->state >= READ_METHOD && reader->state <= READ_CLIENT;
}

/* After an accepted `Upgrade: h2c` the client sends the preface too, so just keep reading. */
INLINE bool http_is_http2(const struct http_reader *reader)
{
    return reader->state == READ_PREFACE || reader->state == READ_FRAME;
}

INLINE int reader_take_chunked(struct http_reader *reader, struct http_window *window)
{
    int event = http_read_chunked(&reader->framing, window_take(window));

    if (event == HTTP_INVALID)
        return reader_fail(reader);
    if (event == HTTP_SKIP)
        reader->skip = framing_take_skip(&reader->framing);
    if (event != HTTP_RESPONSE_END)
        return event;
    reader->state = READ_START;
    return HTTP_STEP;
}

/* At least one byte is left in the window. */
INLINE int reader_step(struct http_reader *reader, struct http_window *window,
                       const struct http_interest *interest)
{
    switch (reader->state) {
    case READ_START:
    case READ_METHOD:
        return http_read_method(reader, window, interest);
    case READ_TARGET:
    case READ_SCHEME:
        return http_read_target(reader, window, interest);
    case READ_PATH:
        return http_read_path(reader, window, interest);
    case READ_DULL_TARGET:
    case READ_VERSION:
        return http_read_version(reader, window);
    case READ_NAME:
        return http_read_name(reader, window, interest);
    case READ_DULL_LINES:
        return http_read_dull_lines(reader, window, interest);
    case READ_ITEM:
        return http_read_item(reader, window);
    case READ_HOST:
        return http_read_host(reader, window, interest);
    case READ_PAIR_NAME:
        return http_read_pair_name(reader, window, interest);
    case READ_DULL_VALUE:
        return http_read_dull_value(reader, window);
    case READ_KEY:
        return http_read_key(reader, window);
    case READ_ESCAPE:
        return http_read_escape(reader, window);
    case READ_CLIENT_PARAMETER:
        return http_read_client_parameter(reader, window);
    case READ_CLIENT:
        return http_read_client(reader, window, interest);
    case READ_CHUNKED:
        return reader_take_chunked(reader, window);
    case READ_PREFACE:
    case READ_FRAME:
        return http_read_http2(reader, window);
    default:
        return http_read_preamble(reader, window);
    }
}

struct http_reading {
    struct http_reader *reader;
    struct http_window *window;
    const struct http_interest *interest;
    u64 event;
};

static inline long reader_loop(u32 index __attribute__((unused)), void *context)
{
    struct http_reading *reading = context;
    int event = reader_step(reading->reader, reading->window, reading->interest);

    return window_ends_steps(reading->window, event, &reading->event);
}

/* Reads from `window->at` up to the next event, and returns an enum http_event. */
STAGE int http_read(struct http_reader *reader, struct http_window *window,
                    const struct http_interest *interest)
{
    if (!reader || !window || !interest)
        return HTTP_INVALID;
    if (reader->state >= READ_FOREIGN)
        return reader->state == READ_FOREIGN ? HTTP_FOREIGN : HTTP_INVALID;
    if (reader->skip)
        return HTTP_SKIP;
    if (!window_open(window))
        return HTTP_MORE;
    if (reader->state != READ_CHUNKED && !window_resume(window, &reader->framing.after_cr))
        return reader_fail(reader);

    struct http_reading reading = {reader, window, interest, HTTP_INVALID};

    if (http_in_head(reader))
        reader->head_size -= window->at;
    http_take_steps(reader_loop, &reading);
    if (reading.event == HTTP_REQUEST || http_in_head(reader)) {
        reader->head_size += window->at;
        if (reader->head_size > HTTP_HEAD_MAX) {
            /* With no end in sight, there is no telling that it is not a request. */
            reader->spoke_http = true;
            return reader_fail(reader);
        }
    }
    return (int)reading.event;
}

/*
 * Whether a whole, ordinary request line begins at `window->at`. It is strict, since its use is
 * to find a boundary in the middle of a stream.
 */
STAGE int http_looks_like_request(struct http_window *window)
{
    if (!window || !window_open(window))
        return false;

    u32 start = window->at;
    u64 word = window_word(window, start);
    u64 marks = stops_at_blank(word);
    u64 size = first_mark(marks);
    u64 capitals = case_bits_between(word, 'A', 'Z');

    if (!begins_common_method(word) || !marks || (u8)(word >> 8 * size) != ' ' ||
        word_head(capitals, size) != word_head(CASE_BITS, size))
        return false;

    window->at = start + size + 1;
    word = window_word(window, window->at);

    bool has_target = ((u8)word == '/' || (u32)word == WORD("http")) &&
                      window_run(window, stops_at_blank, HTTP_TARGET_WORDS);
    u64 end = window->at;

    window->at = start;
    if (!has_target || window_word(window, end) != WORD(" HTTP/1."))
        return false;
    word = word_head(window_word(window, end + WORD_SIZE), 3);
    return word == WORD("1\r\n") || word == WORD("0\r\n");
}

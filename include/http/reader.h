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
    int event = chunk_take(&reader->framing, window_take(window));

    if (event == HTTP_INVALID)
        return reader_fail(reader);
    if (event == HTTP_SKIP)
        reader->skip = framing_take_skip(&reader->framing);
    if (event != HTTP_RESPONSE_END)
        return event;
    reader->state = READ_START;
    return HTTP_STEP;
}

INLINE int read_rare_state(struct http_reader *reader, struct http_window *window,
                           const struct http_interest *interest)
{
    switch (reader->state) {
    case READ_TARGET:
    case READ_SCHEME:
        return http_read_target(reader, window, interest);
    case READ_ESCAPE:
        return http_read_escape(reader, window);
    case READ_CLIENT_PARAMETER:
        return http_read_client_parameter(reader, window);
    case READ_CHUNKED:
        return reader_take_chunked(reader, window);
    case READ_PREFACE:
    case READ_FRAME:
        return http_read_http2(reader, window);
    case READ_PROXY_FAMILY:
    case READ_PROXY_LINE:
    case READ_PROXY_HEADER:
        return http_read_preamble(reader, window);
    default:
        return HTTP_STEP;
    }
}

struct http_reading {
    struct http_reader *reader;
    struct http_window *window;
    const struct http_interest *interest;
    u64 event;
};

/*
 * One round of steps. Where the kernel guards against return speculation, a call costs as much as
 * a step. So the common steps are inlined, in the order in which they follow one another, and an
 * ordinary head takes only a few rounds.
 */
static inline long reader_round(u32 index __attribute__((unused)), void *context)
{
    struct http_reading *reading = context;
    struct http_reader *reader = reading->reader;
    struct http_window *window = reading->window;
    const struct http_interest *interest = reading->interest;
    u64 *event = &reading->event;

    return (reader->state <= READ_METHOD &&
            window_pauses(window, read_method(reader, window, interest), event)) ||
           (reader->state == READ_PATH &&
            window_pauses(window, read_path(reader, window, interest), event)) ||
           ((reader->state == READ_DULL_TARGET || reader->state == READ_VERSION) &&
            window_pauses(window, read_version(reader, window), event)) ||
           (reader_is_at_dull_lines(reader, window, interest) &&
            window_pauses(window, read_dull_lines(reader, window, interest), event)) ||
           (reader->state == READ_NAME &&
            window_pauses(window, read_name(reader, window, interest), event)) ||
           (reader->state == READ_HOST &&
            window_pauses(window, read_host(reader, window, interest), event)) ||
           (reader->state == READ_ITEM &&
            window_pauses(window, read_item(reader, window), event)) ||
           (reader->state == READ_CLIENT &&
            window_pauses(window, read_client(reader, window, interest), event)) ||
           (reader->state == READ_PAIR_NAME &&
            window_pauses(window, read_pair_name(reader, window, interest), event)) ||
           (reader->state == READ_KEY && window_pauses(window, read_key(reader, window), event)) ||
           (reader->state == READ_DULL_VALUE &&
            window_pauses(window, read_dull_value(reader, window, interest), event)) ||
           window_pauses(window, read_rare_state(reader, window, interest), event);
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
    http_take_rounds(reader_round, &reading);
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

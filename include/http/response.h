/*
 * Follows what a server sends, to know where each response ends. When in doubt it gives up, and
 * then nothing is ever written into the connection.
 */
#pragma once

#include "http/framing.h"

#define HTTP_STATUS_END 12 /* "HTTP/1.1 200" */

enum http_response_state {
    FOLLOW_START,
    FOLLOW_STATUS,
    FOLLOW_DULL_LINES,
    FOLLOW_NAME,
    FOLLOW_LENGTH,
    FOLLOW_CODINGS,
    FOLLOW_CHUNKED,
    FOLLOW_TUNNEL,
    FOLLOW_LOST,
};

/* All zero at the start of a connection. */
struct http_response_reader {
    u64 skip;
    /* Set by the caller, before the head ends. */
    bool answers_head;
    bool answers_connect;
    u16 status; /* with HTTP_RESPONSE and HTTP_TUNNEL */
    u8 state;
    u8 token_size;
    struct http_framing framing;
    u64 token[HTTP_LENGTH_DIGITS / WORD_SIZE + 1];
};

/* Whether no response is in progress once `skip` bytes have passed. */
INLINE bool http_response_ends_after_skip(const struct http_response_reader *reader)
{
    return reader->state == FOLLOW_START;
}

INLINE bool http_response_at_boundary(const struct http_response_reader *reader)
{
    return http_response_ends_after_skip(reader) && !reader->skip;
}

INLINE struct http_token response_token(struct http_response_reader *reader)
{
    return (struct http_token){reader->token, &reader->token_size, HTTP_LENGTH_DIGITS};
}

INLINE u32 response_gather(struct http_response_reader *reader, struct http_window *window,
                           http_stops *stops)
{
    return token_gather(response_token(reader), window, stops, &reader->framing.after_cr);
}

INLINE int response_enter(struct http_response_reader *reader, enum http_response_state state)
{
    token_clear(response_token(reader));
    reader->state = state;
    return HTTP_STEP;
}

INLINE int response_lose(struct http_response_reader *reader)
{
    reader->state = FOLLOW_LOST;
    return HTTP_LOST;
}

INLINE int response_end_head(struct http_response_reader *reader)
{
    struct http_framing *framing = &reader->framing;
    u32 status = reader->status;

    /* An application that answers any method with its page has not opened a tunnel. */
    if (status == 101 || (reader->answers_connect && status / 100 == 2 && !framing->length)) {
        reader->state = FOLLOW_TUNNEL;
        return HTTP_TUNNEL;
    }
    reader->state = FOLLOW_START;
    if (status < 200)
        return HTTP_STEP;
    if (reader->answers_head || status == 204 || status == 304)
        return HTTP_RESPONSE;
    if (framing_is_ambiguous(framing) || !(framing->chunked || framing->has_length))
        return response_lose(reader);
    if (framing->chunked)
        reader->state = FOLLOW_CHUNKED;
    reader->skip = framing_take_skip(framing);
    return HTTP_RESPONSE;
}

/* Returns 0 if the token does not begin a status line. */
INLINE u32 response_status(const struct http_response_reader *reader)
{
    u64 version = reader->token[0];
    u64 rest = reader->token[1];
    u32 hundreds = (u8)(rest >> 8) - '0';
    u32 tens = (u8)(rest >> 16) - '0';
    u32 ones = (u8)(rest >> 24) - '0';

    if (word_head(version, 7) != WORD("HTTP/1.") || (u8)rest != ' ' || hundreds - 1 > 8 ||
        tens > 9 || ones > 9)
        return 0;
    return hundreds * 100 + tens * 10 + ones;
}

INLINE int follow_status(struct http_response_reader *reader, struct http_window *window)
{
    if (reader->state == FOLLOW_START) {
        reader->framing = (struct http_framing){0};
        response_enter(reader, FOLLOW_STATUS);
    }
    if (!reader->token_size && window->at + HTTP_STATUS_END <= window->size) {
        reader->token[0] = window_word(window, window->at);
        reader->token[1] = window_word(window, window->at + WORD_SIZE);
        window->at += HTTP_STATUS_END;
    } else {
        token_add(response_token(reader), window_take(window), 1);
        if (reader->token_size < HTTP_STATUS_END)
            return HTTP_STEP;
    }
    reader->status = response_status(reader);
    if (!reader->status)
        return response_lose(reader);
    reader->state = FOLLOW_DULL_LINES;
    return HTTP_STEP;
}

INLINE bool response_line_is_dull(const struct http_window *window, u64 at,
                                  const void *context __attribute__((unused)))
{
    u64 folded = window_word(window, at + 1) | CASE_BITS;

    return folded != WORD("ontent-l") && folded != WORD("ransfer-");
}

INLINE bool response_is_at_dull_lines(const struct http_response_reader *reader,
                                      const struct http_window *window)
{
    if (reader->state != FOLLOW_NAME)
        return reader->state == FOLLOW_DULL_LINES;
    return !reader->token_size &&
           window_has_dull_entry(window, window->at, response_line_is_dull, NULL);
}

INLINE int follow_dull_lines(struct http_response_reader *reader, struct http_window *window)
{
    reader->state = FOLLOW_DULL_LINES;

    u32 stop = window_skip_lines(window, response_line_is_dull, NULL, &reader->framing.after_cr);

    if (stop == '\r')
        return response_lose(reader);
    if (stop != '\n')
        return HTTP_STEP;
    return window_take_empty_line(window) ? response_end_head(reader)
                                          : response_enter(reader, FOLLOW_NAME);
}

INLINE int follow_name(struct http_response_reader *reader, struct http_window *window)
{
    u32 stop = response_gather(reader, window, stops_in_name);
    struct http_token name = response_token(reader);

    if (stop == STOP_NONE)
        return HTTP_STEP;
    if (!reader->token_size && stop != ':')
        return stop == '\n' ? response_end_head(reader) : response_lose(reader);
    if (stop == '\r' || (stop != ':' && names_framing(name)))
        return response_lose(reader);
    if (stop == ':')
        window_pass_space(window);
    if (TOKEN_IS(name, "content-length"))
        return response_enter(reader, FOLLOW_LENGTH);
    if (TOKEN_IS(name, "transfer-encoding")) {
        reader->framing.has_codings = true;
        return response_enter(reader, FOLLOW_CODINGS);
    }
    return response_enter(reader, stop == '\n' ? FOLLOW_NAME : FOLLOW_DULL_LINES);
}

INLINE int follow_item(struct http_response_reader *reader, struct http_window *window)
{
    u32 stop = response_gather(reader, window, stops_in_item);
    struct http_token item = response_token(reader);

    if (stop == STOP_NONE)
        return HTTP_STEP;
    if (stop != ',' && stop != ' ' && stop != '\n')
        return response_lose(reader);
    if (reader->token_size &&
        !(reader->state == FOLLOW_LENGTH ? framing_take_length(&reader->framing, item)
                                         : framing_take_coding(&reader->framing, item)))
        return response_lose(reader);
    return response_enter(reader, stop == '\n' ? FOLLOW_NAME : reader->state);
}

INLINE int follow_chunked(struct http_response_reader *reader, struct http_window *window)
{
    int event = chunk_take(&reader->framing, window_take(window));

    if (event == HTTP_INVALID)
        return response_lose(reader);
    if (event == HTTP_SKIP)
        reader->skip = framing_take_skip(&reader->framing);
    if (event == HTTP_RESPONSE_END)
        reader->state = FOLLOW_START;
    return event;
}

struct http_following {
    struct http_response_reader *reader;
    struct http_window *window;
    u64 event;
};

/* One round of steps, in the order in which they follow one another. */
INLINE bool response_take_round(struct http_response_reader *reader, struct http_window *window,
                                u64 *event)
{
    return (reader->state <= FOLLOW_STATUS &&
            window_pauses(window, follow_status(reader, window), event)) ||
           (response_is_at_dull_lines(reader, window) &&
            window_pauses(window, follow_dull_lines(reader, window), event)) ||
           (reader->state == FOLLOW_NAME &&
            window_pauses(window, follow_name(reader, window), event)) ||
           ((reader->state == FOLLOW_LENGTH || reader->state == FOLLOW_CODINGS) &&
            window_pauses(window, follow_item(reader, window), event)) ||
           (reader->state == FOLLOW_CHUNKED &&
            window_pauses(window, follow_chunked(reader, window), event));
}

static inline long response_round(u32 index __attribute__((unused)), void *context)
{
    struct http_following *following = context;

    return response_take_round(following->reader, following->window, &following->event);
}

/* Reads from `window->at` up to the next event, and returns an enum http_event. */
INLINE int http_read_response(struct http_response_reader *reader, struct http_window *window)
{
    if (reader->state >= FOLLOW_TUNNEL)
        return reader->state == FOLLOW_TUNNEL ? HTTP_TUNNEL : HTTP_LOST;
    if (reader->skip)
        return HTTP_SKIP;
    if (!window_open(window))
        return HTTP_MORE;
    if (reader->state != FOLLOW_CHUNKED && !window_resume(window, &reader->framing.after_cr))
        return response_lose(reader);

    u64 event;

    /* These are all that an ordinary head needs, and they cost no call. */
    ROLLED
    for (u32 i = 0; i < 2; i++)
        if (response_take_round(reader, window, &event))
            return (int)event;

    struct http_following following = {reader, window, HTTP_LOST};

    http_take_rounds(response_round, &following);
    return (int)following.event;
}

/* The header lines of a request. */
#pragma once

#include "http/request_line.h"

#define HTTP_OPENING_BITS 6
#define HTTP_OPENING_INDEX_BYTES 4
#define HTTP_METHOD_OPTIONS WORD("options")

_Static_assert(HTTP_OPENINGS == 1 << HTTP_OPENING_BITS, "an index picks an opening");

/* `folded` is the start of a line, with CASE_BITS set. */
INLINE u64 opening_index(u64 folded)
{
    return (u32)((u32)folded * 0x9e3779b1U) >> (32 - HTTP_OPENING_BITS);
}

INLINE bool request_line_is_dull(const struct http_window *window, u64 at, const void *context)
{
    const struct http_interest *interest = context;
    u64 folded = window_word(window, at) | CASE_BITS;
    const struct http_opening *opening = &interest->openings[opening_index(folded)];

    return (folded & opening->mask) != opening->value;
}

INLINE bool reader_is_at_dull_lines(const struct http_reader *reader,
                                    const struct http_window *window,
                                    const struct http_interest *interest)
{
    if (reader->state != READ_NAME)
        return reader->state == READ_DULL_LINES;
    return !reader->token_size && reader->request.method != HTTP_METHOD_OPTIONS &&
           window_has_dull_entry(window, window->at, request_line_is_dull, interest);
}

INLINE int read_dull_lines(struct http_reader *reader, struct http_window *window,
                           const struct http_interest *interest)
{
    reader->state = READ_DULL_LINES;

    u32 stop = window_skip_lines(window, request_line_is_dull, interest, &reader->framing.after_cr);

    if (stop == '\n' && window_take_empty_line(window))
        return reader_end_head(reader);
    return ends_line(stop) ? reader_end_line(reader, stop) : HTTP_STEP;
}

INLINE int reader_begin_field(struct http_reader *reader, enum http_field field,
                              enum http_state state)
{
    reader->progress.field = field;
    return reader_enter(reader, state);
}

INLINE int reader_begin_dull_line(struct http_reader *reader)
{
    /* A preflight's header opens as Accept does, so it is sought by reading every name. */
    reader->progress.field = FIELD_HEADER;
    reader->state =
        reader->request.method == HTTP_METHOD_OPTIONS ? READ_DULL_VALUE : READ_DULL_LINES;
    return HTTP_STEP;
}

INLINE int reader_begin_host_header(struct http_reader *reader,
                                    const struct http_interest *interest)
{
    if (!(interest->wants & HTTP_WANT_HOST) || reader->progress.has_authority)
        return reader_begin_dull_line(reader);
    if (reader->progress.has_host_header)
        reader->request.flags |= HTTP_ANY_HOST;
    reader->progress.has_host_header = true;
    reader->progress.field = FIELD_HEADER;
    return reader_begin_host(reader, interest);
}

INLINE int reader_begin_client(struct http_reader *reader, const struct http_interest *interest)
{
    reader->address.begun = false;
    return reader_enter(reader,
                        interest->client_header_is_rfc7239 ? READ_CLIENT_PARAMETER : READ_CLIENT);
}

/* The token is a header's name. Each name here needs an opening: see user/rules/patterns.c. */
INLINE int reader_begin_header(struct http_reader *reader, const struct http_interest *interest)
{
    struct http_token name = reader_token(reader);

    if (TOKEN_IS(name, "host"))
        return reader_begin_host_header(reader, interest);
    if (TOKEN_IS(name, "connection"))
        return reader_begin_field(reader, FIELD_CONNECTION, READ_ITEM);
    if (TOKEN_IS(name, "content-length"))
        return reader_begin_field(reader, FIELD_LENGTH, READ_ITEM);
    if (TOKEN_IS(name, "transfer-encoding")) {
        reader->framing.has_codings = true;
        return reader_begin_field(reader, FIELD_CODINGS, READ_ITEM);
    }
    if (TOKEN_IS(name, "upgrade"))
        return reader_begin_field(reader, FIELD_UPGRADE, READ_ITEM);
    if (interest->sources_in[HTTP_IN_COOKIE] && TOKEN_IS(name, "cookie"))
        return reader_begin_field(reader, FIELD_COOKIE, READ_PAIR_NAME);
    if (reader->trusts_peer && token_is_name(reader, &interest->client_header))
        return reader_begin_client(reader, interest);

    u32 source = key_source_named(reader, interest, HTTP_IN_HEADER);
    bool is_origin = interest->wants & HTTP_WANT_ORIGIN && TOKEN_IS(name, "origin");

    if (source || is_origin) {
        key_begin(reader, interest, source);
        return reader_begin_field(reader, is_origin ? FIELD_ORIGIN : FIELD_HEADER, READ_KEY);
    }
    if (TOKEN_IS(name, "accept"))
        return reader_begin_field(reader, FIELD_ACCEPT, READ_ITEM);
    if (reader->request.method == HTTP_METHOD_OPTIONS &&
        TOKEN_IS(name, "access-control-request-method"))
        reader->request.flags |= HTTP_IS_PREFLIGHT;
    return reader_begin_dull_line(reader);
}

INLINE int read_name(struct http_reader *reader, struct http_window *window,
                     const struct http_interest *interest)
{
    u32 stop = reader_gather(reader, window, stops_in_name);

    if (stop == ':') {
        window_pass_space(window);
        return reader_begin_header(reader, interest);
    }
    if (stop == STOP_NONE)
        return HTTP_STEP;
    /* Servers join a line that begins with a blank to the last, or take it for a header. */
    if (!reader->token_size)
        return stop == '\n' ? reader_end_head(reader) : reader_fail(reader);
    if (names_framing(reader_token(reader)))
        return reader_fail(reader);
    return ends_line(stop) ? reader_end_line(reader, stop) : reader_begin_dull_line(reader);
}

/* Returns false for an item that makes the framing ambiguous. */
INLINE bool reader_take_item(struct http_reader *reader)
{
    struct http_token item = reader_token(reader);
    struct http_request *request = &reader->request;

    switch (reader->progress.field) {
    case FIELD_LENGTH:
        return framing_take_length(&reader->framing, item);
    case FIELD_CODINGS:
        return framing_take_coding(&reader->framing, item);
    case FIELD_CONNECTION:
        if (TOKEN_IS(item, "keep-alive"))
            reader->progress.keeps_alive = true;
        else if (TOKEN_IS(item, "close"))
            request->flags |= HTTP_WILL_CLOSE;
        return true;
    case FIELD_UPGRADE:
        request->flags |= HTTP_IS_UPGRADE;
        if (TOKEN_IS(item, "h2c"))
            request->flags |= HTTP_IS_H2C_UPGRADE;
        return true;
    default:
        /* A browser that loads a page names HTML first, so the other items can go unread. */
        if (TOKEN_IS(item, "text/html"))
            request->flags |= HTTP_PREFERS_HTML;
        reader_begin_dull_line(reader);
        return true;
    }
}

/* In a header whose value is a list of words. */
INLINE int read_item(struct http_reader *reader, struct http_window *window)
{
    u32 stop = reader_gather(reader, window, stops_in_item);

    if (stop == STOP_NONE)
        return HTTP_STEP;
    if (stop == ',' ? reader->progress.field == FIELD_LENGTH : stop != ' ' && stop != '\n')
        return reader_fail(reader);
    if (reader->token_size && !reader_take_item(reader))
        return reader_fail(reader);
    return reader_enter(reader, stop == '\n' ? READ_NAME : reader->state);
}

INLINE u64 stops_in_parameter(u64 word)
{
    return stops_in_item(word) | mark_equal(word, ';') | mark_equal(word, '=');
}

/* In a Forwarded header, looking for the next `for=`. */
STAGE int http_read_client_parameter(struct http_reader *reader, struct http_window *window)
{
    if (!reader || !window)
        return HTTP_INVALID;

    u32 stop = reader_gather(reader, window, stops_in_parameter);

    if (stop == STOP_NONE)
        return HTTP_STEP;
    if (ends_line(stop))
        return reader_end_line(reader, stop);
    if (stop == '=' && TOKEN_IS(reader_token(reader), "for"))
        return reader_enter(reader, READ_CLIENT);
    return reader_enter(reader, READ_CLIENT_PARAMETER);
}

INLINE int read_client(struct http_reader *reader, struct http_window *window,
                       const struct http_interest *interest)
{
    if (!http_gather_address(&reader->address, window))
        return HTTP_STEP;

    u32 stop = window_take_stop(window, &reader->framing.after_cr);
    bool has_item = reader->address.begun;

    if (stop == STOP_NONE)
        return HTTP_STEP;
    if (stop == '\r')
        return reader_fail(reader);
    if (has_item)
        reader->forwarded_is_address = http_address_end(&reader->address);
    if (stop == '\n')
        reader_enter(reader, READ_NAME);
    else
        reader_begin_client(reader, interest);
    return has_item ? HTTP_FORWARDED : HTTP_STEP;
}

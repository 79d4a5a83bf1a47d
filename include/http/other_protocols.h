/* What else a web server takes on a plain port: cleartext HTTP/2, and PROXY protocol preambles. */
#pragma once

#include "http/state.h"

#define HTTP2_FRAME_HEADER 9
#define HTTP2_HEADERS 1
#define HTTP2_STREAM_MASK 0x7fffffff
#define PROXY_HEADER_REST 4 /* after the signature: version, family and length */

/* Adds a byte to the token, and returns whether it now has `size`. */
INLINE bool reader_fill(struct http_reader *reader, struct http_window *window, u32 size)
{
    token_add(reader_token(reader), window_take(window), 1);
    return reader->token_size == size;
}

/* Only the headers of frames are read. */
STAGE int http_read_http2(struct http_reader *reader, struct http_window *window)
{
    if (!reader || !window)
        return HTTP_INVALID;
    if (reader->state == READ_PREFACE) {
        if (!reader_fill(reader, window, WORD_SIZE))
            return HTTP_STEP;
        if (reader->token[0] != WORD("\r\nSM\r\n\r\n"))
            return reader_fail(reader);
        reader->last_stream = 0;
        return reader_enter(reader, READ_FRAME);
    }
    if (!reader_fill(reader, window, HTTP2_FRAME_HEADER))
        return HTTP_STEP;

    u64 start = __builtin_bswap64(reader->token[0]);
    u32 stream = (start << 8 | reader->token[1]) & HTTP2_STREAM_MASK;
    u8 type = start >> 32;

    reader->skip = start >> 40;
    reader_enter(reader, READ_FRAME);
    /* Headers on an older stream are its trailers. */
    if (type == HTTP2_HEADERS && stream > reader->last_stream) {
        reader->last_stream = stream;
        return HTTP_STREAM;
    }
    return reader->skip ? HTTP_SKIP : HTTP_STEP;
}

INLINE int reader_end_preamble(struct http_reader *reader)
{
    reader->after_proxy_preamble = true;
    reader->after_junk = false;
    reader->state = READ_START;
    return reader->skip ? HTTP_SKIP : HTTP_STEP;
}

/* A preamble is passed over, so that the requests behind it are counted. */
STAGE int http_read_preamble(struct http_reader *reader, struct http_window *window)
{
    if (!reader || !window)
        return HTTP_INVALID;
    if (reader->state == READ_PROXY_HEADER) {
        if (!reader_fill(reader, window, PROXY_HEADER_REST))
            return HTTP_STEP;
        reader->skip = __builtin_bswap16(reader->token[0] >> 16);
        return reader_end_preamble(reader);
    }

    struct http_token family = reader_token(reader);
    u32 stop = reader_gather(reader, window, stops_at_blank);

    if (stop == STOP_NONE)
        return HTTP_STEP;
    if (stop != ' ' && stop != '\n')
        return reader_fail(reader);
    if (reader->state == READ_PROXY_FAMILY && !TOKEN_IS(family, "tcp4") &&
        !TOKEN_IS(family, "tcp6") && !TOKEN_IS(family, "unknown"))
        return reader_fail(reader);
    return stop == '\n' ? reader_end_preamble(reader) : reader_enter(reader, READ_PROXY_LINE);
}

/* Where a body ends: the part of HTTP that requests and responses share. */
#pragma once

#include "http/token.h"

#define HTTP_LENGTH_DIGITS 24 /* leading zeros included */
#define HTTP_LENGTH_BITS 59   /* a length this long is refused before it can overflow */

enum http_chunk_state {
    CHUNK_START,
    CHUNK_SIZE,
    CHUNK_EXTENSION,
    CHUNK_DATA_END,
    CHUNK_TRAILER_START,
    CHUNK_TRAILER,
};

struct http_framing {
    u64 length; /* the Content-Length, or the size of a chunk */
    bool has_length;
    bool has_codings;
    bool chunked; /* chunked is the last coding so far */
    bool after_cr;
    u8 chunk_state;
};

INLINE bool names_framing(struct http_token name)
{
    return TOKEN_IS(name, "content-length") || TOKEN_IS(name, "transfer-encoding");
}

/* Takes a word of a Content-Length header. Returns false if it is bad, or a different length. */
INLINE bool framing_take_length(struct http_framing *framing, struct http_token token)
{
    u64 length = 0;

    if (*token.size > HTTP_LENGTH_DIGITS)
        return false;
    ROLLED
    for (u32 i = 0; i < HTTP_LENGTH_DIGITS && i < *token.size; i++) {
        u64 digit = token_byte(token, i) - '0';

        if (digit > 9 || length >> HTTP_LENGTH_BITS)
            return false;
        length = length * 10 + digit;
    }
    if (framing->has_length && framing->length != length)
        return false;
    framing->has_length = true;
    framing->length = length;
    return true;
}

/* Takes an item of a Transfer-Encoding header. Returns false if it follows `chunked`. */
INLINE bool framing_take_coding(struct http_framing *framing, struct http_token token)
{
    if (framing->chunked)
        return false;
    framing->chunked = TOKEN_IS(token, "chunked");
    return true;
}

/* At the end of a head. */
INLINE bool framing_is_ambiguous(const struct http_framing *framing)
{
    return framing->has_codings && (!framing->chunked || framing->has_length);
}

INLINE u64 framing_take_skip(struct http_framing *framing)
{
    u64 length = framing->length;

    framing->length = 0;
    return length;
}

INLINE int chunk_end_line(struct http_framing *framing, bool crlf)
{
    switch (framing->chunk_state) {
    case CHUNK_EXTENSION:
        /* Some servers read on past a bare LF in an extension. */
        if (!crlf)
            return HTTP_INVALID;
        __attribute__((fallthrough));
    case CHUNK_SIZE:
        framing->chunk_state = framing->length ? CHUNK_DATA_END : CHUNK_TRAILER_START;
        return framing->length ? HTTP_SKIP : HTTP_STEP;
    case CHUNK_DATA_END:
        framing->chunk_state = CHUNK_START;
        return HTTP_STEP;
    case CHUNK_TRAILER_START:
        return HTTP_RESPONSE_END;
    case CHUNK_TRAILER:
        framing->chunk_state = CHUNK_TRAILER_START;
        return HTTP_STEP;
    default:
        return HTTP_INVALID;
    }
}

INLINE int chunk_take_size(struct http_framing *framing, u32 byte)
{
    u32 digit = hex_value(byte);

    if (digit != NOT_HEX && !(framing->length >> HTTP_LENGTH_BITS)) {
        framing->length = framing->length << 4 | digit;
        framing->chunk_state = CHUNK_SIZE;
        return HTTP_STEP;
    }
    if (framing->chunk_state == CHUNK_START || (byte != ';' && byte != ' ' && byte != '\t'))
        return HTTP_INVALID;
    framing->chunk_state = CHUNK_EXTENSION;
    return HTTP_STEP;
}

/*
 * Reads one byte of a chunked body that is not data. Returns HTTP_SKIP before `length` bytes of
 * data, HTTP_RESPONSE_END after the body's last byte, HTTP_INVALID or HTTP_STEP.
 */
INLINE int chunk_take(struct http_framing *framing, u32 byte)
{
    bool after_cr = framing->after_cr;

    framing->after_cr = byte == '\r';
    if (byte == '\n')
        return chunk_end_line(framing, after_cr);
    if (after_cr)
        return HTTP_INVALID;
    if (byte == '\r')
        return HTTP_STEP;

    switch (framing->chunk_state) {
    case CHUNK_START:
    case CHUNK_SIZE:
        return chunk_take_size(framing, byte);
    case CHUNK_DATA_END:
        return HTTP_INVALID;
    case CHUNK_TRAILER_START:
        framing->chunk_state = CHUNK_TRAILER;
        return HTTP_STEP;
    default:
        return HTTP_STEP;
    }
}

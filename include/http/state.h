/* What the request reader keeps for a connection, and the helpers that all its stages use. */
#pragma once

#include "http/address_parser.h"
#include "http/digest.h"
#include "http/framing.h"

#define HTTP_HEAD_MAX (128 * 1024)

enum http_state {
    READ_START,

    /* Inside a head. */
    READ_METHOD,
    READ_TARGET,
    READ_SCHEME,
    READ_PATH,
    READ_DULL_TARGET,
    READ_VERSION,
    READ_NAME,
    READ_DULL_LINES,
    READ_ITEM,
    READ_HOST,
    READ_PAIR_NAME,
    READ_DULL_VALUE,
    READ_KEY,
    READ_ESCAPE,
    READ_CLIENT_PARAMETER,
    READ_CLIENT,

    READ_CHUNKED,
    READ_PROXY_FAMILY,
    READ_PROXY_LINE,
    READ_PROXY_HEADER,
    READ_PREFACE,
    READ_FRAME,
    READ_FOREIGN,
    READ_INVALID,
};

/* The part of a head that a state which serves several is in. */
enum http_field {
    FIELD_TARGET,
    FIELD_HEADER, /* one with no entry of its own here */
    FIELD_COOKIE,
    FIELD_ORIGIN,
    FIELD_LENGTH,
    FIELD_CODINGS,
    FIELD_CONNECTION,
    FIELD_UPGRADE,
    FIELD_ACCEPT,
};

/* What holds only until the next head begins. */
struct http_progress {
    u32 doubtful_depth; /* servers disagree about what ".." leaves of a path this short */
    u8 field;           /* enum http_field */
    u8 source;          /* one more than the key source being read; 0 for none */
    u8 keys_spoiled;
    u8 matched;      /* bytes of "://", or of a percent escape */
    u8 first_digit;  /* of that escape */
    u8 after_escape; /* enum http_state */
    bool sounds_like_http : 1;
    bool is_pri : 1;
    bool has_version : 1;
    bool has_version_2 : 1;
    bool has_authority : 1;
    bool has_query : 1; /* or a fragment */
    bool has_host_header : 1;
    bool in_suffix : 1; /* a host's port, or a path segment's parameters */
    bool keeps_alive : 1;
};

/* All zero at the start of a connection. */
struct http_reader {
    u64 skip;
    u8 state;
    bool trusts_peer;          /* set by the caller: report the client header */
    bool forwarded_is_address; /* with HTTP_FORWARDED: false for "unknown" and the like */
    u8 token_size;
    bool spoke_http : 1;
    bool after_junk : 1;
    bool after_proxy_preamble : 1;
    union {
        u32 head_size;
        u32 last_stream;
    };
    struct http_progress progress;
    struct http_framing framing;
    u64 token[HTTP_NAME_MAX / WORD_SIZE + 1];
    union {
        struct http_digest digest;
        struct address_parser address;
        struct address forwarded; /* with HTTP_FORWARDED */
    };
    struct http_request request; /* with HTTP_REQUEST */
};

_Static_assert(offsetof(struct address_parser, front) == 0, "it is read as `forwarded`");

INLINE struct http_token reader_token(struct http_reader *reader)
{
    return (struct http_token){reader->token, &reader->token_size, HTTP_NAME_MAX};
}

INLINE u32 reader_gather(struct http_reader *reader, struct http_window *window, http_stops *stops)
{
    return token_gather(reader_token(reader), window, stops, &reader->framing.after_cr);
}

INLINE u32 reader_skip(struct http_reader *reader, struct http_window *window, http_stops *stops)
{
    return window_skip(window, stops, &reader->framing.after_cr);
}

/* Enters a state with an empty token. */
INLINE int reader_enter(struct http_reader *reader, enum http_state state)
{
    token_clear(reader_token(reader));
    reader->state = state;
    return HTTP_STEP;
}

/*
 * Gives up on the connection. A foreign one is not read any further, so that verdict is kept for
 * a first line that no server, however lenient, would take for a request.
 */
INLINE int reader_fail(struct http_reader *reader)
{
    bool foreign = !reader->spoke_http && !reader->progress.sounds_like_http &&
                   (!reader->after_proxy_preamble || reader->after_junk);

    reader->state = foreign ? READ_FOREIGN : READ_INVALID;
    return foreign ? HTTP_FOREIGN : HTTP_INVALID;
}

/* Leaves a stop in the target for READ_VERSION, which deals with all that can end one. */
INLINE int reader_end_target(struct http_reader *reader, struct http_window *window)
{
    window->at--;
    return reader_enter(reader, READ_VERSION);
}

/* For a stop that ends a header's value. */
INLINE int reader_end_line(struct http_reader *reader, u32 stop)
{
    return stop == '\n' ? reader_enter(reader, READ_NAME) : reader_fail(reader);
}

INLINE bool ends_line(u32 stop)
{
    return stop == '\n' || stop == '\r';
}

INLINE int reader_begin_escape(struct http_reader *reader)
{
    reader->progress.after_escape = reader->state;
    reader->progress.matched = 0;
    reader->state = READ_ESCAPE;
    return HTTP_STEP;
}

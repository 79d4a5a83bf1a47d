/*
 * The request line, and what may stand in its place.
 *
 * It is read as leniently as the most lenient server reads it, since a request that went unseen
 * here would go uncounted.
 */
#pragma once

#include "http/target.h"

INLINE int reader_end_head(struct http_reader *reader)
{
    struct http_framing *framing = &reader->framing;
    u32 flags = reader->request.flags;

    if (framing_is_ambiguous(framing) || (framing->chunked && flags & HTTP_IS_1_0))
        return reader_fail(reader);
    if (flags & HTTP_IS_1_0 && !reader->progress.keeps_alive)
        flags |= HTTP_WILL_CLOSE;
    if (framing->chunked)
        flags |= HTTP_HAS_BODY | HTTP_IS_CHUNKED;
    if (framing->length)
        flags |= HTTP_HAS_BODY;
    reader->request.flags = flags;
    reader->skip = framing_take_skip(framing);
    reader->state = framing->chunked ? READ_CHUNKED : READ_START;
    return HTTP_REQUEST;
}

INLINE bool begins_common_method(u64 word)
{
    u64 start = word_head(word, 3);

    return start == WORD("GET") || start == WORD("POS") || start == WORD("PUT") ||
           start == WORD("HEA") || start == WORD("DEL") || start == WORD("OPT") ||
           start == WORD("PAT") || start == WORD("CON");
}

/* Random bytes after TLS's first few would otherwise pass for a request now and then. */
INLINE void reader_note_rooted_target(struct http_reader *reader)
{
    if (!reader->after_junk)
        reader->progress.sounds_like_http = true;
}

/* Takes a byte before the target, or its first. */
INLINE int reader_begin_target(struct http_reader *reader, struct http_window *window,
                               const struct http_interest *interest)
{
    u32 byte = window_peek(window);

    if (LIKELY(byte == '/')) {
        window->at++;
        reader->request.flags &= ~HTTP_IS_CONNECT;
        reader_note_rooted_target(reader);
        return reader_begin_path(reader, interest);
    }
    if (byte == ' ' || byte == '\t') {
        window->at++;
        return HTTP_STEP;
    }
    if (reader->request.flags & HTTP_IS_CONNECT)
        return reader_begin_host(reader, interest);
    reader->state = READ_SCHEME;
    return HTTP_STEP;
}

/* Servers pass over empty lines here, and some over any control byte or Latin-1 blank. */
INLINE bool precedes_method(u32 byte)
{
    return byte <= ' ' || byte == 0x85 || byte == 0xa0;
}

INLINE void reader_begin_head(struct http_reader *reader, const struct http_window *window)
{
    reader->head_size = -window->at; /* http_read() adds where it stops */
    reader->progress = (struct http_progress){0};
    reader->framing = (struct http_framing){0};
    reader->request = (struct http_request){0};
    reader_enter(reader, READ_METHOD);
}

INLINE bool reader_may_meet_preamble(const struct http_reader *reader)
{
    return !reader->spoke_http && !reader->after_proxy_preamble;
}

INLINE int read_method(struct http_reader *reader, struct http_window *window,
                       const struct http_interest *interest)
{
    if (reader->state == READ_START) {
        if (UNLIKELY(precedes_method(window_peek(window)))) {
            reader->after_junk |= !ends_line(window_take(window));
            return HTTP_STEP;
        }
        reader_begin_head(reader, window);
    }

    u32 stop = reader_gather(reader, window, stops_at_blank);
    u64 word = reader->token[0];

    reader->progress.sounds_like_http = begins_common_method(word);
    if (stop == STOP_NONE)
        return HTTP_STEP;
    if (UNLIKELY(stop != ' ')) {
        /* The signature of version 2 of the PROXY protocol is junk and this word. */
        if (stop == '\n' && word == WORD("QUIT") && reader->after_junk &&
            reader_may_meet_preamble(reader))
            return reader_enter(reader, READ_PROXY_HEADER);
        return reader_fail(reader);
    }
    if (UNLIKELY(word == WORD("PROXY") && reader_may_meet_preamble(reader))) {
        reader->after_proxy_preamble = true;
        return reader_enter(reader, READ_PROXY_FAMILY);
    }
    reader->request.method = word_lower(word) + word_lower(reader->token[1]) * HASH_MULTIPLIER;
    if (word == WORD("HEAD"))
        reader->request.flags = HTTP_IS_HEAD;
    else if (word == WORD("CONNECT"))
        reader->request.flags = HTTP_IS_CONNECT;
    else if (word == WORD("PRI"))
        reader->progress.is_pri = true;
    reader_enter(reader, READ_TARGET);
    return window->at < window->size ? reader_begin_target(reader, window, interest) : HTTP_STEP;
}

/* Takes a byte of a target that does not begin with a slash, up to the end of its "://". */
INLINE int reader_take_scheme(struct http_reader *reader, struct http_window *window,
                              const struct http_interest *interest)
{
    struct http_progress *progress = &reader->progress;
    u32 byte = window_peek(window);

    if (byte == (progress->matched ? '/' : ':')) {
        window->at++;
        if (++progress->matched < 3)
            return HTTP_STEP;
        reader_note_rooted_target(reader);
        return reader_begin_host(reader, interest);
    }
    if (!progress->matched && byte > ' ' && byte != '/' && byte != '?') {
        token_add(reader_token(reader), window_take(window), 1);
        return HTTP_STEP;
    }
    /* Some servers make a path of "login" or "http:/login". */
    if (progress->matched || byte > ' ' || !TOKEN_IS(reader_token(reader), "*"))
        reader->request.flags |= HTTP_ANY_PATH;
    return reader_enter(reader, READ_DULL_TARGET);
}

STAGE int http_read_target(struct http_reader *reader, struct http_window *window,
                           const struct http_interest *interest)
{
    if (!reader || !window || !interest)
        return HTTP_INVALID;
    if (reader->state == READ_TARGET)
        return reader_begin_target(reader, window, interest);
    return reader_take_scheme(reader, window, interest);
}

/* The last word of the line is its version: old servers allow blanks inside a target. */
INLINE void reader_take_version(struct http_reader *reader)
{
    u64 word = reader->token[0];
    u64 name = word_head(word, 5);
    /* Node's parser takes the other two for HTTP. */
    bool is_version = word_spells(name, WORD("http/")) || name == WORD("RTSP/") ||
                      word_head(word, 4) == WORD("ICE/");

    if (UNLIKELY(!is_version || reader->progress.has_version) && !reader->progress.has_query)
        reader->request.flags |= HTTP_ANY_PATH;
    reader->progress.has_version = is_version;
    reader->progress.has_version_2 = word == WORD("HTTP/2.0");
    if (word == WORD("HTTP/1.0"))
        reader->request.flags |= HTTP_IS_1_0;
    else
        reader->request.flags &= ~HTTP_IS_1_0;
    token_clear(reader_token(reader));
}

INLINE int reader_end_request_line(struct http_reader *reader)
{
    const struct http_progress *progress = &reader->progress;

    if (!progress->has_version && !progress->sounds_like_http)
        return reader_fail(reader);
    reader->spoke_http = true;
    if (UNLIKELY(!progress->has_version)) {
        reader->request.flags |= HTTP_IS_0_9 | HTTP_IS_1_0;
        return reader_end_head(reader);
    }
    reader->state = progress->is_pri && progress->has_version_2 ? READ_PREFACE : READ_NAME;
    return HTTP_STEP;
}

/* Also passes over what is left of the target. */
INLINE int read_version(struct http_reader *reader, struct http_window *window)
{
    if (reader->state == READ_DULL_TARGET) {
        if (!window_run(window, stops_at_blank, HTTP_RUN_WORDS) || window->at >= window->size)
            return HTTP_STEP;
        reader->state = READ_VERSION;
    }
    if (!reader->token_size)
        window_pass_space(window);

    u32 stop = reader_gather(reader, window, stops_at_blank);

    if (stop == STOP_NONE)
        return HTTP_STEP;
    if (stop != ' ' && stop != '\n')
        return reader_fail(reader);
    if (reader->token_size)
        reader_take_version(reader);
    return stop == '\n' ? reader_end_request_line(reader) : HTTP_STEP;
}

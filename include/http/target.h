/*
 * The host and the path, reduced to what they name.
 *
 * A path is percent-decoded, split at slashes and backslashes, stripped of `;parameters` and of
 * empty and dot segments, and put in lower case. No server does all of that, but each step only
 * merges spellings, with one exception: what ".." removes depends on what the server takes for a
 * segment. Where servers would differ on that, the request matches every path.
 */
#pragma once

#include "http/keys.h"

INLINE u64 hash_chain(u64 before, u64 piece)
{
    return (rotate_left(before, 29) + piece + 1) * HASH_MULTIPLIER;
}

INLINE void path_doubt(struct http_reader *reader, u32 depth)
{
    reader->progress.doubtful_depth = larger(reader->progress.doubtful_depth, depth);
}

INLINE void path_pop(struct http_reader *reader)
{
    struct http_request *request = &reader->request;
    u32 doubtful = reader->progress.doubtful_depth;

    if (reader->progress.in_suffix || (doubtful && request->path_depth <= doubtful))
        request->flags |= HTTP_ANY_PATH;
    else if (request->path_depth)
        request->path_depth--;
}

INLINE void path_push(struct http_request *request, u64 hash)
{
    u32 depth = request->path_depth++;

    if (depth >= HTTP_PATH_DEPTH)
        return;

    u64 before = depth ? request->path[within(depth - 1, HTTP_PATH_DEPTH)] : 0;

    request->path[within(depth, HTTP_PATH_DEPTH)] = hash_chain(before, hash);
}

INLINE void path_end_segment(struct http_reader *reader)
{
    struct http_token token = reader_token(reader);

    if (TOKEN_IS(token, ".."))
        path_pop(reader);
    else if (!reader->token_size || reader->progress.in_suffix)
        path_doubt(reader, reader->request.path_depth);
    else if (!TOKEN_IS(token, "."))
        path_push(&reader->request, token_hash(token));
    token_clear(token);
}

/* Ends a segment at something that only some servers take for its end. */
STAGE int http_end_doubtful_segment(struct http_reader *reader)
{
    if (!reader)
        return 0;
    path_doubt(reader, reader->request.path_depth + 1);
    path_end_segment(reader);
    path_doubt(reader, reader->request.path_depth + 1);
    return 0;
}

INLINE void path_add_byte(struct http_reader *reader, u32 byte)
{
    if (byte == '/' || byte == '\\')
        http_end_doubtful_segment(reader);
    else
        token_add(reader_token(reader), byte, 1);
}

/* For a stop that ends the path, or the authority of a target with none. */
INLINE int reader_end_path(struct http_reader *reader, struct http_window *window,
                           const struct http_interest *interest, u32 stop)
{
    if (stop <= ' ')
        return reader_end_target(reader, window);
    reader->progress.has_query = true;
    if (stop == '?' && interest->sources_in[HTTP_IN_QUERY])
        return reader_enter(reader, READ_PAIR_NAME);
    return reader_enter(reader, READ_DULL_TARGET);
}

/* After the slash that begins a path. */
INLINE int reader_begin_path(struct http_reader *reader, const struct http_interest *interest)
{
    bool needed = interest->wants & HTTP_WANT_PATH || interest->sources_in[HTTP_IN_QUERY];

    reader->progress.in_suffix = false;
    reader->state = needed ? READ_PATH : READ_DULL_TARGET;
    return HTTP_STEP;
}

INLINE u64 stops_in_path(u64 word)
{
    return mark_below(word, '%' + 1) | mark_equal(word, '/') | mark_equal(word, '\\') |
           mark_equal(word, ';') | mark_equal(word, '?');
}

INLINE int read_path(struct http_reader *reader, struct http_window *window,
                     const struct http_interest *interest)
{
    u32 stop = reader_gather(reader, window, stops_in_path);

    if (stop == '/' || stop <= ' ' || stop == '?' || stop == '#') {
        path_end_segment(reader);
        if (stop != '/')
            return reader_end_path(reader, window, interest, stop);
        reader->progress.in_suffix = false;
    } else if (stop == ';') {
        http_end_doubtful_segment(reader);
        reader->progress.in_suffix = true;
    } else if (stop == '%') {
        return reader_begin_escape(reader);
    } else if (stop != STOP_NONE) {
        path_add_byte(reader, stop);
    }
    return HTTP_STEP;
}

INLINE void reader_add_decoded(struct http_reader *reader, u32 byte)
{
    if (reader->state == READ_PATH)
        path_add_byte(reader, byte);
    else if (reader->state == READ_KEY)
        digest_add_byte(&reader->digest, byte);
    else
        token_add(reader_token(reader), byte, 1);
}

/* After a percent sign. One that two hex digits do not follow stands for itself. */
STAGE int http_read_escape(struct http_reader *reader, struct http_window *window)
{
    if (!reader || !window)
        return HTTP_INVALID;

    struct http_progress *progress = &reader->progress;
    u32 digit = hex_value(window_peek(window));

    if (digit != NOT_HEX && !progress->matched) {
        progress->first_digit = window_take(window);
        progress->matched = 1;
        return HTTP_STEP;
    }
    reader->state = progress->after_escape;
    if (digit != NOT_HEX) {
        window->at++;
        reader_add_decoded(reader, (u8)(hex_value(progress->first_digit) << 4 | digit));
        return HTTP_STEP;
    }
    reader_add_decoded(reader, '%');
    if (progress->matched)
        reader_add_decoded(reader, progress->first_digit);
    return HTTP_STEP;
}

INLINE int reader_begin_host(struct http_reader *reader, const struct http_interest *interest)
{
    if (interest->host_source)
        key_begin(reader, interest, interest->host_source);
    else
        reader->progress.source = 0;
    reader->progress.in_suffix = false;
    return reader_enter(reader, READ_HOST);
}

STAGE int http_digest_label(struct http_reader *reader)
{
    if (!reader)
        return 0;
    if (reader->digest.size)
        http_digest_add(&reader->digest, '.', 1);
    ROLLED
    for (u32 at = 0; at < HTTP_NAME_MAX && at < reader->token_size; at += WORD_SIZE)
        http_digest_add(&reader->digest, word_lower(reader->token[at / WORD_SIZE]),
                        smaller(reader->token_size - at, WORD_SIZE));
    return 0;
}

/* Empty labels count for nothing, and so neither does a trailing dot. */
INLINE void host_end_label(struct http_reader *reader)
{
    struct http_request *request = &reader->request;

    if (reader->token_size && !reader->progress.in_suffix) {
        u64 hash = token_hash(reader_token(reader));

        request->host = hash_chain(request->host, hash);
        UNROLLED
        for (u32 i = HTTP_SUFFIX_LABELS - 1; i; i--)
            request->host_suffixes[i] = hash_chain(request->host_suffixes[i - 1], hash) >> 32;
        request->host_suffixes[0] = hash_chain(0, hash) >> 32;
        request->host_labels = smaller(request->host_labels + 1, HTTP_SUFFIX_LABELS + 1);
        if (reader->progress.source)
            http_digest_label(reader);
    }
    token_clear(reader_token(reader));
}

INLINE bool host_in_brackets(struct http_reader *reader)
{
    struct http_token token = reader_token(reader);

    return token_byte(token, 0) == '[' && token_byte(token, reader->token_size - 1) != ']';
}

/* A dot and a slash differ only in their lowest bit, so one comparison finds both. */
INLINE u64 stops_in_host(u64 word)
{
    return mark_below(word, '-') | mark_below(word ^ EACH_BYTE('.'), 2) | mark_equal(word, ':') |
           mark_equal(word, '?') | mark_equal(word, '@') | mark_equal(word, '\\');
}

INLINE int reader_end_host(struct http_reader *reader, struct http_window *window,
                           const struct http_interest *interest, u32 stop)
{
    if (reader->progress.source)
        http_end_key(reader);
    if (reader->progress.field != FIELD_TARGET)
        return reader_end_line(reader, stop);
    reader->progress.has_authority = reader->request.host_labels;
    return stop == '/' ? reader_begin_path(reader, interest)
                       : reader_end_path(reader, window, interest, stop);
}

/* In the Host header, or in the authority of a target. */
INLINE int read_host(struct http_reader *reader, struct http_window *window,
                     const struct http_interest *interest)
{
    u32 stop = reader_gather(reader, window, stops_in_host);
    bool in_target = reader->progress.field == FIELD_TARGET;
    bool ends =
        in_target ? stop <= ' ' || stop == '/' || stop == '?' || stop == '#' : ends_line(stop);

    if (stop == ':' && host_in_brackets(reader)) {
        token_add(reader_token(reader), stop, 1);
    } else if (ends || stop == '.' || stop == ':') {
        host_end_label(reader);
        if (ends)
            return reader_end_host(reader, window, interest, stop);
        reader->progress.in_suffix |= stop == ':';
    } else if (stop != ' ' && stop != STOP_NONE) {
        /* Not in any name. Some servers cut there, and in a target some begin the path there. */
        reader->request.flags |=
            in_target && stop == '\\' ? HTTP_ANY_HOST | HTTP_ANY_PATH : HTTP_ANY_HOST;
    }
    return HTTP_STEP;
}

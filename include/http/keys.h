/* Keys in headers, cookies and queries. */
#pragma once

#include "http/state.h"

/* Names match in any letter case, as they do in nginx's variables. */
INLINE bool token_is_name(const struct http_reader *reader, const struct http_name *name)
{
    if (reader->token_size != name->size)
        return false;
    ROLLED
    for (u32 i = 0; i < LENGTH_OF(name->words) && i * WORD_SIZE < name->size; i++)
        if (word_lower(reader->token[i]) != name->words[i])
            return false;
    return true;
}

/* One more than the key source that the token names, or 0. */
INLINE u32 key_source_named(const struct http_reader *reader, const struct http_interest *interest,
                            enum http_place place)
{
    u32 sources = interest->sources_in[place];

    ROLLED
    for (u32 i = 0; i < HTTP_KEY_SOURCES && sources; i++, sources >>= 1)
        if (sources & 1 && token_is_name(reader, &interest->sources[i]))
            return i + 1;
    return 0;
}

INLINE void key_begin(struct http_reader *reader, const struct http_interest *interest, u32 source)
{
    reader->progress.source = source;
    digest_begin(&reader->digest, &interest->digest_key);
}

STAGE int http_end_key(struct http_reader *reader)
{
    if (!reader)
        return 0;

    struct http_request *request = &reader->request;
    bool empty = !reader->digest.size;
    u64 digest = digest_end(&reader->digest);

    if (reader->progress.field == FIELD_ORIGIN)
        request->origin = digest;
    if (!reader->progress.source)
        return 0;

    u64 index = within(reader->progress.source - 1, HTTP_KEY_SOURCES);
    u8 bit = 1 << index;

    /* Applications disagree about which of two values counts, so neither does. */
    if (empty || (request->keys_present & bit && request->keys[index] != digest))
        reader->progress.keys_spoiled |= bit;
    request->keys[index] = digest;
    request->keys_present = (request->keys_present | bit) & ~reader->progress.keys_spoiled;
    return 0;
}

/* Whether a stop ends a value in this field, be it a query, a cookie or a whole header. */
INLINE bool ends_value(u32 field, u32 stop)
{
    if (field == FIELD_TARGET)
        return stop <= ' ' || stop == '&' || stop == '#';
    return ends_line(stop) || (field == FIELD_COOKIE && stop == ';');
}

INLINE int reader_end_value(struct http_reader *reader, struct http_window *window, u32 stop)
{
    if (stop == ';')
        window_pass_space(window);
    if (stop == '&' || stop == ';')
        return reader_enter(reader, READ_PAIR_NAME);
    if (stop == '#')
        return reader_enter(reader, READ_DULL_TARGET);
    if (reader->progress.field == FIELD_TARGET)
        return reader_end_target(reader, window);
    return reader_end_line(reader, stop);
}

/* One comparison finds the blanks and all of " # % & +, along with a few plain bytes. */
INLINE u64 stops_in_key(u64 word)
{
    return mark_below(word, '+' + 1) | mark_equal(word, ';');
}

INLINE u64 stops_in_pair_name(u64 word)
{
    return stops_in_key(word) | mark_equal(word, '=');
}

INLINE u64 stops_in_query_value(u64 word)
{
    return mark_below(word, '#' + 1) | mark_equal(word, '&');
}

INLINE u64 stops_in_cookie_value(u64 word)
{
    return stops_at_line_end(word) | mark_equal(word, ';');
}

INLINE int read_pair_name(struct http_reader *reader, struct http_window *window,
                          const struct http_interest *interest)
{
    u32 stop = reader_gather(reader, window, stops_in_pair_name);
    bool in_query = reader->progress.field == FIELD_TARGET;

    if (stop == STOP_NONE)
        return HTTP_STEP;
    if (ends_value(reader->progress.field, stop))
        return reader_end_value(reader, window, stop);
    if (stop == '%')
        return reader_begin_escape(reader);
    if (stop != '=') {
        if (stop > ' ')
            token_add(reader_token(reader), stop, 1);
        return HTTP_STEP;
    }

    u32 source = key_source_named(reader, interest, in_query ? HTTP_IN_QUERY : HTTP_IN_COOKIE);

    if (source)
        key_begin(reader, interest, source);
    reader->state = source ? READ_KEY : READ_DULL_VALUE;
    return HTTP_STEP;
}

/* One of 32 bits, the same in either letter case. */
INLINE u32 initial_bit(u64 word)
{
    return 1U << word % 32;
}

/* The bits of the first bytes of the cookies that are keys. */
INLINE u32 cookie_initials(const struct http_interest *interest)
{
    u32 sources = interest->sources_in[HTTP_IN_COOKIE];
    u32 initials = 0;

    ROLLED
    for (u32 i = 0; i < HTTP_KEY_SOURCES && sources; i++, sources >>= 1)
        initials |= (sources & 1) * initial_bit(interest->sources[i].words[0]);
    return initials;
}

INLINE bool cookie_is_dull(const struct http_window *window, u64 at, const void *initials)
{
    u8 first = window_word(window, at);

    return first != '%' && !(*(const u32 *)initials & initial_bit(first));
}

INLINE u32 reader_skip_cookies(struct http_reader *reader, struct http_window *window,
                               const struct http_interest *interest)
{
    u32 initials = cookie_initials(interest);

    return window_skip_entries(window, stops_in_cookie_value, WORD("; "), cookie_is_dull, &initials,
                               &reader->framing.after_cr);
}

INLINE int read_dull_value(struct http_reader *reader, struct http_window *window,
                           const struct http_interest *interest)
{
    u32 stop = reader->progress.field == FIELD_TARGET
                   ? reader_skip(reader, window, stops_in_query_value)
                   : reader_skip_cookies(reader, window, interest);

    if (ends_value(reader->progress.field, stop))
        return reader_end_value(reader, window, stop);
    return HTTP_STEP;
}

/* Adds a run to the digest, and returns whether it reached a stop. */
STAGE int http_gather_key(struct http_digest *digest, struct http_window *window)
{
    if (!digest || !window)
        return false;
    ROLLED
    for (u32 i = 0; i < HTTP_RUN_WORDS; i++) {
        u64 word = window_word(window, window->at);
        u64 marks = stops_in_key(word);
        u64 count = marks ? first_mark(marks) : WORD_SIZE;

        window->at += count;
        digest_add(digest, marks ? word_head(word, count) : word, count);
        if (count < WORD_SIZE)
            return true;
    }
    return false;
}

INLINE int read_key(struct http_reader *reader, struct http_window *window)
{
    if (!http_gather_key(&reader->digest, window))
        return HTTP_STEP;

    u32 stop = window_take_stop(window, &reader->framing.after_cr);
    u32 field = reader->progress.field;

    if (stop == STOP_NONE || (stop == '"' && field == FIELD_COOKIE))
        return HTTP_STEP;
    if (ends_value(field, stop)) {
        http_end_key(reader);
        return reader_end_value(reader, window, stop);
    }
    if (stop == '%' && (field == FIELD_TARGET || field == FIELD_COOKIE))
        return reader_begin_escape(reader);
    digest_add_byte(&reader->digest, stop == '+' && field == FIELD_TARGET ? ' ' : stop);
    return HTTP_STEP;
}

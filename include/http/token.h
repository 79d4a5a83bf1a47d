/* A short piece of text, gathered across windows so that it can be judged whole. */
#pragma once

#include "hash.h"
#include "http/window.h"

/*
 * A view of a reader's own storage, which is a word longer than `capacity` and zero past the text.
 * Longer text is cut, and has a size of `capacity + 1`.
 */
struct http_token {
    u64 *words;
    u8 *size;
    u32 capacity;
};

INLINE void token_clear(struct http_token token)
{
    /* Text of up to two words has touched only three. */
    if (*token.size > 2 * WORD_SIZE)
        __builtin_memset(token.words + 3, 0, token.capacity - 2 * WORD_SIZE);
    __builtin_memset(token.words, 0, 3 * sizeof(u64));
    *token.size = 0;
}

/* `word` is zero past its first `count` bytes. */
INLINE void token_add(struct http_token token, u64 word, u64 count)
{
    u64 size = opaque(*token.size);

    if (size < token.capacity)
        word_store((u8 *)token.words + size, word);
    *token.size = smaller(size + count, token.capacity + 1);
}

/* Adds a run to the token, and takes its stop. */
INLINE u32 token_gather(struct http_token token, struct http_window *window, http_stops *stops,
                        bool *after_cr)
{
    ROLLED
    for (u32 i = 0; i < HTTP_TOKEN_WORDS; i++) {
        u64 word = window_word(window, window->at);
        u64 marks = stops(word);

        if (marks) {
            u64 count = first_mark(marks);

            token_add(token, word_head(word, count), count);
            window->at += count;
            return window_take_stop(window, after_cr);
        }
        token_add(token, word, WORD_SIZE);
        window->at += WORD_SIZE;
    }
    return STOP_NONE;
}

INLINE u32 token_byte(struct http_token token, u64 index)
{
    index = opaque(index);
    return index < token.capacity ? ((const u8 *)token.words)[index] : 0;
}

/* Compares with a literal of up to four words in lower case, whatever the case of the token. */
#define TOKEN_IS(token, literal)                                                       \
    token_spells(token, sizeof(literal) - 1, WORD_AT(literal, 0), WORD_AT(literal, 1), \
                 WORD_AT(literal, 2), WORD_AT(literal, 3))

INLINE bool token_spells(struct http_token token, u32 size, u64 first, u64 second, u64 third,
                         u64 fourth)
{
    return *token.size == size && word_spells(token.words[0], first) &&
           (!second || word_spells(token.words[1], second)) &&
           (!third || word_spells(token.words[2], third)) &&
           (!fourth || word_spells(token.words[3], fourth));
}

#define HTTP_CUT_TOKEN_HASH 0

/* The same in any letter case. */
INLINE u64 token_hash(struct http_token token)
{
    u64 hash = 0;

    if (*token.size > token.capacity)
        return HTTP_CUT_TOKEN_HASH;
    ROLLED
    for (u32 i = 0; i < token.capacity / WORD_SIZE && i * WORD_SIZE < *token.size; i++)
        hash = hash_mix(hash + word_lower(token.words[i]));
    return hash + *token.size;
}

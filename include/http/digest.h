/*
 * The digest of a key: SipHash-1-3 of its value, fed in pieces.
 *
 * Spellings that an application takes for one key get one digest. Blanks at either end are dropped
 * and a run of them inside counts as one space. A short first word, such as the scheme of an
 * Authorization header, is put in lower case; `Bearer` is dropped, so a bare token names that key.
 */
#pragma once

#include "http/request.h"
#include "http/words.h"

#define SIPHASH_FINAL_ROUNDS 3

struct http_digest {
    u64 v0, v1, v2, v3;
    u64 tail; /* the last size % 8 bytes */
    u32 size;
    bool after_blank;
};

INLINE u64 rotate_left(u64 word, u32 bits)
{
    return word << bits | word >> (64 - bits);
}

INLINE void digest_round(struct http_digest *digest)
{
    u64 v0 = digest->v0 + digest->v1;
    u64 v2 = digest->v2 + digest->v3;
    u64 v1 = rotate_left(digest->v1, 13) ^ v0;
    u64 v3 = rotate_left(digest->v3, 16) ^ v2;

    v0 = rotate_left(v0, 32) + v3;
    v2 += v1;
    digest->v0 = v0;
    digest->v1 = rotate_left(v1, 17) ^ v2;
    digest->v2 = rotate_left(v2, 32);
    digest->v3 = rotate_left(v3, 21) ^ v0;
}

INLINE void digest_absorb(struct http_digest *digest, u64 word)
{
    digest->v3 ^= word;
    digest_round(digest);
    digest->v0 ^= word;
}

INLINE void digest_begin(struct http_digest *digest, const struct http_digest_key *key)
{
    digest->v0 = key->words[0] ^ 0x736f6d6570736575ULL;
    digest->v1 = key->words[1] ^ 0x646f72616e646f6dULL;
    digest->v2 = key->words[0] ^ 0x6c7967656e657261ULL;
    digest->v3 = key->words[1] ^ 0x7465646279746573ULL;
    digest->tail = 0;
    digest->size = 0;
    digest->after_blank = false;
}

INLINE void digest_append(struct http_digest *digest, u64 word, u32 count)
{
    u32 held = digest->size % WORD_SIZE;

    digest->size += count;
    digest->tail |= word << 8 * held;
    if (held + count >= WORD_SIZE) {
        digest_absorb(digest, digest->tail);
        digest->tail = word >> 1 >> (63 - 8 * held);
    }
}

INLINE void digest_settle_blank(struct http_digest *digest)
{
    digest->after_blank = false;
    if (digest->size < WORD_SIZE) {
        digest->tail = word_lower(digest->tail);
        if (digest->tail == WORD("bearer")) {
            digest->tail = 0;
            digest->size = 0;
        }
    }
    if (digest->size)
        digest_append(digest, ' ', 1);
}

/* Adds up to eight bytes, none of them blank. `word` is zero past the first `count`. */
INLINE void digest_add(struct http_digest *digest, u64 word, u32 count)
{
    if (UNLIKELY(digest->after_blank) && count)
        digest_settle_blank(digest);
    digest_append(digest, word, count);
}

/* The same, for where size matters more than speed. */
STAGE int http_digest_add(struct http_digest *digest, u64 word, u32 count)
{
    if (digest)
        digest_add(digest, word, count);
    return 0;
}

INLINE void digest_add_byte(struct http_digest *digest, u32 byte)
{
    if (byte <= ' ')
        digest->after_blank = true;
    else
        http_digest_add(digest, byte, 1);
}

INLINE u64 digest_end(struct http_digest *digest)
{
    digest_absorb(digest, digest->tail | (u64)digest->size << 56);
    digest->v2 ^= 0xff;
    UNROLLED
    for (u32 i = 0; i < SIPHASH_FINAL_ROUNDS; i++)
        digest_round(digest);

    u64 result = digest->v0 ^ digest->v1 ^ digest->v2 ^ digest->v3;

    /* The rounds can be run backwards, so the state would give the value away. */
    *digest = (struct http_digest){0};
    return result;
}

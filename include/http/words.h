/* Text, eight bytes at a time. The first byte of a word is its lowest. */
#pragma once

#include "base.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "words are loaded little-endian");

#define WORD_SIZE 8
#define EACH_BYTE(byte) (0x0101010101010101ULL * (byte))
#define CASE_BITS EACH_BYTE(0x20)

/* The verifier is quicker with a loop than with its copies. */
#ifdef __bpf__
#define ROLLED _Pragma("nounroll")
#define UNROLLED _Pragma("unroll")
#else
#define ROLLED
#define UNROLLED
#endif

/* Clang would split an access that it knows to be unaligned into bytes; the kernel needs none. */
#ifdef __bpf__
typedef u64 __attribute__((may_alias)) loose_word;
#else
typedef u64 __attribute__((may_alias, aligned(1))) loose_word;
#endif

INLINE u64 word_load(const u8 *bytes)
{
    return *(const loose_word *)bytes;
}

INLINE void word_store(u8 *bytes, u64 word)
{
    *(loose_word *)bytes = word;
}

/* Word `index` of a string literal, as a constant. */
#define WORD_AT(literal, index) word_of_text(literal, sizeof(literal) - 1, index)
#define WORD(literal) WORD_AT(literal, 0)

INLINE u64 word_of_text(const char *text, u64 size, u64 index)
{
    u64 word = 0;

    UNROLLED
    for (u64 i = 0; i < WORD_SIZE; i++)
        if (index * WORD_SIZE + i < size)
            word |= (u64)(u8)text[index * WORD_SIZE + i] << 8 * i;
    return word;
}

/* The first `count` bytes, which are fewer than eight. */
INLINE u64 word_head(u64 word, u64 count)
{
    return word & ((1ULL << 8 * count) - 1);
}

/* Marks are the top bits of bytes. The first mark is exact; later ones may be false. */
INLINE u64 mark_below(u64 word, u8 limit)
{
    return (word - EACH_BYTE(limit)) & ~word & EACH_BYTE(0x80);
}

/* `byte` is ASCII. This ends as mark_below() does, so that a union of marks shares that work. */
INLINE u64 mark_equal(u64 word, u8 byte)
{
    return ((word ^ EACH_BYTE(byte)) - EACH_BYTE(1)) & ~word & EACH_BYTE(0x80);
}

/* How many bytes come before the first mark. BPF has no instruction that counts zeros. */
INLINE u64 first_mark(u64 marks)
{
    return ((marks & -marks) >> 7) * 0x0001020304050607ULL >> 56;
}

/* The case bit of each byte that is from `first` to `last`. */
INLINE u64 case_bits_between(u64 word, u8 first, u8 last)
{
    u64 ascii = word & EACH_BYTE(0x7f);
    u64 inside = (ascii + EACH_BYTE(0x80 - first)) & ~(ascii + EACH_BYTE(0x7f - last));

    return (inside & ~word & EACH_BYTE(0x80)) >> 2;
}

INLINE u64 word_lower(u64 word)
{
    return word | case_bits_between(word, 'A', 'Z');
}

/* Compares with a constant in lower case, whatever the case of `word`. */
INLINE bool word_spells(u64 word, u64 lower)
{
    return (word | case_bits_between(lower, 'a', 'z')) == lower;
}

#define NOT_HEX 16

INLINE u32 hex_value(u32 byte)
{
    if (byte - '0' <= 9)
        return byte - '0';
    return (byte | 0x20) - 'a' <= 5 ? (byte | 0x20) - 'a' + 10 : NOT_HEX;
}

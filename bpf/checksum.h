/* Sums for the Internet checksum, of words as they lie in memory. */
#pragma once

#include "view.h"

#define CHECKSUM_CHUNK 512 /* the most that bpf_csum_diff() takes on Linux 6.1 */

INLINE u16 fold(u64 sum)
{
    sum = (u32)sum + (sum >> 32);
    sum = (sum & 0xffff) + (sum >> 16);
    sum = (sum & 0xffff) + (sum >> 16);
    return sum + (sum >> 16);
}

typedef __be32 __attribute__((may_alias)) wire_word;

INLINE u64 sum_words(const wire_word *words, u32 count)
{
    u64 sum = 0;

#pragma unroll
    for (u32 i = 0; i < count; i++)
        sum += words[i];
    return sum;
}

/* Sums from 1 to CHECKSUM_CHUNK bytes, and overwrites the next four if it is not that many. */
INLINE u32 sum_chunk(u8 *bytes, u64 size)
{
    size = size_within(size, CHECKSUM_CHUNK);
    if (size < CHECKSUM_CHUNK)
        *(u32 *)&bytes[size] = 0;
    return bpf_csum_diff(NULL, 0, (void *)bytes, (size + 3) & ~3ULL, 0);
}

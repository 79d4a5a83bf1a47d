/*
 * Lists and plan members, flattened into sorted ranges. Overlaps and expiry are settled when a
 * table is built, so a lookup finds one range and is done. A bit filter in front answers for most
 * unlisted addresses in one memory access.
 */
#pragma once

#include "address.h"

#define FOREVER 0xffffffffU

/* Holds from `start` up to the next range's start. Times are seconds of CLOCK_MONOTONIC. */
struct range {
    struct address start;
    u32 allowed_until; /* 0 when not allowed */
    u32 denied_until;  /* 0 when not denied */
    u16 quota;         /* in a table of members: the plan's quota, or 0 for no plan */
    u8 trusted_proxy;
    u8 unused[5];
};

/* A blob is an array map of cells, written once. */
union cell {
    struct range range;
    u8 bytes[sizeof(struct range)];
};

/*
 * A table fills consecutive cells of one blob: the filter's from `filter`, the ranges' from
 * `first`. The first range starts at address zero.
 */
struct range_table {
    u32 blob;
    u32 filter;
    u32 first;
    u32 count;       /* 0 for an empty table, which needs no blob */
    u32 filter_bits; /* the filter has 2 << filter_bits bits; from 8 to RANGE_FILTER_BITS_MAX */
};

#define RANGE_FILTER_BITS_MAX 24
#define RANGE_SEARCH_STEPS 24 /* so a table holds up to 2^24 ranges */
#define BITS_PER_CELL (sizeof(union cell) * 8)

/*
 * The filter bit that is set if anything is listed near `address`: bit `n % 8` of byte `n / 8`.
 * It grows with the address within each family.
 */
INLINE u32 range_filter_bit(const struct address *address, u32 filter_bits)
{
    if (address_is_ipv4(address))
        return (u32)address->low >> (32 - filter_bits);
    return 1U << filter_bits | (u32)(address->high >> (64 - filter_bits));
}

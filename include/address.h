/* One type for every client: an IPv6 address, an IPv4-mapped one, or the digest of a key. */
#pragma once

#include "base.h"

/* A 128-bit number in host order, so that it compares and masks as it reads. */
struct address {
    u64 high;
    u64 low;
};

/* `length` counts from the top of all 128 bits: an IPv4 /24 has length 120. */
struct prefix {
    struct address address;
    u32 length;
};

#define ADDRESS_BITS 128
#define IPV4_OFFSET_BITS 96
#define IPV4_MAPPED 0xffffULL

/* Digests live in 100::/64, which RFC 6666 reserves for discarding, so lists can hold them too. */
#define DIGEST_SPACE 0x0100000000000000ULL

INLINE struct address address_from_ipv4(u32 host_order)
{
    return (struct address){0, IPV4_MAPPED << 32 | host_order};
}

INLINE struct address address_from_digest(u64 digest)
{
    return (struct address){DIGEST_SPACE, digest};
}

INLINE bool address_is_ipv4(const struct address *address)
{
    return !(address->high | (address->low >> 32 ^ IPV4_MAPPED));
}

INLINE bool address_is_digest(const struct address *address)
{
    return address->high == DIGEST_SPACE;
}

INLINE bool address_equal(const struct address *a, const struct address *b)
{
    return !((a->high ^ b->high) | (a->low ^ b->low));
}

INLINE bool address_less(const struct address *a, const struct address *b)
{
    return a->high != b->high ? a->high < b->high : a->low < b->low;
}

INLINE struct address address_mask(u32 length)
{
    if (length > 64)
        return (struct address){~0ULL, ~0ULL << (ADDRESS_BITS - length)};
    return (struct address){length ? ~0ULL << (64 - length) : 0, 0};
}

INLINE struct address address_and(const struct address *address, const struct address *mask)
{
    return (struct address){address->high & mask->high, address->low & mask->low};
}

INLINE bool prefix_contains(const struct prefix *prefix, const struct address *address)
{
    struct address mask = address_mask(prefix->length);
    struct address network = address_and(address, &mask);

    return address_equal(&network, &prefix->address);
}

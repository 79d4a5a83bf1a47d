/* Who sends each packet of a flood. Test runs and the packet socket draw from the same code. */
#pragma once

#include "base.h"

#define FRAME_WORDS 10
#define OFFENDER_EVERY 64

enum spread {
    SPREAD_EVEN,     /* at random */
    SPREAD_ZIPF,     /* each doubling of the rank sends as much as the one before */
    SPREAD_OFFENDER, /* at random, but one packet in OFFENDER_EVERY is from one source */
    SPREAD_PAIRS,    /* in turn, twice each */
};

enum families {
    ONLY_IPV4,
    ONLY_IPV6,
    BOTH_FAMILIES,
};

struct traffic {
    u64 frames[2][FRAME_WORDS]; /* IPv4 and IPv6, which differ in their first word */
    u32 source_bits;
    u32 spread;
    u32 families;
};

struct sender {
    u32 address; /* odd, so that a list of even ones is searched and never matches */
    u32 seq;
    u16 port;
    bool ipv6;
};

INLINE struct sender sender_of(const struct traffic *traffic, u64 number)
{
    u64 random = number * 0x9e3779b97f4a7c15ULL;

    random = (random ^ random >> 32) * 0xd6e8feb86659fd93ULL;
    u32 mask = (1U << traffic->source_bits) - 1;
    u32 rank = random >> 40 & mask;

    if (traffic->spread == SPREAD_ZIPF)
        rank = (rank | (mask + 1)) >> (1 + ((u16)(random >> 24) * traffic->source_bits >> 16));
    else if (traffic->spread == SPREAD_OFFENDER && number % OFFENDER_EVERY == 0)
        rank = 0;
    else if (traffic->spread == SPREAD_PAIRS)
        rank = number / 2 & mask;
    return (struct sender){
        .address = (2 * rank + 1) * 0x9e3779b1U,
        .seq = random >> 8,
        .port = random >> 16 | 1024,
        .ipv6 = traffic->families == BOTH_FAMILIES ? rank & 1 : traffic->families == ONLY_IPV6,
    };
}

enum {
    IP_AT = 14,
    IPV4_SOURCE_AT = IP_AT + 12,
    IPV4_TCP_AT = IP_AT + 20,
    IPV6_SOURCE_AT = IP_AT + 8,
    IPV6_TCP_AT = IP_AT + 40,
    TCP_SEQ_AT = 4,
};

typedef u16 __attribute__((may_alias)) field16;
typedef u32 __attribute__((may_alias)) field32;
typedef u64 __attribute__((may_alias)) field64;

/* Each field is stored whole, or a subject that loads it would stall. IPv6 senders get a /64. */
INLINE void put_sender(u8 *frame, const struct sender *sender)
{
    u8 *tcp = frame + (sender->ipv6 ? IPV6_TCP_AT : IPV4_TCP_AT);

    if (sender->ipv6)
        *(field64 *)(frame + IPV6_SOURCE_AT) =
            __builtin_bswap64(0x20010db8ULL << 32 | sender->address);
    else
        *(field32 *)(frame + IPV4_SOURCE_AT) = __builtin_bswap32(sender->address);
    *(field16 *)tcp = __builtin_bswap16(sender->port);
    *(field32 *)(tcp + TCP_SEQ_AT) = sender->seq;
}

/* What the textbook limiter is set to, and what it has done. */
struct textbook_rule {
    u64 ns_per_token;
    u64 burst;
    u16 port;
};

struct textbook_counters {
    u64 passed;
    u64 dropped;
};

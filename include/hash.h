/* Fast keyed hashes that turn clients and connections into short table keys. */
#pragma once

#include "address.h"

/* Random, made once for an instance. Hashes made with it are never shown. */
struct hash_seed {
    u64 high;
    u64 low;
};

#define HASH_MULTIPLIER 0x9e3779b97f4a7c15ULL

/* A bijection, so distinct words never collide. */
INLINE u64 hash_mix(u64 word)
{
    word = (word ^ word >> 32) * HASH_MULTIPLIER;
    word = (word ^ word >> 29) * HASH_MULTIPLIER;
    return word ^ word >> 32;
}

INLINE u64 hash_address(const struct hash_seed *seed, const struct address *address)
{
    u64 high = address->high ? hash_mix(address->high ^ seed->high) : 0;

    return hash_mix(high ^ address->low ^ seed->low);
}

/* The key of `client`'s bucket under the rule or plan that has this salt. */
INLINE u64 bucket_key(const struct hash_seed *seed, const struct address *client, u64 salt)
{
    return hash_address(seed, client) ^ salt;
}

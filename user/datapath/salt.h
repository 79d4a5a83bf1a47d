/* Hashes of names that have no secret, and are the same on every host and in every version. */
#pragma once

#include "hash.h"

/* The low bits of a salt are clear, for SALT_STRIKES and the like. */
#define SALT_ASIDE_BITS 0xfULL

static inline u64 salt_add(u64 salt, u64 number)
{
    return hash_mix((salt + HASH_MULTIPLIER) ^ number);
}

static inline u64 salt_add_text(u64 salt, const char *text)
{
    for (; *text; text++)
        salt = salt_add(salt, (u8)*text);
    return salt_add(salt, 0);
}

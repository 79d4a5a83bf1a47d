/* From a client and a quota to the key of their bucket, and back. */
#pragma once

#include "buckets.h"
#include "datapath/instance.h"

extern const char *const bucket_table_names[BUCKET_TABLES];

/* The key under `quota` of the prefix or digest that `client` is in, as if it were not shared. */
u64 key_of_client(const struct instance *instance, u16 quota, const struct address *client);

/* The live quotas, by salt. */
struct salts {
    struct hash_seed seed;
    struct salted_quota {
        u64 salt;
        u16 quota;
        u16 rule;
    } items[MAX_QUOTAS];
    size_t count;
};

void salts_read(const struct instance *instance, struct salts *salts);

/*
 * The quota that keeps `client` under this key, whatever index it had when the entry was made; NULL
 * if it is gone. `aside` gets the SALT_* that was folded in, or 0.
 */
const struct salted_quota *salts_find(const struct salts *salts, u64 key,
                                      const struct address *client, u8 *aside);

/*
 * Spending on its way between the datapath and the fleet's server.
 *
 * It travels in numbered batches. A host sends one batch until the server has it, and meanwhile
 * leaves the rest in the kernel. Readers skip a number that they have seen. So a retry neither
 * loses nor doubles anything.
 *
 * The levels of its buckets follow, for hosts that join later. They are measured once the feed has
 * been read. One may still overwrite a later level from another host; but that host's spending is
 * then in the next reading of the feed, and the level is stored again.
 */
#pragma once

#include "agent/fleet_redis.h"
#include "datapath/fleet.h"
#include "datapath/keys.h"
#include "datapath/live.h"

#define BATCH_RECORDS (8 * FLEET_RECORDS)
#define PEERS_MAX 1024
#define STORED_BITS 18

struct batch {
    u64 seal;
    u64 host; /* random, and new with each worker */
    u64 number;
    u64 taken_at_ms; /* by the server's clock */
    struct batch_record {
        u64 salt;
        struct address client;
        u64 amount;
        u64 age_ms; /* of its first part, when it was taken */
    } records[BATCH_RECORDS];
};

struct sharing {
    struct redis *redis;
    const struct instance *instance;
    const struct live_rules *live;
    struct exchange exchange;
    struct salts salts;
    u64 loaded_salts[MAX_QUOTAS]; /* whose levels have been picked up, by quota */

    bool pending; /* the server may not have `outgoing` yet */
    size_t count;
    struct batch outgoing;

    /* Whose levels were stored last round, by a hash: a collision costs one needless store. */
    bool just_stored[1 << STORED_BITS];
    bool stored_any;
    size_t due_count;
    struct batch_record due[2 * BATCH_RECORDS];

    struct batch incoming;
    u64 lag_at_ns;
    struct peer {
        u64 host;
        u64 number;
        u64 heard_at_ns;
    } peers[PEERS_MAX];
    u64 sent;
    u64 folded;
};

/* Call it at the start, and whenever the rules change. */
void sharing_use_rules(struct sharing *sharing, const struct live_rules *live);

/* Makes the next batch, unless one is pending. An empty one only shows that this host is alive. */
void sharing_take(struct sharing *sharing, bool even_if_empty);
size_t sharing_batch_size(const struct sharing *sharing);

/* The server has the pending batch, and the feed has been read. It stores the levels. */
void sharing_confirm(struct sharing *sharing);

/* Folds a batch from the feed. The last of it waits for sharing_flush. */
void sharing_fold(struct sharing *sharing, const redisReply *value);
void sharing_flush(struct sharing *sharing);

/* Picks up the stored levels of every fleet rule, or only of those that are new. */
void sharing_load_levels(struct sharing *sharing, bool again);

/* Those heard from lately, and this one. */
u64 sharing_count_hosts(const struct sharing *sharing);

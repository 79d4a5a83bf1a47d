/* Carries bans between the supervisor's ledger and the fleet's server. */
#pragma once

#include "agent/fleet_notes.h"
#include "agent/fleet_redis.h"

#define BANS_KEY "bans"
#define PARCEL_BANS 2048

/* What goes to the server in one round. */
struct ban_parcel {
    size_t count;
    struct stored_ban {
        u64 seal;
        struct ban_record ban;
    } bans[PARCEL_BANS];
    size_t forgotten_count;
    struct ban_record forgotten[PARCEL_BANS];
};

/* Fills the parcel from the supervisor's notes. Returns whether more may wait. */
bool bans_gather(struct ban_parcel *parcel, struct notes *notes, const struct redis *redis);

/* Queues what the parcel changes in the stored roll, and returns the number of writes. */
size_t bans_queue(const struct ban_parcel *parcel, struct redis *redis);

/* Hands the supervisor the bans in a value from the feed. */
void bans_deliver(struct notes *notes, struct redis *redis, const redisReply *value);

/* Hands it the whole roll, which it answers with all that the server lacks. */
void bans_call_roll(struct notes *notes, struct redis *redis);

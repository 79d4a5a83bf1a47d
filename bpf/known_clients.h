/*
 * Forged sources can spend a global rule. So it keeps a second bucket, which only real traffic
 * spends, and judges by that one the clients that have lately completed a handshake. What either
 * bucket admits is charged to the other too, once it is known to be real.
 */
#pragma once

#include "bucket_tables.h"
#include "fleet_queue.h"

INLINE bool guards_against_forgery(const struct workspace *work, const struct rule *rule)
{
    return rule->key == KEY_GLOBAL && work->question.stage < STAGE_OPEN;
}

/* Moves a global rule's claim to the second bucket, if its client is known. */
STAGE int favour_if_known(struct workspace *work, struct claim *claim)
{
    struct cpu *cpu = work ? cpu_of(work) : NULL;

    if (!cpu || !claim)
        return 0;
    const u32 *seen = table_find(&known_clients, work->question.client_hash);

    claim->as_known_client = seen && coarse_seconds(cpu) < *seen + KNOWN_FOR_SECONDS;
    if (claim->as_known_client)
        claim->key ^= SALT_KNOWN_CLIENTS;
    else
        work->ruling.newcomer = true;
    return 0;
}

/* Charges the bucket that did not judge `claim`. */
STAGE int charge_other_bucket(struct workspace *work, const struct claim *claim,
                              const struct rate *rate)
{
    const struct config *config = work ? config_of(work) : NULL;

    if (!config || !claim || !rate)
        return 0;
    struct claim *other = &work->side_claim;

    *other = *claim;
    other->key ^= SALT_KNOWN_CLIENTS;
    struct bucket *bucket = bucket_of(work, other, true);

    if (meter_force(&bucket->meter, log_of(work, other, rate, true), rate, work->question.cost,
                    instant_from(&work->now), rate->capacity) &&
        is_fleet_claim(config, other))
        note_spent(work, other, bucket);
    return 0;
}

INLINE void remember_client(const struct workspace *work)
{
    u64 key = work->packet.client_hash;
    u32 now = work->now.now_ns / NS_PER_SECOND;
    u32 *seen = table_find(&known_clients, key);

    if (seen)
        *seen = now;
    else
        bpf_map_update_elem(&known_clients, &key, &now, BPF_NOEXIST);
}

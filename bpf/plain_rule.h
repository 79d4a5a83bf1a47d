/*
 * Admits a packet or a SYN under one plain rule: a bucket for each source, at any destination.
 * That is most of what the gate admits, and this needs no workspace for it. It never refuses:
 * false decides nothing and charges nothing, and judge() is asked next.
 */
#pragma once

#include "judge.h"
#include "sightings.h"

INLINE bool is_plain(const struct rule *rule, const struct quota *quota)
{
    return !(rule->destinations.count | rule->members.count | quota->shared) &&
           quota->rate.capacity;
}

/* `now_ns` is the coarse time. */
INLINE bool take_plainly(const struct scene *scene, struct meter *meter, const struct quota *quota,
                         u64 cost, u64 now_ns)
{
    const struct rate *rate = &quota->rate;

    if (LIKELY(rate->algorithm == ALGORITHM_TOKEN_BUCKET))
        return meter_take_tokens(meter, rate, cost,
                                 LIKELY(quota->coarse) ? now_ns : bpf_ktime_get_ns());
    return algorithm_is_window(rate->algorithm) &&
           meter_take_in_window(meter, rate, cost, now_ns, scene->control->wall_offset_ns);
}

INLINE bool charge_plainly(const struct scene *scene, const struct packet *packet, u32 slot)
{
    const struct rule *rule = rule_at(scene->config, slot);
    const struct quota *quota = quota_at(scene->config, slot);

    if (UNLIKELY(!is_plain(rule, quota)))
        return false;
    struct claim claim = {client_under(rule, &packet->ends.client), .table = TABLE_UNPROVEN};

    claim.key =
        key_of(&claim.client, &packet->ends.client, packet->client_hash, scene->control, quota);
    u64 now_ns = coarse_now(scene->cpu);
    struct account account = ready_account(now_ns, scene->cpu, quota, &claim);
    struct bucket *bucket = account.bucket;

    if (UNLIKELY(!bucket)) {
        if (!account.first_sighting)
            return false;
        defer_bucket(now_ns, scene->cpu, account.first_sighting, &claim);
    } else {
        u64 cost = rule->count == COUNT_BYTES ? packet->bytes : packet->segments;

        if (UNLIKELY(!take_plainly(scene, &bucket->meter, quota, cost, now_ns)))
            return false;
        add_to_count(&bucket->passed, packet->segments, rule->count != COUNT_CONNECTIONS);
        if (UNLIKELY(rule->fleet) && add_unshared(bucket, cost))
            queue_bucket(bucket, claim.key, claim.table, now_ns, is_in_doubt(quota, bucket));
    }
    count_verdict(scene->cpu, slot, VERDICT_PASS, packet->segments, packet->bytes);
    return true;
}

/* `as_connection` says that the packet is a SYN, and that the rule counts connections. */
INLINE bool admits_plainly(const struct scene *scene, const struct packet *packet, u32 slot,
                           bool as_connection)
{
    if (UNLIKELY((as_connection && is_resent_syn(sighting_of(packet), packet)) ||
                 !charge_plainly(scene, packet, slot)))
        return false;
    if (as_connection || packet->kind == PACKET_UDP)
        note_inbound(packet, scene->cpu, false);
    return true;
}

/*
 * Admits a packet or a SYN under plain rules: a bucket for each source, at any destination. That
 * is most of what the gate admits, and it takes no question and no ruling. Nothing here refuses:
 * false decides nothing and charges nothing, and judge() is asked next.
 */
#pragma once

#include "judge.h"
#include "sightings.h"

/* What one rule is to charge for one packet. */
struct plain_charge {
    const struct rule *rule;
    const struct quota *quota;
    struct claim claim;
    struct account account;
    u64 now_ns; /* coarse */
};

INLINE bool is_plain(const struct rule *rule, const struct quota *quota)
{
    return !(rule->destinations.count | rule->members.count | quota->shared) &&
           quota->rate.capacity;
}

INLINE u64 plain_cost(const struct plain_charge *charge, const struct packet *packet)
{
    return charge->rule->count == COUNT_BYTES ? packet->bytes : packet->segments;
}

INLINE bool prepare_plainly(struct plain_charge *charge, const struct scene *scene,
                            const struct packet *packet, u32 slot)
{
    struct claim *claim = &charge->claim;

    charge->rule = rule_at(scene->config, slot);
    charge->quota = quota_at(scene->config, slot);
    if (UNLIKELY(!is_plain(charge->rule, charge->quota)))
        return false;
    *claim = (struct claim){client_under(charge->rule, &packet->ends.client), .quota = slot,
                            .table = TABLE_UNPROVEN};
    claim->key = key_of(&claim->client, &packet->ends.client, packet->client_hash, scene->control,
                        charge->quota);
    charge->now_ns = coarse_now(scene->cpu);
    charge->account = ready_account(charge->now_ns, scene->cpu, charge->quota, claim);
    return LIKELY(charge->account.bucket) || charge->account.first_sighting;
}

INLINE bool take_plainly(const struct plain_charge *charge, const struct scene *scene,
                         const struct packet *packet)
{
    const struct rate *rate = &charge->quota->rate;
    struct bucket *bucket = charge->account.bucket;

    if (UNLIKELY(!bucket))
        return true;
    if (LIKELY(rate->algorithm == ALGORITHM_TOKEN_BUCKET))
        return meter_take_tokens(&bucket->meter, rate, plain_cost(charge, packet),
                                 LIKELY(charge->quota->coarse) ? charge->now_ns
                                                               : bpf_ktime_get_ns());
    return algorithm_is_window(rate->algorithm) &&
           meter_take_in_window(&bucket->meter, rate, plain_cost(charge, packet), charge->now_ns,
                                scene->control->wall_offset_ns);
}

INLINE void count_plainly(const struct plain_charge *charge, const struct scene *scene,
                          const struct packet *packet)
{
    const struct claim *claim = &charge->claim;
    struct bucket *bucket = charge->account.bucket;

    if (LIKELY(bucket)) {
        add_to_count(&bucket->passed, packet->segments, charge->rule->count != COUNT_CONNECTIONS);
        if (UNLIKELY(charge->rule->fleet) && add_unshared(bucket, plain_cost(charge, packet)))
            queue_bucket(bucket, claim->key, claim->table, charge->now_ns,
                         is_in_doubt(charge->quota, bucket));
    } else if (charge->account.first_sighting) {
        defer_bucket(charge->now_ns, scene->cpu, charge->account.first_sighting, claim);
    }
    count_verdict(scene->cpu, claim->quota, VERDICT_PASS, packet->segments, packet->bytes);
}

/* `as_connection` says that the packet is a SYN, and that the rule counts connections. */
INLINE bool admits_plainly(const struct scene *scene, const struct packet *packet, u32 slot,
                           bool as_connection)
{
    struct plain_charge charge;

    if (UNLIKELY((as_connection && is_resent_syn(sighting_of(packet), packet)) ||
                 !prepare_plainly(&charge, scene, packet, slot) ||
                 !take_plainly(&charge, scene, packet)))
        return false;
    count_plainly(&charge, scene, packet);
    if (as_connection || packet->kind == PACKET_UDP)
        note_inbound(packet, scene->cpu, false);
    return true;
}

/* For the workspace's packet, under two packet rules, such as one of packets and one of bytes. */
STAGE int admits_by_pair(struct workspace *work)
{
    struct scene scene;
    struct plain_charge first;
    struct plain_charge second;

    if (!work || !find_scene(work, &scene))
        return false;
    const struct packet *packet = &work->packet;
    const u8 *slots = service_at(scene.config, packet->service)->rules;

    if (!prepare_plainly(&first, &scene, packet, slots[0]) || !first.quota->coarse ||
        !prepare_plainly(&second, &scene, packet, slots[1]) ||
        !take_plainly(&first, &scene, packet))
        return false;
    /* Giving it back is safe: meanwhile only the same client can have missed it. */
    if (!take_plainly(&second, &scene, packet)) {
        if (first.account.bucket)
            meter_refund(&first.account.bucket->meter, NULL, &first.quota->rate,
                         plain_cost(&first, packet), (struct instant){first.now_ns, 0});
        return false;
    }
    count_plainly(&first, &scene, packet);
    count_plainly(&second, &scene, packet);
    if (packet->kind == PACKET_UDP)
        note_inbound(packet, scene.cpu, false);
    return true;
}

/* The gate: lists, bans and the rules whose refusal is a drop. It runs at one hook, XDP or TC. */
#pragma once

#include "sightings.h"
#include "verdict_cache.h"

#define SYNS_LOOKED_AT 64 /* for each cached verdict */

INLINE u16 service_for(const struct config *config, const struct packet *packet)
{
    if (LIKELY(packet->kind == PACKET_TCP))
        return config->tcp_services[packet->ends.server_port];
    if (LIKELY(packet->kind == PACKET_UDP))
        return config->udp_services[packet->ends.server_port];
    if (packet->kind == PACKET_ICMP)
        return config->icmp_service;
    return packet->kind == PACKET_OTHER ? config->other_service : 0;
}

/* Judges a SYN by the connection rules. One that is sent again was paid for the first time. */
INLINE bool admits_syn(struct workspace *work, struct cpu *cpu, const struct service *service)
{
    struct sighting *sighting = sighting_of(&work->packet);

    if (is_resent_syn(sighting, &work->packet)) {
        sighting->credits--;
        clear_ruling(work);
        return true;
    }
    if (!judge(work, service, STAGE_CONNECTION))
        return false;
    note_inbound(work, cpu);
    return true;
}

/* The gate takes up to three looks at a packet, each dearer than the last. */
enum outlook {
    OUTLOOK_PASS,
    OUTLOOK_DROP,
    OUTLOOK_UNSURE,
};

/* An admitted connection's SYN, and a reply to the host, are not part of their sender's flood. */
INLINE bool is_spared(const struct cached_verdict *verdict, const struct control *control,
                      const struct packet *packet)
{
    /* Past this the sender is flooding, and not worth a look at a table too big for the cache. */
    if (verdict->syn_only)
        return verdict->pending < SYNS_LOOKED_AT && is_resent_syn(sighting_of(packet), packet);
    if (LIKELY(!calls_out(control, packet)) || verdict->reason >= MAX_RULES)
        return false;
    const struct sighting *sighting = sighting_of(packet);

    return sighting && sighting->kind == SIGHTING_OUTBOUND && sighting->credits;
}

INLINE bool dropped_by_cache(struct workspace *work, const struct control *control)
{
    u64 tag = verdict_tag(&work->packet);
    struct cpu *cpu = cpu_of(work);
    struct cached_verdict *verdict = cpu ? cached_verdict_for(work, cpu, tag) : NULL;

    if (!verdict || UNLIKELY(is_spared(verdict, control, &work->packet)))
        return false;
    count_cached_drop(cpu, verdict, &work->packet);
    return true;
}

/* Settles a flood, and what nothing names, without a call. The packet's service must be set. */
INLINE enum outlook first_look(struct workspace *work, const struct control *control,
                               const struct config *config)
{
    struct packet *packet = &work->packet;

    if (!packet->service) {
        /* Its ports may be a rule's, or its sender banned, and no real client sends the like. */
        if (UNLIKELY(packet->kind == PACKET_HIDDEN) &&
            (config->has_lists || config->has_tcp_rules || config->has_udp_rules)) {
            tally(work, TALLY_UNREADABLE);
            return OUTLOOK_DROP;
        }
        if (LIKELY(!config->has_lists) || packet->kind == PACKET_EXEMPT ||
            packet->kind == PACKET_TOO_BIG)
            return OUTLOOK_PASS;
    }
    hash_packet(packet, &control->seed);
    if (dropped_by_cache(work, control))
        return OUTLOOK_DROP;
    const struct service *service = service_at(config, packet->service);

    /* The packet and connection stages come first, and the later ones are not the gate's. */
    return service->stage_start[STAGE_OPEN] || service->flags & SERVICE_BANS || config->has_lists
               ? OUTLOOK_UNSURE
               : OUTLOOK_PASS;
}

/* Lists, bans and packet rules. */
INLINE enum outlook second_look(struct workspace *work, const struct control *control,
                                const struct config *config)
{
    const struct packet *packet = &work->packet;
    struct cpu *cpu = cpu_of(work);
    const struct service *service = service_at(config, packet->service);
    enum standing standing = standing_of(work, config, &packet->ends.client);

    if (!cpu || is_never_limited(standing))
        return OUTLOOK_PASS;
    if (standing != STANDING_UNLISTED) {
        cache_listed(work, tally_for_listed(standing));
        return OUTLOOK_DROP;
    }
    if (!packet->service)
        return OUTLOOK_PASS;
    ask_about_packet(work, STAGE_PACKET);
    if (UNLIKELY(service->flags & SERVICE_BANS) && is_banned(work)) {
        cache_listed(work, TALLY_AUTO_BANNED);
        return OUTLOOK_DROP;
    }
    bool counts_syns = service_has_stage(service, STAGE_CONNECTION);
    struct sighting *sighting =
        counts_syns || calls_out(control, packet) ? sighting_of(packet) : NULL;

    if (sighting && spend_reply_credit(sighting, cpu, packet))
        return OUTLOOK_PASS;
    /* The handshake is over, so the same SYN again would be a new connection. */
    if (sighting && sighting->kind == SIGHTING_SYN && packet->flags & TCP_ACK)
        sighting->kind = SIGHTING_NONE;
    if (service_has_stage(service, STAGE_PACKET)) {
        /* Inline, since a call costs as much as the lookup on some processors. */
        if (has_one_rule(service, STAGE_PACKET)
                ? !judge_by_one_in(work, control, config, cpu, first_rule(service, STAGE_PACKET))
                : !judge_by_all(work)) {
            drop_refused(work);
            return OUTLOOK_DROP;
        }
        if (packet->kind == PACKET_UDP)
            note_inbound(work, cpu);
    }
    return counts_syns && is_syn(packet) && !(service->flags & SERVICE_ANSWERS) ? OUTLOOK_UNSURE
                                                                                : OUTLOOK_PASS;
}

/* For a SYN whose connection rules only drop. */
INLINE enum outlook third_look(struct workspace *work, const struct config *config)
{
    struct cpu *cpu = cpu_of(work);

    ask_about_packet(work, STAGE_CONNECTION);
    if (!cpu || admits_syn(work, cpu, service_at(config, work->packet.service)))
        return OUTLOOK_PASS;
    drop_refused(work);
    return OUTLOOK_DROP;
}

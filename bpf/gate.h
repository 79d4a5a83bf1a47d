/* The gate: lists, bans and the rules whose refusal is a drop. It runs at one hook, XDP or TC. */
#pragma once

#include "drops.h"
#include "plain_rule.h"

INLINE u16 service_for(const struct config *config, const struct packet *packet)
{
    if (LIKELY(packet->kind == PACKET_TCP))
        return config->tcp_services[port_index(packet)];
    if (LIKELY(packet->kind == PACKET_UDP))
        return config->udp_services[port_index(packet)];
    if (packet->kind == PACKET_ICMP)
        return config->icmp_service;
    return packet->kind == PACKET_OTHER ? config->other_service : 0;
}

INLINE void identify_packet(struct packet *packet, const struct scene *scene)
{
    packet->service = service_for(scene->config, packet);
    hash_packet(packet, &scene->control->seed);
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
    note_inbound(&work->packet, cpu, work->ruling.newcomer);
    return true;
}

/* The gate takes up to three looks at a packet, each dearer than the last. */
enum outlook {
    OUTLOOK_DROP,
    OUTLOOK_DONE,       /* it passes, and this hook has no more to do with it */
    OUTLOOK_ADMITTED,   /* by the gate */
    OUTLOOK_UP_TO_PAIR, /* only its two packet rules are left to ask */
    OUTLOOK_UNSURE,
    OUTLOOK_UNSEEN,
};

/* Whether it is a SYN whose connection rules only drop. TC judges the others, and answers. */
INLINE bool is_gated_syn(const struct service *service, const struct packet *packet)
{
    return UNLIKELY(service_has_stage(service, STAGE_CONNECTION)) && is_syn(packet) &&
           !(service->flags & SERVICE_ANSWERS);
}

/* Whether the packet is a reply to the host, which goes free. */
INLINE bool answers_host(const struct scene *scene, const struct service *service,
                         const struct packet *packet)
{
    bool may_end_handshake = service_has_stage(service, STAGE_CONNECTION) && !is_syn(packet);
    struct sighting *sighting = UNLIKELY(may_end_handshake || calls_out(scene->control, packet))
                                    ? sighting_of(packet)
                                    : NULL;

    if (!sighting)
        return false;
    /* The handshake is over, so the same SYN again would be a new connection. */
    if (sighting->kind == SIGHTING_SYN && packet->flags & TCP_ACK)
        sighting->kind = SIGHTING_NONE;
    return spend_reply_credit(sighting, scene->cpu, packet);
}

/* Settles a flood, and what nothing names. The packet must have been identified. */
INLINE enum outlook first_look(const struct scene *scene, const struct packet *packet)
{
    const struct config *config = scene->config;

    if (UNLIKELY(!packet->service)) {
        /* Its ports may be a rule's, or its sender banned, and no real client sends the like. */
        if (UNLIKELY(packet->kind == PACKET_HIDDEN) &&
            (config->has_lists || config->has_tcp_rules || config->has_udp_rules)) {
            scene->cpu->tallies[TALLY_UNREADABLE]++;
            return OUTLOOK_DROP;
        }
        if (LIKELY(!config->has_lists) || packet->kind == PACKET_EXEMPT ||
            packet->kind == PACKET_TOO_BIG)
            return OUTLOOK_ADMITTED;
    }
    return dropped_by_cache(scene, packet) ? OUTLOOK_DROP : OUTLOOK_UNSURE;
}

/* Passes what is on no list, if it has no rule here or one plain rule admits it. */
INLINE enum outlook second_look(const struct scene *scene, const struct packet *packet)
{
    const struct service *service = service_at(scene->config, packet->service);

    if (UNLIKELY(may_be_listed(scene->config, &packet->ends.client) ||
                 has_live_bans(scene, service)))
        return OUTLOOK_UNSURE;
    /* The packet and connection stages come first, and the later ones are not the gate's. */
    if (!service->stage_start[STAGE_OPEN] || answers_host(scene, service, packet))
        return OUTLOOK_ADMITTED;
    bool gated_syn = is_gated_syn(service, packet);
    u32 rules =
        gated_syn ? service->stage_start[STAGE_OPEN] : service->stage_start[STAGE_CONNECTION];

    if (!rules)
        return OUTLOOK_ADMITTED;
    if (UNLIKELY(rules > 1))
        return rules == 2 && !gated_syn ? OUTLOOK_UP_TO_PAIR : OUTLOOK_UNSURE;
    return LIKELY(admits_plainly(scene, packet, service->rules[0], gated_syn)) ? OUTLOOK_ADMITTED
                                                                               : OUTLOOK_UNSURE;
}

INLINE bool admits_by_rules(struct workspace *work, struct cpu *cpu, const struct service *service)
{
    const struct packet *packet = &work->packet;

    if (service_has_stage(service, STAGE_PACKET)) {
        if (!judge(work, service, STAGE_PACKET))
            return false;
        if (packet->kind == PACKET_UDP)
            note_inbound(packet, cpu, false);
    }
    if (!is_gated_syn(service, packet))
        return true;
    ask_about_packet(work, STAGE_CONNECTION);
    return admits_syn(work, cpu, service);
}

/* Lists, bans and all of the gate's rules, for the workspace's packet. */
STAGE int third_look(struct workspace *work)
{
    struct scene scene;

    if (!work || !find_scene(work, &scene))
        return OUTLOOK_ADMITTED;
    const struct packet *packet = &work->packet;
    const struct service *service = service_at(scene.config, packet->service);
    enum standing standing = standing_of(work, scene.config, &packet->ends.client);

    if (is_never_limited(standing))
        return OUTLOOK_ADMITTED;
    if (standing != STANDING_UNLISTED) {
        cache_listed(work, tally_for_listed(standing));
        return OUTLOOK_DROP;
    }
    ask_about_packet(work, STAGE_PACKET);
    if (UNLIKELY(service->flags & SERVICE_BANS) && is_banned(work)) {
        cache_listed(work, TALLY_AUTO_BANNED);
        return OUTLOOK_DROP;
    }
    if (!packet->service || answers_host(&scene, service, packet) ||
        admits_by_rules(work, scene.cpu, service))
        return OUTLOOK_ADMITTED;
    drop_refused(work);
    return OUTLOOK_DROP;
}

/* For the workspace's packet, of which `outlook` is what is known so far. */
INLINE bool gate_admits(const struct scene *scene, struct workspace *work, enum outlook outlook)
{
    if (outlook == OUTLOOK_UNSEEN) {
        outlook = first_look(scene, &work->packet);
        if (outlook == OUTLOOK_UNSURE)
            outlook = second_look(scene, &work->packet);
    }
    if (outlook == OUTLOOK_UP_TO_PAIR)
        outlook = admits_by_pair(work) ? OUTLOOK_ADMITTED : OUTLOOK_UNSURE;
    if (outlook == OUTLOOK_UNSURE)
        outlook = third_look(work);
    return outlook != OUTLOOK_DROP;
}

/*
 * The inline looks at a frame of the usual shape. It is parsed into registers, where what they do
 * not use costs nothing. Only a packet that needs more is parsed again, into the workspace.
 */
#pragma once

#include "gate.h"
#include "hooks.h"

enum hook {
    AT_XDP,
    AT_TC,
    AT_TC_AFTER_XDP, /* which has been the gate */
};

INLINE enum outlook before_looking(enum hook hook)
{
    return hook == AT_TC_AFTER_XDP ? OUTLOOK_ADMITTED : OUTLOOK_UNSEEN;
}

INLINE bool is_followed(const struct control *control, const struct packet *packet, u32 flags)
{
    return flags & (SERVICE_TRACKED | SERVICE_ANSWERS) ||
           control->ports[port_index(packet)] & PORT_FOLLOWED;
}

INLINE enum outlook glance_at(struct packet *packet, const struct scene *scene, enum hook hook)
{
    identify_packet(packet, scene);
    enum outlook outlook = hook == AT_TC_AFTER_XDP ? OUTLOOK_ADMITTED : first_look(scene, packet);

    if (outlook == OUTLOOK_DROP)
        return outlook;
    /* Asked now, so that less has to be kept through the second look. */
    bool followed =
        hook != AT_XDP && packet->kind == PACKET_TCP &&
        is_followed(scene->control, packet,
                    packet->service ? service_at(scene->config, packet->service)->flags : 0);

    if (outlook == OUTLOOK_UNSURE)
        outlook = second_look(scene, packet);
    return outlook == OUTLOOK_ADMITTED && !followed ? OUTLOOK_DONE : outlook;
}

INLINE enum outlook glance_as(int version, struct cursor *cursor, const struct scene *scene,
                              enum hook hook)
{
    struct packet packet = {0};

    parse_plain(&packet, cursor, version);
    /* Each protocol gets a copy of its own, with no test of the protocol left in it. */
    if (LIKELY(packet.kind == PACKET_TCP))
        return glance_at(&packet, scene, hook);
    if (packet.kind == PACKET_UDP)
        return glance_at(&packet, scene, hook);
    return before_looking(hook);
}

INLINE enum outlook glance(struct cursor cursor, const struct scene *scene, enum hook hook)
{
    int version = plain_version(&cursor);

    if (LIKELY(version == 4))
        return glance_as(4, &cursor, scene, hook);
    return version == 6 ? glance_as(6, &cursor, scene, hook) : before_looking(hook);
}

INLINE enum outlook glance_at_skb(struct __sk_buff *skb, const struct scene *scene, enum hook hook)
{
    struct cursor cursor = skb_cursor(skb, false);

    return UNLIKELY(skb->gso_size || may_lack_ethernet(skb, &cursor)) ? before_looking(hook)
                                                                      : glance(cursor, scene, hook);
}

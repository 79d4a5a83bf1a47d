/*
 * Tells apart what is not to be charged: a SYN that is sent again, and a reply to the host's own
 * traffic. One slot for each connection, with no insert to pay for under a flood.
 */
#pragma once

#include "view.h"

#define SYN_RETRANSMISSIONS 12
#define UNLIMITED_CREDITS 127
#define OUTBOUND_PROTECTED_SECONDS 10
#define DATAGRAM_REPLY_SECONDS 180

/* Worked out here, since most packets never need it. */
INLINE u64 sighting_key(const struct packet *packet)
{
    return connection_key_from(packet->pair, &packet->ends);
}

INLINE struct sighting *sighting_slot(const struct packet *packet)
{
    struct sightings *all = the_sightings();

    return all ? &TESTED(all)->connections[sighting_key(packet) >> (64 - SIGHTING_BITS)] : NULL;
}

INLINE u32 sighting_tag(const struct packet *packet)
{
    return (u32)(sighting_key(packet) >> 16) + packet->kind;
}

INLINE struct sighting *sighting_of(const struct packet *packet)
{
    struct sighting *slot = sighting_slot(packet);

    return slot && slot->tag == sighting_tag(packet) ? slot : NULL;
}

/* Most ports never do, which spares their packets a look at a table too big for the cache. */
INLINE bool calls_out(const struct control *control, const struct packet *packet)
{
    return control->ports[port_index(packet)] & PORT_CALLS_OUT;
}

INLINE u16 syn_digest(u32 seq)
{
    return seq ^ seq >> 16;
}

INLINE u16 sighting_age(const struct sighting *sighting, struct cpu *cpu)
{
    return (u16)(coarse_seconds(cpu) + 1 - sighting->detail);
}

INLINE bool is_resent_syn(const struct sighting *sighting, const struct packet *packet)
{
    return sighting && sighting->kind == SIGHTING_SYN && sighting->credits && is_syn(packet) &&
           sighting->detail == syn_digest(packet->seq);
}

INLINE bool is_echo(const struct packet *packet)
{
    return packet->flags == (packet->ipv6 ? ICMP6_ECHO : ICMP4_ECHO);
}

INLINE bool spend_reply_credit(struct sighting *sighting, struct cpu *cpu,
                               const struct packet *packet)
{
    if (sighting->kind != SIGHTING_OUTBOUND || !sighting->credits || is_syn(packet))
        return false;
    if (packet->kind != PACKET_TCP && sighting_age(sighting, cpu) > DATAGRAM_REPLY_SECONDS)
        return false;
    if (packet->kind == PACKET_ICMP && is_echo(packet))
        return false;
    if (sighting->credits != UNLIMITED_CREDITS)
        sighting->credits--;
    return true;
}

/* Notes an admitted SYN or datagram, unless the host's own traffic is using the slot. */
INLINE void note_inbound(const struct packet *packet, struct cpu *cpu, bool newcomer)
{
    struct sighting *slot = sighting_slot(packet);
    u32 tag = sighting_tag(packet);

    if (!slot)
        return;
    if (UNLIKELY(slot->kind == SIGHTING_OUTBOUND) && slot->tag != tag && slot->credits &&
        sighting_age(slot, cpu) <= OUTBOUND_PROTECTED_SECONDS)
        return;
    if (packet->kind == PACKET_TCP)
        *slot = (struct sighting){tag, syn_digest(packet->seq), SIGHTING_SYN, SYN_RETRANSMISSIONS,
                                  newcomer};
    else if (slot->tag != tag || slot->kind != SIGHTING_INBOUND)
        *slot = (struct sighting){.tag = tag, .kind = SIGHTING_INBOUND};
}

INLINE bool has_listener(struct __sk_buff *skb, const struct packet *packet)
{
    struct bpf_sock_tuple tuple = {0};
    struct bpf_sock *socket;

    /* With no client port it matches no connection. */
    if (packet->ipv6) {
        for (int i = 0; i < 4; i++) {
            u64 half = i < 2 ? packet->ends.server.high : packet->ends.server.low;

            tuple.ipv6.daddr[i] = bpf_htonl(i % 2 ? half : half >> 32);
        }
        tuple.ipv6.dport = bpf_htons(packet->ends.server_port);
        socket = bpf_skc_lookup_tcp(skb, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
    } else {
        tuple.ipv4.daddr = bpf_htonl(packet->ends.server.low);
        tuple.ipv4.dport = bpf_htons(packet->ends.server_port);
        socket = bpf_skc_lookup_tcp(skb, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
    }
    if (!socket)
        return false;
    bpf_sk_release(socket);
    return true;
}

/* For a packet on its way out from a port that has packet rules. */
STAGE int note_outbound(struct __sk_buff *skb, struct workspace *work)
{
    if (!work)
        return 0;
    const struct packet *packet = &work->packet;
    const struct config *config = config_of(work);
    struct cpu *cpu = cpu_of(work);
    struct sighting *slot = sighting_slot(packet);

    if (!config || !cpu || !slot)
        return 0;
    u32 kind = slot->tag == sighting_tag(packet) ? slot->kind : SIGHTING_NONE;
    u32 credits = kind == SIGHTING_OUTBOUND ? slot->credits : 0;
    bool ephemeral = is_ephemeral(config, packet->ends.server_port);

    if (packet->kind == PACKET_TCP) {
        if (packet->flags & TCP_RST)
            return 0;
        /* A connection whose SYN we missed is the host's own if nothing listens on its port. */
        if (!credits && !is_syn(packet) &&
            (!ephemeral || packet->flags & TCP_SYN || has_listener(skb, packet)))
            return 0;
        credits = UNLIMITED_CREDITS;
    } else if (packet->kind == PACKET_ICMP ? !is_echo(packet) : kind == SIGHTING_INBOUND) {
        return 0;
    } else if (packet->kind == PACKET_UDP && ephemeral) {
        credits = UNLIMITED_CREDITS;
    } else {
        /* A service's answer looks like a call if the question's slot was lost: one reply each. */
        credits = smaller(credits + 1, UNLIMITED_CREDITS - 1);
    }
    mark_port(packet, PORT_CALLS_OUT);
    *slot = (struct sighting){sighting_tag(packet), coarse_seconds(cpu), SIGHTING_OUTBOUND,
                              .credits = credits};
    return 0;
}

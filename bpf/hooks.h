/* All that differs between XDP and TC in getting a `struct packet` out of a frame. */
#pragma once

#include <linux/pkt_cls.h>

#include "packet.h"

#define LOOPBACK_IFINDEX 1

/* TC_ACT_OK would keep the packet from other people's filters. */
#define TC_PASS TC_ACT_UNSPEC
#define TC_DROP TC_ACT_SHOT

INLINE void parse_xdp(struct xdp_md *xdp, struct packet *packet)
{
    struct cursor cursor = {.data = (void *)(long)xdp->data, .end = (void *)(long)xdp->data_end};

    cursor.frame_size = opaque(cursor.end - cursor.data);
    /* A frame that fills most of a page may go on in others. */
    if (UNLIKELY(cursor.frame_size > ETH_FRAME_LEN))
        cursor.frame_size = bpf_xdp_get_buff_len(xdp);
    packet->kind = parse_from_network(packet, &cursor, parse_ethernet(&cursor));
}

/* True on tun and WireGuard, whose frames begin with the IP header. */
INLINE bool lacks_ethernet(struct __sk_buff *skb, const struct cursor *cursor)
{
    const u8 *first = cursor->data;
    u8 byte;

    if (cursor->data + 1 > cursor->end || (*first & 0xd0) != 0x40)
        return false;
    /* Only then does the last byte lie that far from the network header. */
    return !bpf_skb_load_bytes_relative(skb, opaque(cursor->end - cursor->data) - 1, &byte, 1,
                                        BPF_HDR_START_NET);
}

/* A merged packet stands for several on the wire, each with its own headers. */
INLINE void count_merged_segments(const struct __sk_buff *skb, struct packet *packet)
{
    u32 wire_size = skb->gso_size;

    if (!wire_size || (packet->kind != PACKET_TCP && packet->kind != PACKET_UDP))
        return;
    u32 headers = packet->payload - packet->network;

    packet->segments = larger(1, (packet->bytes - headers + wire_size - 1) / wire_size);
    packet->bytes += (packet->segments - 1) * headers;
}

INLINE void parse_linear_part(struct __sk_buff *skb, struct packet *packet, bool faces_client)
{
    struct cursor cursor = {(void *)(long)skb->data, (void *)(long)skb->data_end, 0, skb->len,
                            faces_client};
    __be16 protocol = lacks_ethernet(skb, &cursor) ? skb->protocol : parse_ethernet(&cursor);

    packet->kind = parse_from_network(packet, &cursor, protocol);
    count_merged_segments(skb, packet);
}

/* Some drivers leave the headers in pages. */
STAGE int parse_after_pull(struct __sk_buff *skb, struct packet *packet, bool faces_client)
{
    bpf_skb_pull_data(skb, smaller(skb->len, MAX_HEADER_BYTES));
    if (packet)
        parse_linear_part(skb, packet, faces_client);
    return 0;
}

INLINE void parse_skb(struct __sk_buff *skb, struct packet *packet, bool faces_client)
{
    parse_linear_part(skb, packet, faces_client);
    if (UNLIKELY(LOAD_ONCE(packet->kind) == PACKET_HIDDEN || packet->kind == PACKET_OTHER))
        parse_after_pull(skb, packet, faces_client);
}

/* All that differs between XDP and TC in getting a `struct packet` out of a frame. */
#pragma once

#include <linux/pkt_cls.h>

#include "view.h"

/* TC_ACT_OK would keep the packet from other people's filters. */
#define TC_PASS TC_ACT_UNSPEC
#define TC_DROP TC_ACT_SHOT

INLINE struct cursor xdp_cursor(struct xdp_md *xdp)
{
    struct cursor cursor = {.data = (void *)(long)xdp->data, .end = (void *)(long)xdp->data_end};

    cursor.frame_size = opaque(cursor.end - cursor.data);
    /* A frame that fills most of a page may go on in others. */
    if (UNLIKELY(cursor.frame_size > ETH_FRAME_LEN))
        cursor.frame_size = bpf_xdp_get_buff_len(xdp);
    return cursor;
}

STAGE int parse_xdp(struct xdp_md *xdp, struct packet *packet)
{
    struct cursor cursor = xdp_cursor(xdp);

    if (packet)
        packet->kind = parse_from_network(packet, &cursor, parse_ethernet(&cursor));
    return 0;
}

INLINE struct cursor skb_cursor(const struct __sk_buff *skb, bool faces_client)
{
    return (struct cursor){(void *)(long)skb->data, (void *)(long)skb->data_end,
                           .frame_size = skb->len, .faces_client = faces_client};
}

/* Few MAC addresses begin as an IP header does, with a length that the stack would accept. */
INLINE bool may_lack_ethernet(const struct __sk_buff *skb, const struct cursor *cursor)
{
    const u8 *first = cursor->data;
    const struct iphdr *ipv4 = cursor->data;
    const struct ipv6hdr *ipv6 = cursor->data;

    if (UNLIKELY((const void *)(ipv4 + 1) > cursor->end))
        return true;
    if (LIKELY((*first & 0xd0) != 0x40))
        return false;
    return bpf_ntohs(*first >= 0x60 ? ipv6->payload_len : ipv4->tot_len) <= skb->len;
}

/* True on tun and WireGuard, whose frames begin with the IP header. */
INLINE bool lacks_ethernet(struct __sk_buff *skb, const struct cursor *cursor)
{
    u8 byte;

    if (LIKELY(!may_lack_ethernet(skb, cursor)))
        return false;
    /* Only then does the last byte lie that far from the network header. */
    return !bpf_skb_load_bytes_relative(skb, opaque(cursor->end - cursor->data) - 1, &byte, 1,
                                        BPF_HDR_START_NET);
}

/* A merged packet stands for several on the wire, each with its own headers. */
INLINE void count_merged_segments(const struct __sk_buff *skb, struct packet *packet)
{
    u32 wire_size = skb->gso_size;

    if (LIKELY(!wire_size) || (packet->kind != PACKET_TCP && packet->kind != PACKET_UDP))
        return;
    u32 headers = packet->payload - packet->network;

    packet->segments = larger(1, (packet->bytes - headers + wire_size - 1) / wire_size);
    packet->bytes += (packet->segments - 1) * headers;
}

STAGE int parse_linear_part(struct __sk_buff *skb, struct packet *packet, bool faces_client)
{
    struct cursor cursor = skb_cursor(skb, faces_client);
    __be16 protocol = lacks_ethernet(skb, &cursor) ? skb->protocol : parse_ethernet(&cursor);

    if (packet)
        packet->kind = parse_from_network(packet, &cursor, protocol);
    return 0;
}

INLINE void parse_skb(struct __sk_buff *skb, struct packet *packet, bool faces_client)
{
    struct cursor cursor = skb_cursor(skb, faces_client);
    int version = UNLIKELY(may_lack_ethernet(skb, &cursor)) ? 0 : plain_version(&cursor);

    if (LIKELY(version == 4))
        parse_plain(packet, &cursor, 4);
    else if (version == 6)
        parse_plain(packet, &cursor, 6);
    else
        parse_linear_part(skb, packet, faces_client);
    /* Some drivers leave the headers in pages. */
    if (UNLIKELY(packet->kind == PACKET_HIDDEN || packet->kind == PACKET_OTHER)) {
        bpf_skb_pull_data(skb, smaller(skb->len, MAX_HEADER_BYTES));
        parse_linear_part(skb, packet, faces_client);
    }
    count_merged_segments(skb, packet);
}

INLINE void parse_frame(struct xdp_md *xdp, struct packet *packet)
{
    struct cursor cursor = xdp_cursor(xdp);
    int version = plain_version(&cursor);

    if (LIKELY(version == 4))
        parse_plain(packet, &cursor, 4);
    else if (version == 6)
        parse_plain(packet, &cursor, 6);
    else
        parse_xdp(xdp, packet);
}

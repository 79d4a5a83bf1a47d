/* Parses a frame once, for either hook and either direction, into a `struct packet`. */
#pragma once

#include "connections.h"
#include "wire.h"

#define MAX_EXTENSION_HEADERS 6
#define MAX_HEADER_BYTES 512 /* how deep into a frame its ports may lie */

enum packet_kind {
    PACKET_EXEMPT, /* not IP, or what keeps the network itself working */
    PACKET_TCP,
    PACKET_UDP,
    PACKET_ICMP,
    PACKET_OTHER,        /* IP with no ports */
    PACKET_TCP_FRAGMENT, /* not the first */
    PACKET_TOO_BIG,      /* a path-MTU message */
    PACKET_HIDDEN,       /* its ports may be there, but past what we read */
};

/* One parsed packet. `ends` names the client whichever way the packet travels. */
struct packet {
    struct endpoints ends;
    u64 client_hash;
    u64 pair;  /* pair_hash() */
    u64 key;   /* connection_key() */
    u32 bytes; /* of IP, as on the wire */
    u32 segments;
    u32 seq;
    u32 ack;
    u32 payload_size;
    /* Offsets in the frame. */
    u16 network;
    u16 transport;
    u16 payload;
    u16 window;
    u16 service;
    u8 service_flags; /* set for a followed packet */
    u8 kind;
    u8 flags; /* TCP's; for ICMP, the type */
    bool ipv6;
    bool fragmented;
    bool faces_client;
};

/* The part of a frame that can be read directly, and how far the parser has come. */
struct cursor {
    void *data;
    void *end;
    u64 at;
    u32 frame_size;
    bool faces_client;
    bool is_plain; /* known to have no options, extension headers or fragmentation */
};

/* Points `header` at the cursor, if that many bytes are there. */
INLINE bool find_header(const struct cursor *cursor, u32 size, const void **header)
{
    u64 at = cursor->at;

    /* Clang 14 would fold the two bounds into one that the verifier cannot follow. */
    if (!__builtin_constant_p(at))
        at = opaque(at);
    if (UNLIKELY(at > MAX_HEADER_BYTES))
        return false;
    *header = cursor->data + at;
    return LIKELY(*header + size <= cursor->end);
}

#define FIND_HEADER(cursor, header) find_header(cursor, sizeof(*(header)), (const void **)&(header))

INLINE bool is_syn(const struct packet *packet)
{
    return packet->kind == PACKET_TCP && (packet->flags & (TCP_SYN | TCP_ACK | TCP_RST)) == TCP_SYN;
}

INLINE bool seq_before(u32 a, u32 b)
{
    return (s32)(a - b) < 0;
}

INLINE void set_addresses(struct packet *packet, const struct cursor *cursor, struct address source,
                          struct address destination)
{
    packet->ends.client = cursor->faces_client ? destination : source;
    packet->ends.server = cursor->faces_client ? source : destination;
}

INLINE void set_ports(struct packet *packet, const struct cursor *cursor, __be16 source,
                      __be16 destination)
{
    packet->ends.client_port = bpf_ntohs(cursor->faces_client ? destination : source);
    packet->ends.server_port = bpf_ntohs(cursor->faces_client ? source : destination);
}

INLINE enum packet_kind parse_tcp(struct packet *packet, const struct cursor *cursor)
{
    const struct tcp_header *tcp;

    if (!FIND_HEADER(cursor, tcp))
        return PACKET_HIDDEN;
    u32 header_size = (tcp->words >> 4) * 4;
    u32 payload = cursor->at + header_size;

    if (UNLIKELY(header_size < sizeof(*tcp) || payload > packet->network + packet->bytes))
        return PACKET_HIDDEN;
    set_ports(packet, cursor, tcp->source, tcp->destination);
    packet->seq = bpf_ntohl(tcp->seq);
    packet->ack = bpf_ntohl(tcp->ack);
    packet->flags = tcp->flags;
    packet->window = bpf_ntohs(tcp->window);
    packet->payload = payload;
    packet->payload_size = packet->network + packet->bytes - payload;
    return PACKET_TCP;
}

INLINE enum packet_kind parse_udp(struct packet *packet, const struct cursor *cursor)
{
    const struct udp_header *udp;

    if (!FIND_HEADER(cursor, udp))
        return PACKET_HIDDEN;
    set_ports(packet, cursor, udp->source, udp->destination);
    /* DHCP runs between two neighbouring ports. */
    u32 dhcp = packet->ipv6 ? DHCP6_CLIENT : DHCP4_SERVER;

    if (UNLIKELY(packet->ends.server_port - dhcp <= 1 && packet->ends.client_port - dhcp <= 1))
        return PACKET_EXEMPT;
    packet->payload = cursor->at + sizeof(*udp);
    /* Later fragments show no port, so the first pays for them. */
    if (UNLIKELY(packet->fragmented))
        packet->bytes =
            larger(packet->bytes, cursor->at - packet->network + bpf_ntohs(udp->length));
    return PACKET_UDP;
}

INLINE enum packet_kind parse_icmp(struct packet *packet, const struct cursor *cursor)
{
    const struct icmp_header *icmp;

    if (!FIND_HEADER(cursor, icmp))
        return PACKET_OTHER;
    u8 type = icmp->type;

    set_ports(packet, cursor, icmp->identifier, icmp->identifier);
    packet->flags = type;
    packet->payload = cursor->at + sizeof(*icmp);
    if (!packet->ipv6)
        return type == ICMP4_UNREACHABLE && icmp->code == ICMP4_FRAGMENTATION_NEEDED
                   ? PACKET_TOO_BIG
                   : PACKET_ICMP;
    if ((type >= ICMP6_FIRST_DISCOVERY && type <= ICMP6_LAST_DISCOVERY) ||
        type == ICMP6_LISTENER_REPORT)
        return PACKET_EXEMPT;
    return type == ICMP6_TOO_BIG ? PACKET_TOO_BIG : PACKET_ICMP;
}

/* What the IP layer hands on: a protocol number, or a kind when there is no header to read. */
#define SETTLED(kind) (-1 - (int)(kind))

INLINE int later_fragment(u8 protocol)
{
    return SETTLED(protocol == IPPROTO_TCP ? PACKET_TCP_FRAGMENT : PACKET_OTHER);
}

/* Merged packets past 64 KB give their length as zero. */
INLINE void set_length(struct packet *packet, const struct cursor *cursor, u32 stated, u32 unstated)
{
    u32 present = cursor->frame_size - packet->network;

    packet->bytes = stated == unstated || stated > present ? present : stated;
}

INLINE int parse_ipv4(struct packet *packet, struct cursor *cursor)
{
    const struct iphdr *ip;

    if (!FIND_HEADER(cursor, ip))
        return SETTLED(PACKET_HIDDEN);
    set_addresses(packet, cursor, address_from_ipv4(bpf_ntohl(ip->saddr)),
                  address_from_ipv4(bpf_ntohl(ip->daddr)));
    set_length(packet, cursor, bpf_ntohs(ip->tot_len), 0);
    cursor->at += cursor->is_plain ? sizeof(*ip) : ip->ihl * 4U;
    if (cursor->is_plain)
        return ip->protocol;
    if (ip->frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET))
        return later_fragment(ip->protocol);
    packet->fragmented = ip->frag_off & bpf_htons(IPV4_MORE_FRAGMENTS);
    return ip->protocol;
}

INLINE struct address address_from_wire(const void *bytes)
{
    const __be64 *words = bytes;

    return (struct address){bpf_be64_to_cpu(words[0]), bpf_be64_to_cpu(words[1])};
}

INLINE bool is_extension(u8 protocol)
{
    return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
           protocol == IPPROTO_FRAGMENT || protocol == IPPROTO_DSTOPTS;
}

INLINE int parse_ipv6(struct packet *packet, struct cursor *cursor)
{
    const struct ipv6hdr *ip;

    if (!FIND_HEADER(cursor, ip))
        return SETTLED(PACKET_HIDDEN);
    u8 protocol = ip->nexthdr;

    set_addresses(packet, cursor, address_from_wire(&ip->saddr), address_from_wire(&ip->daddr));
    set_length(packet, cursor, bpf_ntohs(ip->payload_len) + sizeof(*ip), sizeof(*ip));
    cursor->at += sizeof(*ip);
    if (cursor->is_plain)
        return protocol;
#pragma nounroll
    for (int i = 0; i < MAX_EXTENSION_HEADERS && is_extension(protocol); i++) {
        const struct extension_header *extension;

        if (!FIND_HEADER(cursor, extension))
            return SETTLED(PACKET_HIDDEN);
        if (protocol != IPPROTO_FRAGMENT)
            cursor->at += extension->length * 8;
        else if (extension->fragment & bpf_htons(IPV6_FRAGMENT_OFFSET))
            return later_fragment(extension->next);
        else if (extension->fragment & bpf_htons(IPV6_MORE_FRAGMENTS))
            packet->fragmented = true;
        protocol = extension->next;
        /* Passing it through memory makes the verifier forget the path that led here. */
        STORE_ONCE(packet->transport, cursor->at + sizeof(*extension));
        cursor->at = LOAD_ONCE(packet->transport);
    }
    return is_extension(protocol) ? SETTLED(PACKET_HIDDEN) : protocol;
}

INLINE bool is_vlan(__be16 protocol)
{
    return protocol == bpf_htons(ETH_P_8021Q) || protocol == bpf_htons(ETH_P_8021AD);
}

/* Returns the protocol of what follows the Ethernet header and its tags. */
INLINE __be16 parse_ethernet(struct cursor *cursor)
{
    const struct ethhdr *ethernet;

    if (!FIND_HEADER(cursor, ethernet))
        return 0;
    __be16 protocol = ethernet->h_proto;

    cursor->at += sizeof(*ethernet);
    for (int i = 0; i < MAX_VLAN_TAGS && is_vlan(protocol); i++) {
        const struct vlan_header *vlan;

        if (!FIND_HEADER(cursor, vlan))
            break;
        protocol = vlan->protocol;
        cursor->at += sizeof(*vlan);
    }
    return protocol;
}

INLINE enum packet_kind parse_from_network(struct packet *packet, struct cursor *cursor,
                                           __be16 network_protocol)
{
    int protocol;

    packet->network = cursor->at;
    packet->segments = 1;
    packet->fragmented = false;
    packet->faces_client = cursor->faces_client;
    packet->ipv6 = network_protocol == bpf_htons(ETH_P_IPV6);
    if (LIKELY(network_protocol == bpf_htons(ETH_P_IP)))
        protocol = parse_ipv4(packet, cursor);
    else if (network_protocol == bpf_htons(ETH_P_IPV6))
        protocol = parse_ipv6(packet, cursor);
    else /* The stack peels off any number of priority tags. */
        return is_vlan(network_protocol) ? PACKET_HIDDEN : PACKET_EXEMPT;
    packet->transport = cursor->at;
    if (LIKELY(protocol == IPPROTO_TCP))
        return parse_tcp(packet, cursor);
    if (protocol == IPPROTO_UDP || cursor->is_plain)
        return parse_udp(packet, cursor);
    if (protocol == (packet->ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP))
        return parse_icmp(packet, cursor);
    return protocol < 0 ? SETTLED(protocol) : PACKET_OTHER;
}

INLINE bool has_ports(u8 protocol)
{
    return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP;
}

/*
 * The version of IP in a frame of the usual shape, or else 0: Ethernet with no tags, a fixed IP
 * header, and TCP or UDP. Its offsets are constants, which halves the work of parsing it.
 */
INLINE int plain_version(const struct cursor *cursor)
{
    const struct iphdr *ipv4 = cursor->data + ETH_HLEN;
    const struct ipv6hdr *ipv6 = cursor->data + ETH_HLEN;

    if (UNLIKELY((const void *)(ipv4 + 1) > cursor->end))
        return 0;
    __be16 protocol = *(const __be16 *)(cursor->data + offsetof(struct ethhdr, h_proto));

    if (LIKELY(protocol == bpf_htons(ETH_P_IP)))
        return LIKELY(ipv4->ihl == sizeof(*ipv4) / 4 && has_ports(ipv4->protocol) &&
                      !(ipv4->frag_off & bpf_htons(IPV4_MORE_FRAGMENTS | IPV4_FRAGMENT_OFFSET)))
                   ? 4
                   : 0;
    if (protocol != bpf_htons(ETH_P_IPV6) || UNLIKELY((const void *)(ipv6 + 1) > cursor->end))
        return 0;
    return has_ports(ipv6->nexthdr) ? 6 : 0;
}

INLINE void parse_plain(struct packet *packet, struct cursor *cursor, int version)
{
    cursor->at = ETH_HLEN;
    cursor->is_plain = true;
    packet->kind =
        parse_from_network(packet, cursor, bpf_htons(version == 4 ? ETH_P_IP : ETH_P_IPV6));
}

INLINE void hash_packet(struct packet *packet, const struct hash_seed *seed)
{
    packet->client_hash = hash_address(seed, &packet->ends.client);
    packet->pair = pair_hash(packet->client_hash, &packet->ends);
    packet->key = connection_key_from(packet->pair, &packet->ends);
}

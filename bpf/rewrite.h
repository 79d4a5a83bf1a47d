/*
 * Changes TCP segments in place, and sends them.
 *
 * A merged packet, or one from a veth, carries only the pseudo-header's part of its checksum, and
 * a program cannot tell. bpf_l4_csum_replace() can, so every checksum is built through it.
 */
#pragma once

#include "hooks.h"
#include "tcp_options.h"

#define HOP_LIMIT 64
#define CHECKSUM_CHUNK 512 /* the most that bpf_csum_diff() takes on Linux 6.1 */

INLINE u32 checksum_offset(const struct packet *packet)
{
    return packet->transport + offsetof(struct tcp_header, checksum);
}

INLINE u16 fold(u64 sum)
{
    sum = (u32)sum + (sum >> 32);
    sum = (sum & 0xffff) + (sum >> 16);
    sum = (sum & 0xffff) + (sum >> 16);
    return sum + (sum >> 16);
}

/* Replaces four bytes. `offsets` has the checksum's place in its high half, theirs in the low. */
STAGE int replace_word(struct __sk_buff *skb, u32 offsets, u32 old, u32 new)
{
    u32 offset = offsets & 0xffff;
    __be32 from = bpf_htonl(old);
    __be32 to = bpf_htonl(new);

    if (bpf_skb_store_bytes(skb, offset, &to, sizeof(to), 0))
        return -1;
    /* Headers start at even offsets, so an odd one means that the word straddles the sum's. */
    if (offset & 1) {
        from = from << 8 | from >> 24;
        to = to << 8 | to >> 24;
    }
    return bpf_l4_csum_replace(skb, offsets >> 16, from, to, sizeof(to));
}

/* `offset` counts from the start of the TCP header. */
INLINE int replace_tcp_word(struct __sk_buff *skb, const struct packet *packet, u32 offset, u32 old,
                            u32 new)
{
    if (old == new)
        return 0;
    return replace_word(skb, checksum_offset(packet) << 16 | (packet->transport + offset), old,
                        new);
}

INLINE u32 ip_header_size(const struct packet *packet)
{
    return packet->ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr);
}

INLINE void write_address(void *bytes, const struct address *address)
{
    __be64 *words = bytes;

    words[0] = bpf_cpu_to_be64(address->high);
    words[1] = bpf_cpu_to_be64(address->low);
}

/* Writes the IP header, and returns the sum of the pseudo-header, or a negative error. */
STAGE int write_ip_header(struct __sk_buff *skb, struct workspace *work, u32 tcp_size)
{
    if (!work)
        return -1;
    const struct packet *packet = &work->packet;
    bool faces_client = work->segment.faces_client;
    const struct address *source = faces_client ? &packet->ends.server : &packet->ends.client;
    const struct address *destination = faces_client ? &packet->ends.client : &packet->ends.server;
    u64 sum = bpf_htons(IPPROTO_TCP + tcp_size);

    if (packet->ipv6) {
        struct ipv6hdr *ip = (void *)work->headers;

        *ip = (struct ipv6hdr){.version = 6,
                               .payload_len = bpf_htons(tcp_size),
                               .nexthdr = IPPROTO_TCP,
                               .hop_limit = HOP_LIMIT};
        write_address(&ip->saddr, source);
        write_address(&ip->daddr, destination);
        sum += (u32)bpf_csum_diff(NULL, 0, (void *)&ip->saddr, 2 * sizeof(ip->saddr), 0);
        return bpf_skb_store_bytes(skb, packet->network, ip, sizeof(*ip), 0) ? -1 : fold(sum);
    }
    struct iphdr *ip = (void *)work->headers;

    *ip = (struct iphdr){.version = 4,
                         .ihl = sizeof(*ip) / 4,
                         .tot_len = bpf_htons(sizeof(*ip) + tcp_size),
                         .frag_off = bpf_htons(IPV4_DONT_FRAGMENT),
                         .ttl = HOP_LIMIT,
                         .protocol = IPPROTO_TCP};
    ip->saddr = bpf_htonl(source->low);
    ip->daddr = bpf_htonl(destination->low);
    ip->check = ~fold((u32)bpf_csum_diff(NULL, 0, (void *)ip, sizeof(*ip), 0));
    sum += (u64)ip->saddr + ip->daddr;
    return bpf_skb_store_bytes(skb, packet->network, ip, sizeof(*ip), 0) ? -1 : fold(sum);
}

struct built_header {
    struct tcp_header tcp;
    __be32 options[TIMESTAMPS_SIZE / 4];
};

/* Builds the TCP header in the workspace, and returns its size. */
INLINE u32 build_tcp_header(struct workspace *work, struct built_header *built)
{
    const struct segment *segment = &work->segment;
    const struct endpoints *ends = &work->packet.ends;
    const struct tcp_options *options = &work->options;
    u32 size = sizeof(built->tcp);

    *built = (struct built_header){
        {
            .source = bpf_htons(segment->faces_client ? ends->server_port : ends->client_port),
            .destination = bpf_htons(segment->faces_client ? ends->client_port : ends->server_port),
            .seq = bpf_htonl(segment->seq),
            .ack = bpf_htonl(segment->ack),
            .flags = segment->flags,
            .window = bpf_htons(segment->window),
        },
        {0}};
    if (segment->flags & TCP_SYN) {
        built->options[0] = bpf_htonl(MSS_OPENING | SAFE_MSS);
        size += 4;
    } else if (options->timestamps && !(segment->flags & TCP_RST)) {
        /* An answer carries the server's last time that the client saw, which is never too new. */
        u32 turned = segment->faces_client != options->face_client ? 4 : 0;

        built->options[0] = bpf_htonl(TIMESTAMPS_OPENING);
        built->options[1] = bpf_htonl(option_word(options, options->timestamps + 1 + turned));
        built->options[2] = bpf_htonl(option_word(options, options->timestamps + 5 - turned));
        size += TIMESTAMPS_SIZE;
    }
    built->tcp.words = size / 4 << 4;
    return size;
}

/* Writes the workspace's reply at `offset`, and returns its sum, or a negative error. */
STAGE int write_payload(struct __sk_buff *skb, struct workspace *work, u32 offset)
{
    if (!work)
        return -1;
    u8 *text = work->reply.text;
    u64 size = size_within(work->segment.payload_size, 2048);
    u64 sum = 0;

    if (size > REPLY_MAX_SIZE || bpf_skb_store_bytes(skb, offset, text, size, 0))
        return -1;
    *(u32 *)&text[size] = 0;
#pragma unroll
    for (u32 at = 0; at < REPLY_MAX_SIZE; at += CHECKSUM_CHUNK) {
        u64 most = smaller(CHECKSUM_CHUNK, REPLY_MAX_SIZE - at);
        u64 chunk = opaque((size - at + 3) & ~3ULL);

        if (at >= size)
            break;
        sum += (u32)bpf_csum_diff(NULL, 0, (void *)&text[at], chunk < most ? chunk : most, 0);
    }
    return fold(sum);
}

INLINE int turn_link_round(struct __sk_buff *skb, struct workspace *work)
{
    u8 *macs = work->headers;

    if (!work->packet.network)
        return 0;
    if (bpf_skb_load_bytes(skb, 0, macs, 2 * ETH_ALEN))
        return -1;
    __builtin_memcpy(macs + 2 * ETH_ALEN, macs, ETH_ALEN);
    return bpf_skb_store_bytes(skb, 0, macs + ETH_ALEN, 2 * ETH_ALEN, 0);
}

/*
 * Makes the packet into the workspace's segment, between the same ends. It can be done again.
 * The packet's options must have been read. Returns 0 or a negative error.
 */
STAGE int write_segment(struct __sk_buff *skb, struct workspace *work)
{
    if (!work)
        return -1;
    struct packet *packet = &work->packet;
    const struct segment *segment = &work->segment;
    struct built_header *built = (void *)(work->headers + sizeof(struct ipv6hdr));
    u32 transport = packet->network + ip_header_size(packet);

    if (UNLIKELY(packet->transport != transport) &&
        bpf_skb_adjust_room(skb, transport - packet->transport, BPF_ADJ_ROOM_NET,
                            BPF_F_ADJ_ROOM_FIXED_GSO))
        return -1;
    packet->transport = transport;
    u32 header_size = build_tcp_header(work, built);
    u32 size = transport + header_size + segment->payload_size;

    /* Only a change of size makes the stack forget the sum that the NIC took. */
    if (size == skb->len && bpf_skb_change_tail(skb, size + 1, 0))
        return -1;
    if (bpf_skb_change_tail(skb, size, 0) ||
        bpf_skb_store_bytes(skb, transport, built, header_size, 0))
        return -1;
    int pseudo_sum = write_ip_header(skb, work, size - transport);
    int payload_sum = segment->payload_size ? write_payload(skb, work, transport + header_size) : 0;

    if (pseudo_sum < 0 || payload_sum < 0)
        return -1;
    u32 sum = bpf_csum_diff(NULL, 0, (void *)built, sizeof(*built), payload_sum);

    if (bpf_l4_csum_replace(skb, checksum_offset(packet), 0, pseudo_sum, BPF_F_PSEUDO_HDR) ||
        bpf_l4_csum_replace(skb, checksum_offset(packet), 0, sum, 0))
        return -1;
    if (segment->faces_client == packet->faces_client)
        return 0;
    packet->faces_client = segment->faces_client;
    return turn_link_round(skb, work);
}

struct tail {
    struct __sk_buff *skb;
    struct workspace *work;
    u64 offset;
};

static long sum_tail_chunk(u32 i, struct tail *tail)
{
    struct workspace *work = tail->work;
    u8 *bytes = work->window.bytes;
    u32 at = tail->offset + i * CHECKSUM_CHUNK;
    u32 end = work->packet.payload + work->packet.payload_size;
    u64 size = size_within(smaller(end - at, CHECKSUM_CHUNK), CHECKSUM_CHUNK);

    if (at >= end || bpf_skb_load_bytes(tail->skb, at, bytes, size))
        return true;
    *(u32 *)&bytes[size] = 0;
    work->window_used = larger(work->window_used, size);
    work->tail_sum += (u32)bpf_csum_diff(NULL, 0, (void *)bytes, (size + 3) & ~3ULL, 0);
    return false;
}

/*
 * Cuts the payload to `keep` bytes. The checksum is adjusted, not made anew, so that a damaged
 * segment stays damaged. Returns 0 or a negative error.
 */
STAGE int trim_segment(struct __sk_buff *skb, struct workspace *work, u32 keep)
{
    if (!work)
        return -1;
    struct packet *packet = &work->packet;
    struct tail tail = {skb, work, packet->payload + keep};
    u32 checksum = checksum_offset(packet);
    u32 tcp_size = packet->payload - packet->transport;
    __be16 length = bpf_htons(packet->payload + keep - packet->network -
                              (packet->ipv6 ? sizeof(struct ipv6hdr) : 0));
    u32 length_offset = packet->network + (packet->ipv6 ? offsetof(struct ipv6hdr, payload_len)
                                                        : offsetof(struct iphdr, tot_len));
    __be16 old_length;

    work->tail_sum = 0;
    bpf_loop(packet->payload_size / CHECKSUM_CHUNK + 1, sum_tail_chunk, &tail, 0);
    u16 removed = fold(work->tail_sum);

    if (keep & 1)
        removed = __builtin_bswap16(removed);
    if (bpf_skb_change_tail(skb, packet->payload + keep, 0) ||
        bpf_l4_csum_replace(skb, checksum, removed, 0, sizeof(removed)) ||
        bpf_l4_csum_replace(skb, checksum, bpf_htonl(tcp_size + packet->payload_size),
                            bpf_htonl(tcp_size + keep), BPF_F_PSEUDO_HDR | sizeof(u32)) ||
        bpf_skb_load_bytes(skb, length_offset, &old_length, sizeof(old_length)) ||
        bpf_skb_store_bytes(skb, length_offset, &length, sizeof(length), 0))
        return -1;
    if (!packet->ipv6 && bpf_l3_csum_replace(skb, packet->network + offsetof(struct iphdr, check),
                                             old_length, length, sizeof(length)))
        return -1;
    u32 word = tcp_size / 4 << 28 | packet->window;
    u32 flags = packet->flags;

    packet->payload_size = keep;
    packet->flags &= ~TCP_FIN;
    return replace_tcp_word(skb, packet, offsetof(struct tcp_header, words), word | flags << 16,
                            word | packet->flags << 16);
}

/* Loopback keeps a packet's route only on its way out, and it comes back in from there. */
INLINE u64 direction_flag(const struct __sk_buff *skb, bool faces_client)
{
    return faces_client || skb->ifindex == LOOPBACK_IFINDEX ? 0 : BPF_F_INGRESS;
}

/* Sends a copy of the workspace's segment, so that the packet can be used again. */
STAGE int send_copy(struct __sk_buff *skb, struct workspace *work)
{
    if (!work || write_segment(skb, work))
        return -1;
    u32 mark = skb->mark;

    skb->mark = MARK_OURS;
    bpf_clone_redirect(skb, skb->ifindex, direction_flag(skb, work->segment.faces_client));
    skb->mark = mark;
    return 0;
}

/* Sends the workspace's segment in place of the packet. Returns the hook's verdict. */
INLINE int send_instead(struct __sk_buff *skb, struct workspace *work)
{
    bool faces_client = work->segment.faces_client;

    if (write_segment(skb, work))
        return TC_DROP;
    if (faces_client == work->options.face_client)
        return TC_PASS;
    skb->mark = MARK_OURS;
    return bpf_redirect(skb->ifindex, direction_flag(skb, faces_client));
}

INLINE void prepare_reset(struct workspace *work, bool faces_client, u32 seq, u32 ack)
{
    work->segment =
        (struct segment){seq, ack, .flags = TCP_RST | TCP_ACK, .faces_client = faces_client};
}

/* Where the packet's sequence numbers end. */
INLINE u32 packet_end(const struct packet *packet)
{
    return packet->seq + packet->payload_size + !!(packet->flags & (TCP_SYN | TCP_FIN));
}

/* Answers the packet as a closed port would. */
STAGE int answer_with_reset(struct __sk_buff *skb, struct workspace *work)
{
    if (!work || work->packet.flags & TCP_RST)
        return TC_DROP;
    const struct packet *packet = &work->packet;

    work->options.face_client = packet->faces_client;
    prepare_reset(work, !packet->faces_client, packet->flags & TCP_ACK ? packet->ack : 0,
                  packet_end(packet));
    return send_instead(skb, work);
}

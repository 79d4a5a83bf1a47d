/*
 * Changes TCP segments in place, and sends them.
 *
 * A merged packet, or one from a veth, carries only the pseudo-header's part of its checksum, and
 * a program cannot tell. bpf_l4_csum_replace() can, so every checksum is built through it.
 */
#pragma once

#include "checksum.h"
#include "hooks.h"
#include "tcp_options.h"

#define HOP_LIMIT 64
#define LINK_HEADER_ROOM 24 /* in whole words */

_Static_assert(ETH_HLEN + MAX_VLAN_TAGS * sizeof(struct vlan_header) <= LINK_HEADER_ROOM,
               "it is copied whole");

INLINE u32 checksum_offset(const struct packet *packet)
{
    return packet->transport + offsetof(struct tcp_header, checksum);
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

/* Each of these returns the sum of the addresses. */

INLINE u64 write_ipv4(struct iphdr *ip, const struct address *source,
                      const struct address *destination, u32 tcp_size)
{
    wire_word *words = (wire_word *)ip;

    words[0] = bpf_htonl(4 << 28 | sizeof(*ip) / 4 << 24 | (sizeof(*ip) + tcp_size));
    words[1] = bpf_htonl(IPV4_DONT_FRAGMENT);
    words[2] = bpf_htonl(HOP_LIMIT << 24 | IPPROTO_TCP << 16);
    words[3] = bpf_htonl(source->low);
    words[4] = bpf_htonl(destination->low);
    ip->check = ~fold(sum_words(words, 5));
    return sum_words(words + 3, 2);
}

INLINE u64 write_ipv6(struct ipv6hdr *ip, const struct address *source,
                      const struct address *destination, u32 tcp_size)
{
    wire_word *words = (wire_word *)ip;

    words[0] = bpf_htonl(6 << 28);
    words[1] = bpf_htonl(tcp_size << 16 | IPPROTO_TCP << 8 | HOP_LIMIT);
    write_address(words + 2, source);
    write_address(words + 6, destination);
    return sum_words(words + 2, 8);
}

INLINE u32 tcp_header_size(const struct workspace *work)
{
    u8 flags = work->segment.flags;

    if (flags & TCP_SYN)
        return sizeof(struct tcp_header) + MSS_SIZE;
    return sizeof(struct tcp_header) +
           (work->options.timestamps && !(flags & TCP_RST) ? TIMESTAMPS_SIZE : 0);
}

/* Returns the header's sum, which leaves out the checksum. */
INLINE u64 write_tcp(const struct workspace *work, wire_word *words)
{
    const struct segment *segment = &work->segment;
    const struct endpoints *ends = &work->packet.ends;
    const struct tcp_options *options = &work->options;
    u32 ports = (u32)ends->client_port << 16 | ends->server_port;
    u32 size = tcp_header_size(work);

    words[0] = bpf_htonl(segment->faces_client ? ports << 16 | ports >> 16 : ports);
    words[1] = bpf_htonl(segment->seq);
    words[2] = bpf_htonl(segment->ack);
    words[3] = bpf_htonl(size / 4 << 28 | segment->flags << 16 | segment->window);
    words[4] = 0;
    if (size == sizeof(struct tcp_header) + TIMESTAMPS_SIZE) {
        /* An answer carries the server's last time that the client saw, which is never too new. */
        u32 turned = segment->faces_client != options->face_client ? 4 : 0;

        words[5] = bpf_htonl(TIMESTAMPS_OPENING);
        words[6] = bpf_htonl(option_word(options, options->timestamps + 1 + turned));
        words[7] = bpf_htonl(option_word(options, options->timestamps + 5 - turned));
        return sum_words(words, 8);
    }
    if (!(segment->flags & TCP_SYN))
        return sum_words(words, 4);
    words[5] = bpf_htonl(MSS_OPENING | SAFE_MSS);
    return sum_words(words, 6);
}

INLINE void copy_mac(u8 *to, const u8 *from)
{
    __builtin_memcpy((u16 *)to, (const u16 *)from, ETH_ALEN);
}

/* Copies what lies before the IP header, and some bytes more. */
INLINE int copy_link_header(const struct __sk_buff *skb, u8 *to, bool swaps_macs)
{
    const u8 *from = (void *)(long)skb->data;

    if (from + LINK_HEADER_ROOM > (const u8 *)(long)skb->data_end)
        return -1;
    copy_words(to, from, LINK_HEADER_ROOM);
    if (swaps_macs) {
        copy_mac(to, from + ETH_ALEN);
        copy_mac(to + ETH_ALEN, from);
    }
    return 0;
}

/* Gives the packet a plain IP header's room, and `tcp_size` bytes after it. */
INLINE int resize_for_segment(struct __sk_buff *skb, struct packet *packet, u32 tcp_size)
{
    u32 transport = packet->network + ip_header_size(packet);

    if (UNLIKELY(packet->transport != transport) &&
        bpf_skb_adjust_room(skb, transport - packet->transport, BPF_ADJ_ROOM_NET,
                            BPF_F_ADJ_ROOM_FIXED_GSO))
        return -1;
    packet->transport = transport;
    /* Only a change of size makes the stack forget the sum that the NIC took. */
    if (transport + tcp_size == skb->len && bpf_skb_change_tail(skb, skb->len + 1, 0))
        return -1;
    return bpf_skb_change_tail(skb, transport + tcp_size, 0);
}

/* Where the last `size` bytes of a frame's headers go. */
INLINE void *headers_before_reply(struct workspace *work, u32 size)
{
    return work->headers + within(MAX_FRAME_HEADERS - size, MAX_FRAME_HEADERS);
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
    u32 tcp_size = tcp_header_size(work) + segment->payload_size;

    /*
     * The headers are written just before the reply, so that one call stores the whole frame. A
     * direct write anywhere would make the kernel unclone every packet before we even start.
     */
    u8 *frame = headers_before_reply(work, packet->network + ip_header_size(packet) +
                                               tcp_header_size(work));

    if (copy_link_header(skb, frame, segment->faces_client != packet->faces_client) ||
        resize_for_segment(skb, packet, tcp_size))
        return -1;
    void *ip = headers_before_reply(work, ip_header_size(packet) + tcp_header_size(work));
    struct tcp_header *tcp = headers_before_reply(work, tcp_header_size(work));

    packet->faces_client = segment->faces_client;
    const struct address *source =
        segment->faces_client ? &packet->ends.server : &packet->ends.client;
    const struct address *destination =
        segment->faces_client ? &packet->ends.client : &packet->ends.server;
    u64 pseudo_sum = bpf_htons(IPPROTO_TCP + tcp_size) +
                     (packet->ipv6 ? write_ipv6(ip, source, destination, tcp_size)
                                   : write_ipv4(ip, source, destination, tcp_size));
    u64 sum = write_tcp(work, (wire_word *)tcp) + (segment->payload_size ? work->reply_sum : 0);
    u64 size = size_within(skb->len, 2048);

    /* If the NIC is to finish the checksum, this stays. If not, the last call makes it whole. */
    tcp->checksum = fold(pseudo_sum);
    if (size > MAX_FRAME_HEADERS + REPLY_MAX_SIZE || bpf_skb_store_bytes(skb, 0, frame, size, 0))
        return -1;
    return bpf_l4_csum_replace(skb, checksum_offset(packet), 0, fold(2 * pseudo_sum + sum), 0);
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
    work->window_used = larger(work->window_used, size);
    work->tail_sum += sum_chunk(bytes, size);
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

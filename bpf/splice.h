/*
 * Writes a 429 into a live connection, and shifts its sequence numbers from then on.
 *
 * - A splice is made only when each side has acknowledged all that the other sent. So whatever
 *   lies before the last splice is a stale copy, and need only stay behind it.
 * - Until the client acknowledges the reply, nothing else acknowledges the swallowed request. If
 *   the reply is lost the client sends the request again, and gets the same bytes.
 */
#pragma once

#include "flows.h"

#define MAX_SACK_EDGES 8

INLINE u32 ack_for_server(const struct splice *splice, u32 ack)
{
    if (!seq_before(ack, splice->server_seq + splice->injected))
        return ack - splice->injected;
    ack -= splice->injected_earlier;
    return seq_before(ack, splice->server_seq) ? ack : splice->server_seq;
}

INLINE u32 seq_for_client(const struct splice *splice, u32 seq)
{
    return seq +
           (seq_before(seq, splice->server_seq) ? splice->injected_earlier : splice->injected);
}

INLINE u32 ack_for_client(const struct splice *splice, u32 ack)
{
    return ack + splice->swallowed - (splice->unacknowledged ? splice->last_swallowed : 0);
}

/* Renumbers the packet for the side that it is going to. Returns 0 or a negative error. */
STAGE int shift_packet(struct __sk_buff *skb, struct workspace *work, const struct splice *splice)
{
    if (!work || !splice)
        return -1;
    const struct packet *packet = &work->packet;
    const struct tcp_options *options = &work->options;
    bool out = packet->faces_client;

    if (replace_tcp_word(skb, packet, offsetof(struct tcp_header, seq), packet->seq,
                         out ? seq_for_client(splice, packet->seq)
                             : packet->seq - splice->swallowed))
        return -1;
    if (!(packet->flags & TCP_ACK))
        return 0;
    if (replace_tcp_word(skb, packet, offsetof(struct tcp_header, ack), packet->ack,
                         out ? ack_for_client(splice, packet->ack)
                             : ack_for_server(splice, packet->ack)))
        return -1;
    read_tcp_options(skb, work);
    if (!options->sack)
        return 0;
    u32 edges = (options->bytes[within(options->sack, 64)] - 2U) / 4;

    for (u32 i = 0; i < MAX_SACK_EDGES && i < edges; i++) {
        u32 at = options->sack + 1 + 4 * i;
        u32 edge = option_word(options, at);

        if (replace_tcp_word(skb, packet, sizeof(struct tcp_header) + at, edge,
                             out ? ack_for_client(splice, edge) : ack_for_server(splice, edge)))
            return -1;
    }
    return 0;
}

INLINE int pass_shifted(struct __sk_buff *skb, struct workspace *work, const struct flow *flow)
{
    return flow->identity.spliced && shift_packet(skb, work, &flow->splice) ? TC_DROP : TC_PASS;
}

/* Takes the packet, which is one whole refused request, out of the stream. */
INLINE void begin_splice(struct workspace *work, struct flow *flow)
{
    struct splice *splice = &flow->splice;

    splice->quota = work->ruling.quota;
    gather_facts(work, &splice->reply, 0);
    splice->last_injected = render_within(work, splice->quota, &splice->reply, flow->mss);
    splice->last_swallowed = work->packet.payload_size;
    if (splice->server_seq != flow->sent_seq)
        splice->injected_earlier = splice->injected;
    splice->server_seq = flow->sent_seq;
    splice->client_seq = flow->acked_seq;
    /* In this order, for a CPU that looks at another packet meanwhile, without the lock. */
    STORE_ONCE(splice->injected, splice->injected + splice->last_injected);
    STORE_ONCE(splice->unacknowledged, true);
    STORE_ONCE(splice->swallowed, splice->swallowed + splice->last_swallowed);
    flow->client_end = flow->acked_seq;
    flow->identity.spliced = true;
}

/* Sends the rendered reply. With `ack_is_news`, the server still gets the packet's ACK. */
INLINE int send_spliced_reply(struct __sk_buff *skb, struct workspace *work,
                              const struct flow *flow, bool ack_is_news)
{
    const struct splice *splice = &flow->splice;
    struct segment *segment = &work->segment;

    read_tcp_options(skb, work);
    /* Field by field: a literal is built on the stack and copied, and the copy stalls. */
    segment->seq = splice->server_seq + splice->injected - splice->last_injected;
    segment->ack = splice->client_seq + splice->swallowed;
    segment->payload_size = splice->last_injected;
    segment->window = flow->window;
    segment->flags = TCP_ACK | TCP_PSH;
    segment->faces_client = true;
    if (ack_is_news) {
        send_copy(skb, work);
        work->segment = (struct segment){splice->client_seq, splice->server_seq,
                                         .window = work->packet.window, .flags = TCP_ACK};
    }
    return send_instead(skb, work);
}

/* Resets both ends. For a packet on its way to the server; returns the hook's verdict. */
STAGE int abort_flow(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    if (!work || !flow)
        return TC_DROP;
    const struct splice *splice = &flow->splice;
    u32 server_expects = flow->acked_seq;
    u32 client_expects = flow->sent_seq;

    reset_what_follows(skb, work);
    read_tcp_options(skb, work);
    prepare_reset(work, true, client_expects + splice->injected,
                  server_expects + splice->swallowed);
    send_copy(skb, work);
    end_flow(flow, work->packet.key);
    prepare_reset(work, false, server_expects, client_expects);
    return send_instead(skb, work);
}

/* For a packet that brings again what lies before the last splice. */
STAGE int repeat_splice(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    if (!work || !flow)
        return TC_DROP;
    struct splice *splice = &flow->splice;

    if (!splice->unacknowledged) {
        read_tcp_options(skb, work);
        prepare_probe(work, splice->client_seq, flow->client_ack);
        return send_instead(skb, work);
    }
    render(work, splice->quota, &splice->reply);
    /* A reload has changed the reply, and the client may have the first one. */
    if (work->reply.size != splice->last_injected)
        return abort_flow(skb, work, flow);
    return send_spliced_reply(skb, work, flow, false);
}

/* A path-MTU message quotes the sequence number that left us, and the server checks it. */
STAGE int shift_too_big(struct __sk_buff *skb, struct workspace *work)
{
    const struct control *control = the_control();

    if (!work || !control || !control->flows)
        return 0;
    struct packet *packet = &work->packet;
    u8 *quoted = work->headers;
    u32 ip_size = ip_header_size(packet);
    u32 tcp_offset = packet->payload + ip_size;
    struct tcp_header *tcp = (void *)(quoted + sizeof(struct ipv6hdr));
    const struct ipv6hdr *ipv6 = (void *)quoted;
    const struct iphdr *ipv4 = (void *)quoted;

    if (bpf_skb_load_bytes(skb, packet->payload, quoted, ip_size) ||
        bpf_skb_load_bytes(skb, tcp_offset, tcp, offsetof(struct tcp_header, ack)) ||
        (packet->ipv6 ? ipv6->nexthdr : ipv4->protocol) != IPPROTO_TCP)
        return 0;
    packet->ends.client =
        packet->ipv6 ? address_from_wire(&ipv6->daddr) : address_from_ipv4(bpf_ntohl(ipv4->daddr));
    packet->ends.client_port = bpf_ntohs(tcp->destination);
    packet->ends.server_port = bpf_ntohs(tcp->source);
    hash_packet(packet, &control->seed);
    const struct flow *flow = find_flow(control, packet);
    u32 checksum = packet->transport + offsetof(struct icmp_header, checksum);

    if (flow && flow->identity.spliced)
        replace_word(skb, checksum << 16 | (tcp_offset + offsetof(struct tcp_header, seq)),
                     bpf_ntohl(tcp->seq), ack_for_server(&flow->splice, bpf_ntohl(tcp->seq)));
    return 0;
}

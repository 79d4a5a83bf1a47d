/* Follows what the server sends: how far it has come, and where each response ends. */
#pragma once

#include "spans.h"
#include "splice.h"

#define RESPONSE_WINDOW 512
#define RESPONSE_STEPS 65536
#define STATUS_OPENING 0x2e312f50545448ULL /* "HTTP/1." */
#define STATUS_OPENING_SIZE 7
#define STATUS_CLASS_AT 9

/*
 * Returns true when the segment has been followed to its end. Inline, this would take Linux 6.1
 * two thirds of the million steps that its verifier allows.
 */
STAGE int follow_response(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    if (!work || !flow)
        return true;
    const struct packet *packet = &work->packet;
    struct http_response_reader *reader = &flow->response;
    struct http_window *window = &work->window;
    u32 end = packet->seq + packet->payload_size;
    u32 skipped = smaller(reader->skip, end - flow->response_seq);

    reader->skip -= skipped;
    flow->response_seq += skipped;
    window->at += skipped;
    if (flow->response_seq == end)
        return true;
    if (window->at >= window->size &&
        (seq_before(flow->response_seq, packet->seq) ||
         !load_window(skb, work, flow->response_seq - packet->seq,
                      smaller(end - flow->response_seq, RESPONSE_WINDOW)))) {
        flow->responses_lost = true;
        return true;
    }
    u32 unanswered = flow->requests - flow->responses;
    u32 from = window->at;

    reader->answers_head = unanswered && flow->head_requests >> flow->responses % 64 & 1;
    reader->answers_connect = unanswered == 1 && flow->asked_connect;
    int event = unanswered > 64 ? HTTP_LOST : http_read_response(reader, window);

    flow->response_seq += window->at - from;
    if (event == HTTP_TUNNEL)
        flow->tunnel_accepted = true;
    if (event == HTTP_TUNNEL || event == HTTP_LOST)
        return flow->response_endless = true;
    barrier(); /* ingress must not see the response counted before its length is known */
    if (event == HTTP_RESPONSE && unanswered)
        flow->responses++;
    if (reader->skip < end - flow->response_seq)
        return false;
    reader->skip -= end - flow->response_seq;
    flow->response_seq = end;
    return true;
}

static long follow_next_response(u32 i, struct reading_context *context)
{
    (void)i;
    return follow_response(context->skb, context->work, context->flow) != 0;
}

/* Takes up the responses again where a segment begins like one. */
STAGE int find_response(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    if (!work || !flow || load_window(skb, work, 0, STATUS_CLASS_AT + 1) <= STATUS_CLASS_AT ||
        low_bits(*(u64 *)work->window.bytes, 8 * STATUS_OPENING_SIZE) != STATUS_OPENING)
        return 0;
    /* After a 101 comes a tunnel, which has no requests to pay with. */
    if (flow->mode == FLOW_HUNTING && work->window.bytes[STATUS_CLASS_AT] != '1')
        flow->uncounted++;
    if (flow->mode != FLOW_HTTP || work->packet.seq != flow->sent_at_request || flow->pipelining)
        return 0;
    CLEAR(flow->response);
    flow->response_seq = work->packet.seq;
    flow->responses = flow->requests - 1;
    flow->responses_lost = flow->response_endless = false;
    return 0;
}

/* For a segment that brings new bytes. */
INLINE void follow_responses(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    struct reading_context context = {skb, work, flow, 0};

    flow->server_spoke = true;
    if (flow->mode != FLOW_HTTP)
        flow->responses_lost = true;
    if (flow->mode == FLOW_UNREAD || flow->mode == FLOW_OPAQUE)
        return;
    if (UNLIKELY(flow->responses_lost))
        find_response(skb, work, flow);
    if (flow->responses_lost || flow->response_endless)
        return;
    work->window.at = work->window.size = 0;
    if (!follow_response(skb, work, flow))
        bpf_loop(RESPONSE_STEPS, follow_next_response, &context, 0);
}

/* Returns the hook's verdict. */
INLINE int follow_outbound(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    const struct packet *packet = &work->packet;
    struct cpu *cpu = cpu_of(work);
    u32 sent_before = flow->sent_seq;
    int verdict;

    if (UNLIKELY(packet->flags & TCP_RST)) {
        verdict = pass_shifted(skb, work, flow);
        /* Any other number answers a stray packet, and the connection goes on. */
        if (packet->seq - flow->client_ack <= sent_before + 1 - flow->client_ack)
            end_flow(flow, packet->key);
        return verdict;
    }
    if (cpu)
        flow->seen_at = coarse_now(cpu);
    if (!seq_before(packet->ack, flow->acked_seq)) {
        flow->acked_seq = packet->ack;
        flow->window = packet->window;
    }
    /* First, so that ingress never takes a half-followed response for a finished one. */
    if (seq_before(sent_before, packet_end(packet)))
        STORE_ONCE(flow->sent_seq, packet_end(packet));
    barrier();
    if (packet->payload_size && seq_before(sent_before, packet->seq + packet->payload_size))
        follow_responses(skb, work, flow);
    verdict = pass_shifted(skb, work, flow);
    if (UNLIKELY(packet->flags & TCP_FIN)) {
        flow->server_closed = true;
        stop_counting_open(flow);
        end_flow_if_closed(flow, packet);
    }
    return verdict;
}

/* For the server's TCP packets from a followed port. Returns the hook's verdict. */
INLINE int meet_outbound(struct __sk_buff *skb, struct workspace *work,
                         const struct control *control, bool is_tracked)
{
    const struct packet *packet = &work->packet;
    struct flow *flow = find_flow(control, packet);

    if (UNLIKELY(packet->flags & TCP_SYN)) {
        if (flow && packet->seq == flow->server_syn)
            return TC_PASS;
        /* A new connection has taken the place of whatever we knew. */
        if (flow)
            end_flow(flow, packet->key);
    } else if (LIKELY(flow)) {
        return follow_outbound(skb, work, flow);
    } else {
        const struct divert *divert = table_find(&diverts, packet->key);

        /* The application has missed our reset. */
        if (divert && divert->proven)
            return answer_with_reset(skb, work);
    }
    if (is_tracked)
        note_handshake(skb, work);
    return TC_PASS;
}

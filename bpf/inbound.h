/* What becomes of a client's packet on a followed connection. */
#pragma once

#include "splice.h"
#include "stream.h"

#define LOCK_TRIES 20000
#define STRAY_LINE_END 2 /* which old clients send after a body */
#define OLDEST_ACK (1 << 20)
#define SPLICE_FORGOTTEN_AFTER (1U << 28)
#define FARTHEST_SEQ (1 << 27)

static long try_lock(u32 i, struct flow **flow)
{
    /* The last turn never takes it, so that the number of turns tells whether one did. */
    return i < LOCK_TRIES - 1 && !LOAD_ONCE((*flow)->busy) && swap_if(&(*flow)->busy, 0, 1);
}

/* Two CPUs get one connection's packets only when they are reordered, or on a veth. */
INLINE bool lock_flow(struct flow *flow)
{
    return LIKELY(swap_if(&flow->busy, 0, 1)) ||
           bpf_loop(LOCK_TRIES, try_lock, &flow, 0) < LOCK_TRIES;
}

INLINE void unlock_flow(struct flow *flow)
{
    __sync_lock_test_and_set(&flow->busy, 0);
}

enum refusal {
    REFUSAL_SPLICE,
    REFUSAL_CLOSE,
    REFUSAL_SILENCE,
    REFUSAL_WITHHOLD,
};

INLINE enum refusal choose_refusal(const struct workspace *work, const struct flow *flow)
{
    const struct control *control = the_control();
    const struct progress *progress = &work->progress;
    u16 flags = flow->reader.request.flags;
    u64 after_head = progress->end - flow->read_seq;
    bool is_chunked = flags & HTTP_IS_CHUNKED;

    /* A reply now could land in the middle of a response, or answer the wrong request. */
    if (flow->pipelining || flow->client_ack != flow->sent_seq ||
        (!is_chunked && after_head > flow->reader.skip + STRAY_LINE_END))
        return REFUSAL_WITHHOLD;
    if (work->ruling.drops)
        return REFUSAL_SILENCE;
    if (!progress->whole_head || is_chunked || after_head != flow->reader.skip ||
        flow->acked_seq != progress->start || flags & HTTP_WILL_CLOSE ||
        work->packet.flags & TCP_FIN || flow->is_spare || !control || control->detaching)
        return REFUSAL_CLOSE;
    return REFUSAL_SPLICE;
}

/* Settles, under the lock, what a refusal does to the flow. */
INLINE enum refusal settle_refusal(struct workspace *work, struct flow *flow)
{
    struct progress *progress = &work->progress;
    enum refusal refusal = choose_refusal(work, flow);

    if (refusal == REFUSAL_WITHHOLD) {
        if (flow->hold != HOLD_REFUSED)
            count_proven_refusal(work, VERDICT_DROP);
        flow->pipelining = true;
        flow->hold = HOLD_REFUSED;
        flow->held_seq = progress->passable_end;
        return refusal;
    }
    count_proven_refusal(work, refusal == REFUSAL_SILENCE ? VERDICT_DROP : VERDICT_REJECT);
    if (refusal != REFUSAL_SILENCE)
        tally(work, TALLY_KERNEL_REPLY);
    if (refusal != REFUSAL_SPLICE)
        return refusal;
    tally(work, TALLY_SPLICED);
    begin_splice(work, flow);
    CLEAR(flow->reader);
    progress->window_open = flow->forwarding.names_client = false;
    flow->read_seq = progress->start;
    forget_spans(flow);
    return refusal;
}

/* Resets the application's side, which has not seen the end of the head, and plays its part. */
STAGE int close_refused(struct __sk_buff *skb, struct workspace *work, struct flow *flow,
                        bool answers)
{
    if (!work || !flow)
        return TC_DROP;
    struct divert *divert = draft_divert(skb, work, answers ? DIVERT_KERNEL : DIVERT_SILENCED);
    u32 start = work->progress.start;
    u32 server_expects = seq_before(start, flow->acked_seq) ? flow->acked_seq : start;
    u32 sent_seq = flow->sent_seq;
    const struct control *control = the_control();
    struct allowance *allowance = control ? allowance_of(&work->packet, control) : NULL;

    if (allowance)
        note_closed(allowance, work->now.now_ns);
    divert->reply_seq = sent_seq + flow->splice.injected;
    divert->mss = flow->mss;
    divert->proven = divert->replied = true;
    gather_facts(work, &divert->reply, REPLY_CLOSE);
    prepare_last_reply(work, divert);
    keep_divert(work);
    end_flow(flow, work->packet.key);
    read_tcp_options(skb, work);
    if (answers)
        send_copy(skb, work);
    prepare_reset(work, false, server_expects, sent_seq);
    return send_instead(skb, work);
}

/* Lets up what lies before `passable_end`. The client sends the rest again. */
INLINE int withhold(struct __sk_buff *skb, struct workspace *work, const struct flow *flow)
{
    const struct progress *progress = &work->progress;
    u32 keep = progress->passable_end - progress->start;

    tally(work, TALLY_WITHHELD);
    if (!seq_before(progress->start, progress->passable_end))
        return TC_DROP;
    /* A trimmed packet is no longer split up when it is forwarded. */
    if (progress->wire_size)
        keep = smaller(keep, progress->wire_size);
    return trim_segment(skb, work, keep) ? TC_DROP : pass_shifted(skb, work, flow);
}

#define GO_ON (-2)   /* in place of a hook's verdict */
#define READ_IT (-3) /* likewise; the flow is locked */

INLINE void end_reading(struct workspace *work, struct flow *flow, bool is_ending)
{
    close_window(work, flow, flow->hold ? flow->held_seq : work->progress.window_seq);
    flow->is_ending = is_ending;
    unlock_flow(flow);
}

/* For a segment that may not go up whole. Unlocks the flow, and returns the hook's verdict. */
STAGE int act_on_halt(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    if (!work || !flow)
        return TC_DROP;
    const struct progress *progress = &work->progress;
    enum refusal refusal =
        progress->halt == HALT_REFUSED ? settle_refusal(work, flow) : REFUSAL_WITHHOLD;

    end_reading(work, flow,
                progress->halt >= HALT_RESET || refusal == REFUSAL_CLOSE ||
                    refusal == REFUSAL_SILENCE);
    switch (progress->halt) {
    case HALT_RESET:
        tally(work, TALLY_RESET);
        count_proven_refusal(work, VERDICT_REJECT);
        return abort_flow(skb, work, flow);
    case HALT_ABORT:
        return abort_flow(skb, work, flow);
    case HALT_DELAYED:
        return send_to_queue(skb, &work->packet, flow->release_at);
    default:
        break;
    }
    if (refusal == REFUSAL_SPLICE)
        return send_spliced_reply(skb, work, flow, progress->ack_is_news);
    if (refusal == REFUSAL_WITHHOLD)
        return withhold(skb, work, flow);
    return close_refused(skb, work, flow, refusal == REFUSAL_CLOSE);
}

/* Whether the packet's numbers are ones that only the real client could know. */
INLINE bool is_genuine(const struct packet *packet, const struct flow *flow, u32 seq, u32 ack)
{
    return packet->flags & TCP_ACK && !seq_before(flow->sent_seq, ack) &&
           !seq_before(ack, flow->client_ack - OLDEST_ACK) &&
           seq - flow->acked_seq + FARTHEST_SEQ < 2 * FARTHEST_SEQ;
}

INLINE void note_ack(struct workspace *work, struct flow *flow, u32 ack)
{
    struct splice *splice = &flow->splice;
    struct cpu *cpu = cpu_of(work);

    if (cpu)
        flow->seen_at = coarse_now(cpu);
    work->progress.ack_is_news = seq_before(flow->client_ack, ack);
    if (work->progress.ack_is_news)
        flow->client_ack = ack;
    if (splice->unacknowledged &&
        !seq_before(work->packet.ack, splice->server_seq + splice->injected))
        splice->unacknowledged = false;
    /* No stale copy is left by now, and the numbers must not wrap round to the earlier shift. */
    if (UNLIKELY(flow->client_ack - splice->server_seq > SPLICE_FORGOTTEN_AFTER))
        splice->injected_earlier = splice->injected;
}

INLINE int lock_for_reading(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    const struct config *config = config_of(work);
    struct progress *progress = &work->progress;

    /* The stack takes an urgent byte out of the stream, so it would read another request. */
    if (UNLIKELY(work->packet.flags & TCP_URG) && flow->mode == FLOW_HTTP) {
        tally(work, TALLY_BAD_FRAMING);
        return abort_flow(skb, work, flow);
    }
    if (!config)
        return TC_DROP;
    progress->standing = standing_of(work, config, &work->packet.ends.client);
    progress->can_wait =
        work->packet.service_flags & SERVICE_QUEUES && reaches_agent(skb, LISTENER_PLAIN);
    if (!lock_flow(flow))
        return TC_DROP;
    /* While we waited, another CPU may have refused a copy of this very segment. */
    if (UNLIKELY(flow->is_ending || work->packet.seq - flow->splice.swallowed != progress->start)) {
        unlock_flow(flow);
        return TC_DROP;
    }
    if (flow->mode == FLOW_UNREAD)
        go_hunting(flow);
    progress->whole_head =
        flow->mode == FLOW_HUNTING ||
        (flow->read_seq == progress->start && !flow->hold && http_at_boundary(&flow->reader));
    return READ_IT;
}

/* A reset ends the flow, so it is written anew: the stack must not find a reason to ignore it. */
STAGE int meet_reset(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    if (!work || !flow)
        return TC_DROP;
    u32 seq = work->progress.start;

    /* Some stacks give a reset the number of their FIN. */
    if (seq != flow->acked_seq && flow->client_end - seq > flow->client_closed)
        return pass_shifted(skb, work, flow);
    if (seq != flow->acked_seq || seq != flow->client_end)
        reset_what_follows(skb, work);
    work->options.face_client = false;
    prepare_reset(work, false, seq, flow->client_ack);
    end_flow(flow, work->packet.key);
    return send_instead(skb, work);
}

/* All that comes before the payload. Returns the hook's verdict, GO_ON or READ_IT. */
INLINE int begin_inbound(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    const struct packet *packet = &work->packet;
    const struct splice *splice = &flow->splice;
    u32 seq = packet->seq - splice->swallowed;
    u32 ack = flow->identity.spliced ? ack_for_server(splice, packet->ack) : packet->ack;
    bool is_read = packet->service_flags & SERVICE_READ && packet->payload_size;

    ZERO(work->progress);
    work->progress.start = seq;
    work->progress.end = seq + packet->payload_size;
    work->progress.wire_size = skb->gso_size;
    if (!(packet->service_flags & SERVICE_READ) && flow->mode != FLOW_OPAQUE)
        flow->mode = FLOW_UNREAD;
    if (UNLIKELY(packet->flags & TCP_RST))
        return meet_reset(skb, work, flow);
    /* The client has bytes that left by a device we do not guard, so we have lost our place. */
    if (UNLIKELY(packet->flags & TCP_ACK && seq == flow->client_end &&
                 seq_before(flow->sent_seq, ack)) &&
        (is_read || flow->identity.spliced)) {
        tally(work, TALLY_ONE_WAY);
        return abort_flow(skb, work, flow);
    }
    if (UNLIKELY(!is_genuine(packet, flow, seq, ack)))
        return is_read ? TC_DROP : pass_shifted(skb, work, flow);
    note_ack(work, flow, ack);
    if (flow->identity.spliced && packet_end(packet) != packet->seq) {
        if (seq_before(seq, flow->acked_seq) && flow->acked_seq == splice->client_seq)
            return repeat_splice(skb, work, flow);
        /* The server's answer to this would acknowledge the swallowed request too. */
        if (splice->unacknowledged) {
            tally(work, TALLY_WITHHELD);
            return TC_DROP;
        }
    }
    return is_read ? lock_for_reading(skb, work, flow) : GO_ON;
}

/* For a segment whose whole payload may pass. Returns the hook's verdict. */
INLINE int pass_inbound(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    const struct packet *packet = &work->packet;

    if (UNLIKELY(packet->flags & TCP_FIN) && flow->mode == FLOW_HTTP) {
        /* Some servers take the end of the stream for the end of a head, and serve the request. */
        if (flow->hold == HOLD_REFUSED ||
            (s32)(work->progress.end - flow->read_seq) > (s64)smaller(flow->reader.skip, SKIP_STEP))
            return TC_DROP;
        if (http_in_head(&flow->reader) && !flow->adopted)
            return abort_flow(skb, work, flow);
    }
    u32 end = packet_end(packet) - flow->splice.swallowed;

    if (seq_before(flow->client_end, end))
        flow->client_end = end;
    int verdict = pass_shifted(skb, work, flow);

    if (UNLIKELY(packet->flags & TCP_FIN)) {
        flow->client_closed = true;
        end_flow_if_closed(flow, packet);
    }
    return verdict;
}

/* Returns the hook's verdict. */
STAGE int finish_inbound(struct __sk_buff *skb, struct workspace *work, struct flow *flow,
                         bool is_read)
{
    if (!work || !flow)
        return TC_PASS;
    if (is_read) {
        read_segment(skb, work, flow);
        if (work->progress.halt)
            return act_on_halt(skb, work, flow);
        end_reading(work, flow, false);
    }
    return pass_inbound(skb, work, flow);
}

INLINE int follow_inbound(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    if (!flow)
        return TC_PASS;
    if (UNLIKELY(flow->counted_under != work->generation))
        count_open_anew(work, flow);
    int verdict = begin_inbound(skb, work, flow);

    if (verdict != READ_IT && verdict != GO_ON)
        return verdict;
    return finish_inbound(skb, work, flow, verdict == READ_IT);
}

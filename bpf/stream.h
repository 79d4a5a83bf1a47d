/*
 * Feeds a client's bytes to the HTTP reader, in order and before the stack sees them, and has each
 * request judged. It only decides how much of a segment may go up; inbound.h acts on that.
 */
#pragma once

#include "link.h"
#include "requests.h"
#include "spans.h"

#define UNCOUNTED_AT_ONCE 4
#define READ_STEPS 65536
#define SKIP_STEP (1U << 28) /* keeps a huge body within reach of sequence arithmetic */

INLINE void ask_about_stream(struct workspace *work, bool has_request)
{
    ask_about_packet(work, STAGE_REQUEST);
    work->question.has_request = has_request;
    work->question.can_wait = has_request && work->progress.can_wait;
    work->question.bytes = 0;
}

/* Charges one request, by address, to every rule: for what we count but cannot read. */
INLINE bool admits_unread(struct workspace *work)
{
    ask_about_stream(work, false);
    int screening = screen_request(work, &work->no_forwarding, work->progress.standing);

    return screening == SCREENING_JUDGE ? judge_by_all(work) : screening == SCREENING_EXEMPT;
}

/* Whether the server has answered every request so far, in full. */
INLINE bool responses_are_over(const struct flow *flow)
{
    if (flow->response_endless)
        return false;
    if (flow->responses_lost)
        return flow->sent_seq != flow->sent_at_request;
    return flow->requests == flow->responses && http_response_at_boundary(&flow->response);
}

/* Ends the window where the reader is, with a span that ends at `cut` if that lies inside. */
INLINE void close_window(struct workspace *work, struct flow *flow, u32 cut)
{
    u32 start = work->progress.window_seq;

    if (!work->progress.window_open)
        return;
    work->progress.window_open = false;
    if (start != cut)
        add_span(work, flow, start, cut);
    if (cut != start + work->window.at)
        add_span(work, flow, cut, start + work->window.at);
}

INLINE void note_admitted(struct flow *flow)
{
    u16 flags = flow->reader.request.flags;
    u64 bit = 1ULL << flow->requests % 64;

    flow->head_requests =
        flags & HTTP_IS_HEAD ? flow->head_requests | bit : flow->head_requests & ~bit;
    flow->asked_connect = flags & HTTP_IS_CONNECT;
    flow->asked_h2c = flags & HTTP_IS_H2C_UPGRADE;
    flow->awaiting_tunnel = flags & (HTTP_IS_CONNECT | HTTP_IS_UPGRADE);
    flow->sent_at_request = flow->sent_seq;
    flow->forwarding.names_client = false;
    flow->requests++;
}

/* Judges the request that the reader has just finished, of which `request_seq` on has yet to go up.
 */
INLINE void meet_request(struct workspace *work, const struct config *config, struct flow *flow)
{
    struct progress *progress = &work->progress;

    work->request = flow->reader.request;
    if (!responses_are_over(flow))
        flow->pipelining = true;
    ask_about_stream(work, true);
    if (!admits_request(work, config, &flow->forwarding, progress->standing)) {
        halt_reading(progress, HALT_REFUSED, progress->request_seq);
        return;
    }
    note_admitted(flow);
    flow->hold = HOLD_NONE;
    progress->whole_head = false;
    if (work->ruling.delay_ns) {
        flow->hold = HOLD_DELAYED;
        flow->held_seq = progress->request_seq;
        flow->release_at = work->now.now_ns + work->ruling.delay_ns;
        halt_reading(progress, HALT_DELAYED, progress->request_seq);
    }
}

INLINE void go_hunting(struct flow *flow)
{
    flow->mode = FLOW_HUNTING;
    flow->adopted = true;
    flow->hold = HOLD_NONE;
    flow->awaiting_tunnel = false;
    forget_spans(flow);
}

/* For any event but a request. Returns whether it is to be charged as one. */
STAGE int meet_event(struct workspace *work, struct flow *flow, u32 event)
{
    const struct config *config = work ? config_of(work) : NULL;

    if (!config || !flow)
        return false;
    struct progress *progress = &work->progress;

    if (event == HTTP_FORWARDED) {
        note_forwarded(work, config, &flow->reader, &flow->forwarding);
    } else if (event == HTTP_STREAM) {
        if (!flow->said_http2)
            tally(work, TALLY_HTTP2);
        flow->said_http2 = true;
        return true;
    } else if (flow->adopted || progress->standing == STANDING_ALLOWED) {
        /* We may have taken the middle of something for a request. */
        progress->window_open = false;
        go_hunting(flow);
    } else if (event == HTTP_INVALID) {
        tally(work, TALLY_BAD_FRAMING);
        halt_reading(progress, HALT_ABORT, progress->start);
    } else {
        tally(work, TALLY_NOT_HTTP);
        flow->mode = FLOW_OPAQUE;
        /* Whatever made it foreign must be what the stack gets. */
        work->window.at = work->window.size;
        return true;
    }
    return false;
}

/* Bodies are passed by arithmetic, so their segments may come in any order. */
INLINE void skip_body(struct workspace *work, struct flow *flow)
{
    struct http_window *window = &work->window;
    u64 step = smaller(flow->reader.skip, SKIP_STEP);

    if (work->progress.window_open && step <= window->size - window->at)
        window->at += step;
    else
        close_window(work, flow, work->progress.window_seq);
    flow->reader.skip -= step;
    flow->read_seq += step;
    work->progress.whole_head = false;
}

/* What follows a request for a tunnel is HTTP only if the server declines. */
INLINE bool tunnel_is_settled(struct flow *flow)
{
    if (flow->tunnel_accepted) {
        flow->tunnel_accepted = flow->awaiting_tunnel = false;
        if (!flow->asked_h2c)
            flow->mode = FLOW_OPAQUE;
    } else if (flow->responses_lost && flow->sent_seq != flow->sent_at_request) {
        go_hunting(flow);
    } else if (flow->responses == flow->requests || flow->response_endless) {
        flow->awaiting_tunnel = false;
    }
    return !flow->awaiting_tunnel;
}

INLINE bool open_window(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    struct progress *progress = &work->progress;

    close_window(work, flow, progress->window_seq);
    /* A refusal splits a window in two. */
    if (spans_in_use(flow) + 2 > MAX_SPANS)
        return false;
    u32 offset = flow->read_seq - progress->start;
    u32 size = progress->end - flow->read_seq;

    if (progress->wire_size)
        size = smaller(size, progress->wire_size - offset % progress->wire_size);
    progress->window_seq = progress->request_seq = flow->read_seq;
    progress->window_open = load_window(skb, work, offset, size);
    return progress->window_open;
}

#define READY_TO_READ (-1)
#define READY_TO_JUDGE (-2)

/* Gets the window ready for the reader. Otherwise returns whether the reading is over. */
INLINE int prepare_to_read(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    struct progress *progress = &work->progress;

    if (UNLIKELY(flow->hold == HOLD_REFUSED)) {
        progress->request_seq = flow->held_seq;
        return READY_TO_JUDGE;
    }
    if (!seq_before(flow->read_seq, progress->end))
        return true;
    if (flow->reader.skip && flow->read_seq - flow->acked_seq < 4 * SKIP_STEP) {
        skip_body(work, flow);
        return false;
    }
    bool held = flow->reader.skip || seq_before(flow->read_seq, progress->start);

    if (UNLIKELY(flow->awaiting_tunnel) && http_at_boundary(&flow->reader))
        held |= !tunnel_is_settled(flow);
    if (flow->mode != FLOW_HTTP)
        return true;
    if (!held && (!progress->window_open || work->window.at >= work->window.size))
        held = !open_window(skb, work, flow);
    if (held) {
        halt_reading(progress, HALT_WITHHOLD, flow->read_seq);
        return true;
    }
    if (!progress->in_forwarded)
        progress->request_seq = flow->read_seq;
    return READY_TO_READ;
}

static long read_on(u32 i, struct reading_context *context)
{
    int event = prepare_to_read(context->skb, context->work, context->flow);
    struct workspace *work = context->work;
    struct flow *flow = context->flow;

    (void)i;
    if (event >= 0)
        return event != 0;
    const struct config *config = config_of(work);

    if (!config)
        return true;
    if (event == READY_TO_READ) {
        event = http_read(&flow->reader, &work->window, &config->interest);
        flow->read_seq = work->progress.window_seq + work->window.at;
        work->progress.in_forwarded = event == HTTP_FORWARDED;
        if (event == HTTP_MORE || event == HTTP_SKIP)
            return false;
    }
    if (LIKELY(event == HTTP_REQUEST || event == READY_TO_JUDGE))
        meet_request(work, config, flow);
    else if (meet_event(work, flow, event) && !admits_unread(work))
        halt_reading(&work->progress, HALT_RESET, work->progress.start);
    return work->progress.halt || flow->mode != FLOW_HTTP ||
           !seq_before(flow->read_seq, work->progress.end);
}

/*
 * On a connection that we joined late, a request is taken to begin where an in-order segment
 * looks like one. Hiding from that gains nothing: until then each response costs a request.
 */
STAGE int hunt(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    if (!work || !flow)
        return 0;
    struct progress *progress = &work->progress;

    if (progress->start == flow->acked_seq &&
        load_window(skb, work, 0, work->packet.payload_size) &&
        http_looks_like_request(&work->window)) {
        restart_reader(&flow->reader);
        flow->mode = FLOW_HTTP;
        flow->read_seq = progress->start;
        flow->uncounted_paid = flow->uncounted;
        flow->requests = flow->responses;
        flow->sent_at_request = flow->sent_seq - 1; /* no response is awaited */
        flow->pipelining = flow->forwarding.names_client = false;
    }
    return 0;
}

STAGE int pay_for_uncounted(struct workspace *work, struct flow *flow)
{
    if (!work || !flow)
        return 0;
#pragma nounroll
    for (int i = 0;
         i < UNCOUNTED_AT_ONCE && flow->uncounted_paid != flow->uncounted && admits_unread(work);
         i++)
        flow->uncounted_paid++;
    if (flow->uncounted_paid != flow->uncounted)
        halt_reading(&work->progress, HALT_WITHHOLD, work->progress.start);
    return 0;
}

/* For a segment that reaches into a request which is being held back. */
INLINE bool may_retry_held(const struct progress *progress, struct flow *flow)
{
    if (flow->hold == HOLD_REFUSED)
        return !seq_before(flow->held_seq, progress->start);
    if (bpf_ktime_get_ns() < flow->release_at)
        return false;
    flow->hold = HOLD_NONE;
    return true;
}

/* Leaves in the workspace's progress what is to become of the segment. */
INLINE void read_segment(struct __sk_buff *skb, struct workspace *work, struct flow *flow)
{
    struct reading_context context = {skb, work, flow, 0};
    struct progress *progress = &work->progress;

    check_spans(&context);
    if (UNLIKELY(flow->mode == FLOW_HUNTING))
        hunt(skb, work, flow);
    if (UNLIKELY(flow->mode == FLOW_HUNTING))
        pay_for_uncounted(work, flow);
    if (flow->mode != FLOW_HTTP || progress->halt == HALT_ABORT)
        return;
    /* Spans may have cut the segment short of the bytes that are held. */
    if (UNLIKELY(flow->hold) &&
        seq_before(flow->held_seq, progress->halt ? progress->passable_end : progress->end) &&
        (progress->halt || !may_retry_held(progress, flow)))
        halt_reading(progress, HALT_WITHHOLD, flow->held_seq);
    if (progress->halt || !seq_before(flow->hold ? flow->held_seq : flow->read_seq, progress->end))
        return;
    if (http_at_boundary(&flow->reader))
        flow->reader.trusts_peer = progress->standing == STANDING_PROXY;
    bpf_loop(READ_STEPS, read_on, &context, 0);
    if (!progress->halt && flow->mode == FLOW_HTTP && seq_before(flow->read_seq, progress->end))
        halt_reading(progress, HALT_WITHHOLD, flow->read_seq);
}

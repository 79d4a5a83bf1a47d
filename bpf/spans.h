/*
 * Makes sure that the stack gets the bytes that the reader read.
 *
 * The stack may discard a segment after we have read it, and the client could then send other
 * bytes in its place. So each piece that was read leaves a digest until the server acknowledges
 * it, and a retransmission must match. Pieces end where the client's segments did.
 */
#pragma once

#include "view.h"
#include "window.h"

#define DIGEST_BLOCK 64
#define MAX_UNVERIFIABLE 4
#define MAX_SPANS 4096

/* Clang 14 takes three instructions for this. */
INLINE u64 low_half(u64 word)
{
    u32 half = word;

    __asm__("%0 = %0" : "+w"(half));
    return half;
}

/* After NH, from UMAC: under a random key, two texts collide about once in 2^31. */
INLINE u64 digest_word(u64 word, u64 key)
{
    word += key;
    return low_half(word) * (word >> 32);
}

/*
 * The digest of `size` bytes of the window, from `from`. The sum is opaque, or clang would load a
 * whole block first and run out of registers.
 */
INLINE u32 digest_window(const struct http_window *window, u32 from, u32 size)
{
    const struct control *control = the_control();
    u64 sum = 0;
    u32 at = 0;

    if (!control)
        return 0;
#pragma nounroll
    for (; at < HTTP_WINDOW_SIZE && at + DIGEST_BLOCK <= size; at += DIGEST_BLOCK) {
        u64 start = opaque(from + at);

        if (start > HTTP_WINDOW_SIZE - DIGEST_BLOCK)
            break;
#pragma unroll
        for (u32 i = 0; i < DIGEST_BLOCK; i += 8)
            sum = opaque(sum + digest_word(word_load(window->bytes + start + i),
                                           control->span_key[(at + i) / 8]));
    }
    at = size & ~(DIGEST_BLOCK - 1);
#pragma nounroll
    for (u32 i = 0; i < DIGEST_BLOCK && at + i < size; i += 8) {
        u64 word = word_load(window->bytes + within(from + at + i, HTTP_WINDOW_SIZE));
        u32 left = size - at - i;

        if (left < 8)
            word &= (1ULL << 8 * left) - 1;
        sum += digest_word(word, control->span_key[within((at + i) / 8, SPAN_KEY_WORDS)]);
    }
    return hash_mix(sum);
}

INLINE u64 block_key(const struct workspace *work, u32 index)
{
    return hash_mix(work->packet.key + index / BLOCK_SPANS);
}

/* NULL if its block has been evicted. */
INLINE struct span *span_at(const struct workspace *work, struct flow *flow, u32 index)
{
    if (LIKELY(index < FLOW_SPANS))
        return &flow->spans[within(index, FLOW_SPANS)];
    struct span_block *block = table_find(&span_blocks, block_key(work, index));

    return block ? &TESTED(block)->spans[within(index, BLOCK_SPANS)] : NULL;
}

INLINE void forget_spans(struct flow *flow)
{
    flow->first_span = flow->next_span = flow->unverifiable = 0;
}

INLINE u32 spans_in_use(const struct flow *flow)
{
    return flow->next_span - flow->first_span;
}

/* Records the part of the window from `start` to `end`, as sequence numbers. */
STAGE int add_span(struct workspace *work, struct flow *flow, u32 start, u32 end)
{
    if (!work || !flow)
        return 0;
    u32 digest = digest_window(&work->window, start - work->progress.window_seq, end - start);
    u32 index = flow->next_span++;
    struct span *span = span_at(work, flow, index);

    flow->spans_end = end;
    if (UNLIKELY(!span)) {
        table_put(&span_blocks, block_key(work, index), work, &work->empty_block, BPF_NOEXIST);
        span = span_at(work, flow, index);
    }
    if (span)
        *span = (struct span){start, end, digest};
    return 0;
}

INLINE void halt_reading(struct progress *progress, enum halt why, u32 passable_end)
{
    progress->halt = why;
    progress->passable_end = passable_end;
}

/* For a segment that cannot be held to a span. The server may yet acknowledge that span. */
INLINE bool halt_unverified(struct progress *progress, struct flow *flow, u32 span_start)
{
    u32 acked = LOAD_ONCE(flow->acked_seq);

    flow->unverifiable += !seq_before(acked, progress->start) && !seq_before(acked, span_start);
    halt_reading(progress, flow->unverifiable > MAX_UNVERIFIABLE ? HALT_ABORT : HALT_WITHHOLD,
                 span_start);
    return true;
}

/* Returns true when no later span need be looked at. */
STAGE int check_span(struct __sk_buff *skb, struct workspace *work, struct flow *flow, u32 index)
{
    if (!work || !flow)
        return true;
    struct progress *progress = &work->progress;
    const struct span *span = span_at(work, flow, index);
    bool is_new = !seq_before(progress->start, flow->spans_end);

    if (!span || span->start == span->end)
        return !is_new && halt_unverified(progress, flow, progress->start);
    u32 size = span->end - span->start;

    if (!seq_before(LOAD_ONCE(flow->acked_seq), span->end)) {
        flow->first_span = index + 1;
        flow->unverifiable = 0;
        return false;
    }
    if (is_new || !seq_before(span->start, progress->end))
        return true;
    if (!seq_before(progress->start, span->end))
        return false;
    /* It covers only part of the span. The client's next try may be cut differently. */
    if (seq_before(span->start, progress->start) || seq_before(progress->end, span->end))
        return halt_unverified(progress, flow, span->start);
    if (load_window(skb, work, span->start - progress->start, size) == size &&
        digest_window(&work->window, 0, size) == span->digest)
        return false;
    halt_reading(progress, HALT_ABORT, progress->start);
    return true;
}

struct reading_context {
    struct __sk_buff *skb;
    struct workspace *work;
    struct flow *flow;
    u64 first_span;
};

static long check_next_span(u32 i, struct reading_context *context)
{
    return check_span(context->skb, context->work, context->flow, context->first_span + i) != 0;
}

/* Forgets the spans that the server has, and holds the segment to the rest. */
INLINE void check_spans(struct reading_context *context)
{
    struct flow *flow = context->flow;

    context->first_span = flow->first_span;
    if (LIKELY(!spans_in_use(flow) || !seq_before(flow->acked_seq, flow->spans_end)))
        forget_spans(flow);
    else
        bpf_loop(smaller(spans_in_use(flow), MAX_SPANS), check_next_span, context, 0);
}

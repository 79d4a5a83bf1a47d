/* Turns a ruling into the bytes of an HTTP reply. */
#pragma once

#include "checksum.h"
#include "tcp_options.h"

INLINE const struct reply_template *template_for(const struct config *config, u32 quota)
{
    return quota == NO_QUOTA ? &config->denied_reply : &config->replies[within(quota, MAX_QUOTAS)];
}

/* Fills `facts` from the workspace's ruling, clock and request. */
INLINE void gather_facts(struct workspace *work, struct reply_facts *facts, u32 flags)
{
    const struct config *config = config_of(work);
    u32 asked = work->request.flags;
    u32 jitter = 0;

    if (!config)
        return;
    if (work->ruling.quota != NO_QUOTA)
        jitter = rule_at(config, quota_at(config, work->ruling.quota)->rule)->retry_jitter_seconds;
    if (jitter)
        jitter = bpf_get_prandom_u32() % (jitter + 1);
    flags |= !!(asked & HTTP_IS_HEAD) * REPLY_HEAD | !!(asked & HTTP_PREFERS_HTML) * REPLY_HTML |
             !!(asked & HTTP_IS_PREFLIGHT) * REPLY_PREFLIGHT |
             !!(asked & HTTP_IS_1_0) * REPLY_KEEP_ALIVE;
    reply_facts_fill(facts, &work->ruling.reading, instant_from(&work->now), jitter, flags);
    if (work->request.origin)
        facts->origin = reply_find_origin(&config->origins, work->request.origin);
}

struct rendering {
    struct reply_buffer *buffer;
    const struct reply_template *template;
    const struct reply_origins *origins;
};

static long render_piece(u32 i, struct rendering *rendering)
{
    (void)i;
    return !reply_step(rendering->buffer, rendering->template, rendering->origins);
}

STAGE int render_anew(struct workspace *work, u32 quota, const struct reply_facts *facts)
{
    if (!work || !facts)
        return 0;
    const struct config *config = config_of(work);

    if (!config)
        return 0;
    struct rendering rendering = {&work->reply, template_for(config, quota), &config->origins};

    reply_begin(rendering.buffer, rendering.template, facts);
    bpf_loop(REPLY_MAX_STEPS, render_piece, &rendering, 0);
    u64 sum = 0;

#pragma unroll
    for (u32 at = 0; at < REPLY_MAX_SIZE; at += CHECKSUM_CHUNK) {
        u64 size = opaque(smaller(excess(work->reply.size, at), CHECKSUM_CHUNK));

        if (size)
            sum += sum_chunk(&work->reply.text[at], size);
    }
    work->reply_sum = fold(sum);
    work->rendered = *facts;
    work->rendered_from = (u64)work->generation << 32 | quota;
    return 0;
}

/* A client that hammers gets the same bytes for a second at a time. */
INLINE void render(struct workspace *work, u32 quota, const struct reply_facts *facts)
{
    const struct reply_facts *last = &work->rendered;

    if (work->rendered_from != ((u64)work->generation << 32 | quota) ||
        last->unix_time != facts->unix_time || last->retry_after != facts->retry_after ||
        last->reset != facts->reset || last->remaining != facts->remaining ||
        last->origin != facts->origin || last->flags != facts->flags)
        render_anew(work, quota, facts);
}

/* Renders into the workspace a reply that fits one segment, and returns its size. */
INLINE u32 render_within(struct workspace *work, u32 quota, struct reply_facts *facts, u32 mss)
{
    render(work, quota, facts);
    if (UNLIKELY(work->reply.size + TIMESTAMPS_SIZE > mss)) {
        facts->flags |= REPLY_MINIMAL;
        render(work, quota, facts);
    }
    return work->reply.size;
}

/* Prepares the question that is put to the rules. */
#pragma once

#include "view.h"

/* Starts a question about the packet's sender. */
INLINE void ask_about_packet(struct workspace *work, enum stage stage)
{
    const struct packet *packet = &work->packet;
    struct question *question = &work->question;

    ZERO(*question);
    question->client = packet->ends.client;
    question->server = packet->ends.server;
    question->client_hash = packet->client_hash;
    question->cost = 1;
    question->decisions = stage == STAGE_PACKET ? packet->segments : 1;
    question->bytes = packet->bytes;
    question->service = packet->service;
    question->stage = stage;
}

INLINE void read_clock(struct workspace *work, const struct control *control)
{
    work->now = (struct instant){bpf_ktime_get_ns(), control->wall_offset_ns};
}

/* A bucket that holds several ticks of refill loses nothing by being filled tick by tick. */
INLINE void set_clock(struct workspace *work, const struct scene *scene, bool coarse)
{
    if (coarse)
        work->now = (struct instant){coarse_now(scene->cpu), scene->control->wall_offset_ns};
    else
        read_clock(work, scene->control);
}

/* A packet costs one rule its size and another its number. */
INLINE void price_claim(struct workspace *work, const struct rule *rule)
{
    struct question *question = &work->question;

    if (question->stage == STAGE_PACKET)
        question->cost = rule->count == COUNT_BYTES ? question->bytes : question->decisions;
}

INLINE void clear_ruling(struct workspace *work)
{
    ZERO(work->ruling);
    work->ruling.quota = NO_QUOTA;
}

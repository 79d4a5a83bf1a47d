/*
 * Each CPU remembers whom it has just dropped, so that a flood costs no clock, no list and no
 * shared cache line. An entry lasts a few ticks: then one packet takes the long way, which keeps
 * the client's bucket warm in its LRU and brings its counter up to date.
 */
#pragma once

#include "judge.h"

#define VERDICT_MAX_NS (200 * NS_PER_MS)

INLINE u64 verdict_tag(const struct packet *packet)
{
    return packet->pair ^ (u64)packet->service << 40;
}

INLINE struct cached_verdict *verdict_set(struct cpu *cpu, u64 tag)
{
    return cpu->verdicts[within(tag >> 40, VERDICT_SETS)];
}

INLINE bool verdict_holds(const struct cached_verdict *verdict, const struct workspace *work)
{
    return verdict->generation == work->generation &&
           (u32)(verdict->until - bpf_jiffies64() - 1) < 0x10000;
}

STAGE int flush_verdict(struct cached_verdict *verdict)
{
    if (!verdict)
        return 0;
    struct bucket *bucket = look_up_bucket(verdict->table, verdict->bucket);

    if (bucket)
        __sync_fetch_and_add(&bucket->refused, verdict->pending);
    verdict->pending = 0;
    return 0;
}

INLINE struct cached_verdict *cached_verdict_for(const struct workspace *work, struct cpu *cpu,
                                                 u64 tag)
{
    struct cached_verdict *set = verdict_set(cpu, tag);
    u64 differs = set[0].tag ^ tag;
    /* Arithmetic, since a branch on the way would often be mispredicted. */
    struct cached_verdict *verdict = &set[within(opaque(differs | -differs) >> 63, VERDICT_WAYS)];

    if (verdict->tag != tag)
        return NULL;
    if (!verdict_holds(verdict, work) || (verdict->syn_only && !is_syn(&work->packet)))
        return NULL;
    return verdict;
}

INLINE void count_cached_drop(struct cpu *cpu, struct cached_verdict *verdict,
                              const struct packet *packet)
{
    if (LIKELY(verdict->reason < MAX_RULES)) {
        verdict->pending += packet->segments;
        count_verdict(cpu, verdict->reason, VERDICT_DROP, packet->segments, packet->bytes);
        return;
    }
    u64 what = opaque(verdict->reason - MAX_RULES);

    if (what < TALLIES)
        cpu->tallies[what] += packet->segments;
}

/* Live entries are not displaced, so a churn of sources cannot push out a steady offender. */
INLINE struct cached_verdict *verdict_to_fill(const struct workspace *work, struct cpu *cpu)
{
    u64 tag = verdict_tag(&work->packet);
    struct cached_verdict *set = verdict_set(cpu, tag);
    struct cached_verdict *verdict = &set[0];

    if (set[0].tag != tag && (set[1].tag == tag || verdict_holds(&set[0], work)))
        verdict = &set[1];
    if (verdict->tag != tag && verdict_holds(verdict, work))
        return NULL;
    if (verdict->pending)
        flush_verdict(verdict);
    verdict->tag = tag;
    verdict->generation = work->generation;
    return verdict;
}

/* The current tick may be nearly over or just begun, so round down. */
INLINE u32 ticks_within(u64 wait_ns, const struct control *control)
{
    return excess(smaller(wait_ns, VERDICT_MAX_NS) / control->tick_ns, 1);
}

/* Drops the sender's packets for a while, for the reason that `what` counts. */
STAGE int cache_listed(struct workspace *work, u32 what)
{
    if (!work)
        return 0;
    const struct control *control = the_control();
    struct cpu *cpu = cpu_of(work);
    u64 index = opaque(what);

    if (!control || !cpu || index >= TALLIES)
        return 0;
    cpu->tallies[index] += work->packet.segments;
    struct cached_verdict *verdict = verdict_to_fill(work, cpu);
    /* Bans end on a whole second. */
    u64 wait_ns = NS_PER_SECOND - coarse_now(cpu) % NS_PER_SECOND;

    if (verdict) {
        verdict->until = bpf_jiffies64() + ticks_within(wait_ns, control);
        verdict->bucket = 0;
        verdict->reason = MAX_RULES + what;
        verdict->syn_only = false;
    }
    return 0;
}

/* Counts the ruling's refusal as a drop, and drops the like for as long as it would refuse. */
STAGE int drop_refused(struct workspace *work)
{
    if (!work)
        return 0;
    const struct control *control = the_control();
    const struct config *config = config_of(work);
    struct cpu *cpu = cpu_of(work);
    const struct ruling *ruling = &work->ruling;

    if (!control || !config || !cpu)
        return 0;
    count_refusal_in(work, config, VERDICT_DROP);
    /* A refusal with no wait is a lost race, which says nothing of the next packet. */
    if (work->question.stage == STAGE_OPEN || !ruling->reading.wait_ns)
        return 0;
    const struct quota *quota = quota_at(config, ruling->quota);
    /* What refills while we drop is still there at the next tick, if the bucket can hold it. */
    u32 ticks = larger(ticks_within(ruling->reading.wait_ns, control), quota->coarse);
    struct cached_verdict *verdict = ticks ? verdict_to_fill(work, cpu) : NULL;

    if (verdict) {
        verdict->until = bpf_jiffies64() + ticks;
        verdict->bucket = ruling->bucket;
        verdict->table = ruling->table;
        verdict->reason = quota->rule;
        verdict->syn_only = work->question.stage != STAGE_PACKET;
    }
    return 0;
}

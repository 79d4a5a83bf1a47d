/* Counts what the gate drops, and goes on dropping the like of it from the verdict cache. */
#pragma once

#include "judge.h"
#include "sightings.h"
#include "verdict_cache.h"

#define SYNS_LOOKED_AT 64 /* for each cached verdict */

/* An admitted connection's SYN, and a reply to the host, are not part of their sender's flood. */
INLINE bool is_spared(const struct cached_verdict *verdict, enum verdict_scope scope,
                      const struct control *control, const struct packet *packet)
{
    if (scope == DROPS_SYNS) {
        /* Past this the sender is flooding, and not worth a look at a large table. */
        return !is_syn(packet) || (UNLIKELY(verdict->pending < SYNS_LOOKED_AT) &&
                                   is_resent_syn(sighting_of(packet), packet));
    }
    if (LIKELY(!calls_out(control, packet)) || verdict->reason >= MAX_RULES)
        return false;
    const struct sighting *sighting = sighting_of(packet);

    return sighting && sighting->kind == SIGHTING_OUTBOUND && sighting->credits;
}

INLINE void count_cached_drop(struct cpu *cpu, struct cached_verdict *verdict,
                              const struct packet *packet)
{
    verdict->pending += packet->segments;
    if (LIKELY(verdict->reason < MAX_RULES)) {
        count_verdict(cpu, verdict->reason, VERDICT_DROP, packet->segments, packet->bytes);
        return;
    }
    u64 what = opaque(verdict->reason - MAX_RULES);

    if (what < TALLIES)
        cpu->tallies[what] += packet->segments;
}

INLINE bool dropped_by_cache(const struct scene *scene, const struct packet *packet)
{
    u64 scope;
    struct cached_verdict *verdict = find_verdict(scene, packet, &scope);

    if (UNLIKELY(!verdict || is_spared(verdict, scope, scene->control, packet)))
        return false;
    count_cached_drop(scene->cpu, verdict, packet);
    return true;
}

/* The current tick may be nearly over or just begun, so round down. */
INLINE u32 ticks_within(u64 wait_ns, const struct control *control)
{
    return excess(smaller(wait_ns, VERDICT_MAX_NS) / control->tick_ns, 1);
}

/*
 * If the bucket can keep what refills meanwhile, the wait is rounded up, by a quarter tick more for
 * the coarse clock's wandering. The next packet to take the long way is then admitted.
 */
INLINE u32 ticks_to_drop(const struct workspace *work, const struct quota *quota,
                         const struct control *control)
{
    const struct rate *rate = &quota->rate;
    u64 wait_ns = work->ruling.reading.wait_ns;
    u64 spare = excess(rate->capacity, work->question.cost) * rate->interval;

    if (rate->algorithm == ALGORITHM_TOKEN_BUCKET &&
        spare >= 2 * control->tick_ns * rate->ticks_per_ns)
        return divide_up(smaller(wait_ns + control->tick_ns / 4, VERDICT_MAX_NS), control->tick_ns);
    return larger(ticks_within(wait_ns, control), quota->coarse);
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
    /* Bans end on a whole second. */
    u64 wait_ns = NS_PER_SECOND - coarse_now(cpu) % NS_PER_SECOND;
    struct cached_verdict *verdict =
        cache_verdict(work, cpu, ticks_within(wait_ns, control), DROPS_ALL);

    if (verdict) {
        verdict->bucket = 0;
        verdict->reason = MAX_RULES + what;
    }
    return 0;
}

/* Counts the ruling's refusal as a drop, and drops the like for as long as it would refuse. */
STAGE int drop_refused(struct workspace *work)
{
    struct scene scene;

    if (!work || !find_scene(work, &scene))
        return 0;
    const struct ruling *ruling = &work->ruling;
    count_refusal_in(work, scene.config, VERDICT_DROP);
    /* A refusal with no wait is a lost race, which says nothing of the next packet. */
    if (work->question.stage == STAGE_OPEN || !ruling->reading.wait_ns)
        return 0;
    const struct quota *quota = quota_at(scene.config, ruling->quota);

    price_claim(work, rule_at(scene.config, quota->rule));
    u32 ticks = ticks_to_drop(work, quota, scene.control);
    enum verdict_scope scope = work->question.stage == STAGE_PACKET ? DROPS_ALL : DROPS_SYNS;
    struct cached_verdict *verdict = cache_verdict(work, scene.cpu, ticks, scope);

    if (verdict) {
        verdict->bucket = ruling->bucket;
        verdict->table = ruling->table;
        verdict->reason = quota->rule;
    }
    return 0;
}

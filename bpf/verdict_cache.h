/*
 * Each CPU remembers whom it has just dropped, so that a flood costs no clock, no list and no
 * shared cache line. An entry lasts a few ticks: then one packet takes the long way, which keeps
 * the client's bucket warm in its LRU and brings its counter up to date.
 *
 * When the senders are too many for a CPU's own cache, the rest go to a larger one that all share.
 */
#pragma once

#include "bucket_tables.h"

#define VERDICT_MAX_NS (200 * NS_PER_MS)
#define VERDICT_MAX_TICKS 256 /* more than that, at any rate of ticks */

enum verdict_scope {
    DROPS_ALL,
    DROPS_SYNS,
};

INLINE u64 verdict_tag(const struct packet *packet)
{
    return packet->pair ^ (u64)packet->service << 48;
}

/*
 * What an entry keeps of its tag. An entry that another CPU is still writing then matches nobody,
 * where it could have given one client another's time or scope.
 */
INLINE u64 seal_tag(u64 tag, u32 until, enum verdict_scope scope)
{
    return tag ^ (until * 2 + scope);
}

/* 0 if the entry may be about this tag. */
INLINE u32 tag_distance(const struct cached_verdict *verdict, u64 tag)
{
    return (verdict->tag ^ tag) >> 32;
}

INLINE struct cached_verdict *own_set(struct cpu *cpu, u64 tag)
{
    return cpu->verdicts[tag >> (64 - VERDICT_SET_BITS)];
}

/* A tag may be in either of two neighbouring sets, or a tenth of a crowd would find no room. */
INLINE struct cached_verdict *crowd_set(struct crowd *all, u64 tag, u64 choice)
{
    return all->verdicts[within(tag >> (64 - CROWD_SET_BITS) ^ choice, 1 << CROWD_SET_BITS)];
}

/* By arithmetic, since a branch on the way would often be mispredicted. */
INLINE struct cached_verdict *way_for(struct cached_verdict *set, u64 tag)
{
    return TESTED(&set[opaque(-opaque(tag_distance(set, tag))) >> 63]);
}

INLINE bool lasts(const struct cached_verdict *verdict, u32 until, u32 generation, u32 jiffies)
{
    return verdict->generation == generation && until - jiffies - 1 < VERDICT_MAX_TICKS;
}

INLINE bool holds_for(const struct cached_verdict *verdict, u64 tag, u32 generation, u32 jiffies,
                      u64 *scope)
{
    u32 until = LOAD_ONCE(verdict->until);

    *scope = verdict->tag ^ seal_tag(tag, until, DROPS_ALL);
    return LIKELY(*scope <= DROPS_SYNS && lasts(verdict, until, generation, jiffies));
}

/* The live verdict on the packet's sender, and its enum verdict_scope; or NULL. */
INLINE struct cached_verdict *find_verdict(const struct scene *scene, const struct packet *packet,
                                           u64 *scope)
{
    u64 jiffies = bpf_jiffies64();
    u64 tag = verdict_tag(packet);
    struct cached_verdict *verdict = way_for(own_set(scene->cpu, tag), tag);

    if (holds_for(verdict, tag, scene->generation, jiffies, scope))
        return verdict;
    struct crowd *all = scene->cpu->crowded_until > jiffies ? the_crowd() : NULL;

    if (!all)
        return NULL;
    verdict = way_for(crowd_set(TESTED(all), tag, 0), tag);
    if (UNLIKELY(tag_distance(verdict, tag)))
        verdict = way_for(crowd_set(all, tag, 1), tag);
    return holds_for(verdict, tag, scene->generation, jiffies, scope) ? verdict : NULL;
}

/* The entry that the tag has had, live or not. */
INLINE struct cached_verdict *entry_in(struct cached_verdict *set, u64 tag)
{
    struct cached_verdict *verdict = way_for(set, tag);

    return tag_distance(verdict, tag) ? NULL : verdict;
}

/* Live entries are not displaced, so a churn of sources cannot push out a steady offender. */
INLINE struct cached_verdict *vacancy_in(struct cached_verdict *set, u32 generation, u32 jiffies)
{
    if (!lasts(&set[0], set[0].until, generation, jiffies))
        return &set[0];
    return lasts(&set[1], set[1].until, generation, jiffies) ? NULL : &set[1];
}

INLINE struct cached_verdict *place_for(struct cpu *cpu, u64 tag, u32 generation, u64 jiffies)
{
    struct cached_verdict *set = own_set(cpu, tag);
    struct cached_verdict *own = entry_in(set, tag) ?: vacancy_in(set, generation, jiffies);
    /* Verdicts that have dropped nothing are on forged sources, and more of them would not help. */
    struct crowd *all = own || !(set[0].pending | set[1].pending) ? NULL : the_crowd();

    if (!all)
        return own;
    struct cached_verdict *first = crowd_set(TESTED(all), tag, 0);
    struct cached_verdict *second = crowd_set(all, tag, 1);

    cpu->crowded_until = jiffies + VERDICT_MAX_TICKS;
    return entry_in(first, tag)
               ?: entry_in(second, tag)
               ?: vacancy_in(first, generation, jiffies)
               ?: vacancy_in(second, generation, jiffies);
}

STAGE int flush_verdict(struct cached_verdict *verdict)
{
    if (!verdict)
        return 0;
    struct bucket *bucket =
        verdict->bucket ? look_up_bucket(verdict->table, verdict->bucket) : NULL;
    u32 pending = __sync_lock_test_and_set(&verdict->pending, 0);

    if (bucket)
        __sync_fetch_and_add(&bucket->refused, pending);
    return 0;
}

/* Has the like of the packet dropped for `ticks`. If there is room, the caller adds the reason. */
INLINE struct cached_verdict *cache_verdict(const struct workspace *work, struct cpu *cpu,
                                            u32 ticks, enum verdict_scope scope)
{
    u64 tag = verdict_tag(&work->packet);
    u64 jiffies = bpf_jiffies64();
    struct cached_verdict *verdict = ticks ? place_for(cpu, tag, work->generation, jiffies) : NULL;

    if (!verdict)
        return NULL;
    if (verdict->pending)
        flush_verdict(verdict);
    verdict->tag = seal_tag(tag, jiffies + ticks, scope);
    verdict->until = jiffies + ticks;
    verdict->generation = work->generation;
    return verdict;
}

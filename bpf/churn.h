/*
 * Under a churn of forged sources an LRU insert is the whole cost of a packet, and it evicts a
 * real client. So once inserts outrun their budget, a source gets a bucket only when it repeats,
 * and then pays for its first packet too.
 *
 * Even a lookup that misses is dear in a full table. So each bucket in use marks its slot for as
 * long as it could take to fill, and during a churn a source is looked up only if its slot is
 * marked, and the marks may be its own.
 */
#pragma once

#include "view.h"

#define INSERTS_PER_SECOND 2000
#define INSERT_BURST 8192
#define INSERT_BUDGET_NS (INSERT_BURST * (NS_PER_SECOND / INSERTS_PER_SECOND))
#define CHURN_GAP_NS (5 * NS_PER_MS) /* a churn is over after this long with no new source */

INLINE struct first_sighting *first_sighting_of(const struct claim *claim)
{
    struct sightings *all = the_sightings();

    return all ? &TESTED(all)->first_sightings[claim->key >> (64 - FIRST_SIGHTING_BITS)] : NULL;
}

INLINE u8 *markers_of(const struct claim *claim)
{
    struct markers *all = bpf_map_lookup_elem(&markers, &(u32){0});

    return all ? &TESTED(all)->bits[claim->key >> (64 - FIRST_SIGHTING_BITS)] : NULL;
}

/* One of the low four and one of the high four. */
INLINE u8 marker_bits(const struct claim *claim)
{
    return 0x01 << (claim->key >> 32 & 3) | 0x10 << (claim->key >> 34 & 3);
}

INLINE u16 period_at(u64 now_ns)
{
    return now_ns >> PERIOD_SHIFT;
}

/* Never 0, which a new bucket has. */
INLINE u8 period_stamp(u64 now_ns)
{
    return period_at(now_ns) | 0x80;
}

INLINE bool is_marked(const struct first_sighting *slot, u16 period)
{
    return slot->marked_until && (u16)(slot->marked_until - period) <= MAX_FILL_PERIODS;
}

INLINE bool needs_marking(u64 now_ns, const struct claim *claim, const struct bucket *bucket)
{
    return claim->table == TABLE_UNPROVEN && bucket->marked_in != period_stamp(now_ns);
}

INLINE void mark_in_use(u64 now_ns, const struct claim *claim, const struct quota *quota,
                        struct bucket *bucket)
{
    struct first_sighting *slot = first_sighting_of(claim);
    u8 *bits = markers_of(claim);
    u16 period = period_at(now_ns);

    bucket->marked_in = period_stamp(now_ns);
    if (!slot || !bits)
        return;
    bool was_marked = is_marked(slot, period);

    if (!was_marked || *bits)
        *bits = marker_bits(claim) | (was_marked ? *bits : 0);
    if (!was_marked || (u16)(slot->marked_until - period) < quota->fill_periods)
        slot->marked_until = larger((u16)(period + quota->fill_periods), 1);
}

INLINE u16 print_of(const struct claim *claim)
{
    return claim->key >> 16 | 1;
}

INLINE bool repeats(struct first_sighting *slot, struct claim *claim)
{
    if (slot->print != print_of(claim))
        return false;
    slot->print = 0;
    claim->owes_first = true;
    return true;
}

INLINE void defer_bucket(u64 now_ns, struct cpu *cpu, struct first_sighting *slot,
                         const struct claim *claim)
{
    slot->print = print_of(claim);
    /* While the churn lasts the budget stays empty: it would only go to forged sources. */
    cpu->insert_budget = now_ns + INSERT_BUDGET_NS + CHURN_GAP_NS;
    cpu->tallies[TALLY_BUCKET_DEFERRED]++;
}

/* For a source that may be forged, and has no bucket: whether it is to have one yet. */
INLINE bool earns_bucket(u64 now_ns, struct cpu *cpu, struct claim *claim)
{
    struct first_sighting *slot = first_sighting_of(claim);

    if (!slot || claim->owes_first || repeats(slot, claim) ||
        spend_budget(&cpu->insert_budget, now_ns, INSERTS_PER_SECOND, INSERT_BURST))
        return true;
    defer_bucket(now_ns, cpu, slot, claim);
    return false;
}

INLINE bool is_in_churn(u64 now_ns, const struct cpu *cpu, const struct claim *claim)
{
    return UNLIKELY(cpu->insert_budget > now_ns + INSERT_BUDGET_NS) &&
           claim->table == TABLE_UNPROVEN;
}

INLINE struct first_sighting *churning_slot(u64 now_ns, const struct cpu *cpu,
                                            const struct claim *claim)
{
    return is_in_churn(now_ns, cpu, claim) ? first_sighting_of(claim) : NULL;
}

/* Whether the slot says that there is no bucket worth looking for. */
INLINE bool is_stranger(const struct first_sighting *slot, u64 now_ns, const struct quota *quota,
                        const struct claim *claim)
{
    if (!quota->fill_periods)
        return false;
    if (!is_marked(slot, period_at(now_ns)))
        return true;
    const u8 *bits = markers_of(claim);

    return bits && *bits && marker_bits(claim) & ~*bits;
}

/* Whether the claim is admitted on sight, as a fresh meter would admit it. */
STAGE int passes_as_stranger(const struct workspace *work, const struct quota *quota,
                             struct claim *claim)
{
    struct cpu *cpu = work ? cpu_of(work) : NULL;

    if (!cpu || !quota || !claim)
        return false;
    u64 now_ns = work->now.now_ns;
    struct first_sighting *slot = churning_slot(now_ns, cpu, claim);

    if (!slot || !is_stranger(slot, now_ns, quota, claim) || repeats(slot, claim))
        return false;
    defer_bucket(now_ns, cpu, slot, claim);
    return true;
}

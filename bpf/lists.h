/* Looks clients up in the allow list, the deny list, the bans and the plans. */
#pragma once

#include "view.h"

INLINE const union cell *cell_at(void *blob, u32 index)
{
    return bpf_map_lookup_elem(blob, &index);
}

INLINE void *blob_of(const struct range_table *table)
{
    return bpf_map_lookup_elem(&blobs, &(u32){table->blob});
}

INLINE bool is_near_listed(void *blob, const struct range_table *table,
                           const struct address *address)
{
    u32 bit = range_filter_bit(address, table->filter_bits);
    const union cell *cell = cell_at(blob, table->filter + bit / BITS_PER_CELL);

    return cell && cell->bytes[within(bit / 8, sizeof(*cell))] >> bit % 8 & 1;
}

/* Copies the range that holds `address`. Returns false when nothing is listed near it. */
STAGE int find_range(const struct range_table *table, const struct address *address,
                     struct range *found)
{
    if (!table || !address || !found)
        return false;
    void *blob = blob_of(table);
    const union cell *cell;

    if (!blob || !is_near_listed(blob, table, address))
        return false;
    u32 first = table->first;
    u32 count = table->count;

#pragma nounroll
    for (int step = 0; step < RANGE_SEARCH_STEPS && count > 1; step++) {
        u32 half = count / 2;

        cell = cell_at(blob, first + half);
        if (!cell)
            return false;
        if (!address_less(address, &cell->range.start))
            first += half;
        count -= half;
    }
    cell = cell_at(blob, first);
    if (!cell)
        return false;
    *found = cell->range;
    return true;
}

/* In rising order of precedence. */
enum standing {
    STANDING_UNLISTED,
    STANDING_DENIED,
    STANDING_BANNED,
    STANDING_ALLOWED,
    STANDING_PROXY,
};

STAGE int look_up_standing(struct workspace *work, const struct address *client)
{
    if (!work)
        return STANDING_UNLISTED;
    const struct config *config = config_of(work);
    struct cpu *cpu = cpu_of(work);
    const struct range *range = &work->range;
    u32 standing = STANDING_UNLISTED;

    if (!config || !cpu)
        return standing;
    for (int source = 0; source < LIST_SOURCES; source++) {
        if (!config->lists[source].count ||
            !find_range(&config->lists[source], client, &work->range))
            continue;
        u32 now = coarse_seconds(cpu);

        if (range->trusted_proxy)
            return STANDING_PROXY;
        if (range->allowed_until > now)
            standing = STANDING_ALLOWED;
        else if (range->denied_until > now)
            standing = larger(standing, source == LIST_FILE ? STANDING_DENIED : STANDING_BANNED);
    }
    return standing;
}

INLINE bool may_be_in(const struct range_table *table, const struct address *client)
{
    void *blob = table->count ? blob_of(table) : NULL;

    return blob && is_near_listed(blob, table, client);
}

INLINE bool may_be_listed(const struct config *config, const struct address *client)
{
    return config->has_lists && (may_be_in(&config->lists[LIST_FILE], client) ||
                                 may_be_in(&config->lists[LIST_COMMAND], client));
}

INLINE enum standing standing_of(struct workspace *work, const struct config *config,
                                 const struct address *client)
{
    return config->has_lists ? look_up_standing(work, client) : STANDING_UNLISTED;
}

INLINE bool is_never_limited(enum standing standing)
{
    return standing >= STANDING_ALLOWED;
}

INLINE enum tally tally_for_listed(enum standing standing)
{
    return standing == STANDING_DENIED ? TALLY_DENIED : TALLY_BANNED;
}

#include "datapath/lists.h"

#include "datapath/change.h"
#include "datapath/clock.h"
#include "datapath/forget.h"
#include "datapath/saved.h"

int instance_lists_read(const struct instance *instance, enum list_source source,
                        struct entries *entries)
{
    enum document_kind kind = list_document(source);
    AUTO_SNAPSHOT struct snapshot snapshot = {0};
    int error = snapshot_take(instance, 1U << kind, &snapshot);
    const struct entry *stored = (const void *)snapshot.blobs[kind].cells;
    u32 now = monotonic_seconds();

    for (size_t i = 0; !error && i < snapshot.blobs[kind].size / sizeof(*stored); i++) {
        if (stored[i].until > now)
            entries_add(entries, stored[i]);
    }
    return error;
}

int instance_lists_write(struct instance *instance, struct entries *entries)
{
    if (entries->count > MAX_LIST_ENTRIES)
        return report_error(E2BIG, "commands can allow and ban at most %d clients",
                            MAX_LIST_ENTRIES);

    AUTO_CHANGE struct change change = change_begin(instance);
    int error = change_lists(&change, LIST_COMMAND, entries);

    if (!error)
        error = change_stage(&change);
    if (error)
        return error;
    saved_write_lists(instance, entries);
    change_finish(&change);
    return 0;
}

static bool is_among(const struct entries *sorted, const struct entry *entry)
{
    return sorted->count &&
           bsearch(entry, sorted->items, sorted->count, sizeof(*entry), entry_compare);
}

static struct entries sorted_and_distinct(const struct entry *entries, size_t count)
{
    AUTO_ENTRIES struct entries all = {0};
    struct entries distinct = {0};

    for (size_t i = 0; i < count; i++)
        entries_add(&all, entries[i]);
    entries_sort(&all);
    for (size_t i = 0; i < all.count; i++) {
        if (!i || entry_compare(&all.items[i - 1], &all.items[i]))
            entries_add(&distinct, all.items[i]);
    }
    return distinct;
}

int instance_lists_add(struct instance *instance, const struct entry *entries, size_t count)
{
    AUTO_ENTRIES struct entries added = sorted_and_distinct(entries, count);
    AUTO_ENTRIES struct entries list = {0};
    int error = instance_lists_read(instance, LIST_COMMAND, &list);
    size_t kept = 0;

    if (error)
        return error;
    for (size_t i = 0; i < list.count; i++) {
        if (!is_among(&added, &list.items[i]))
            list.items[kept++] = list.items[i];
    }
    list.count = kept;
    for (size_t i = 0; i < added.count; i++)
        entries_add(&list, added.items[i]);
    return instance_lists_write(instance, &list);
}

/* Returns how many it removed. The entries of a list have plan 0. */
static int remove_within(struct entries *entries, u8 kind, int plan, const struct prefix *clients,
                         size_t count)
{
    AUTO_COVER struct cover cover = cover_of(clients, count);
    size_t before = entries->count;

    entries->count = 0;
    for (size_t i = 0; i < before; i++) {
        struct entry entry = entries->items[i];
        struct prefix client = entry_client(&entry);

        if (entry.kind != kind || entry.plan != plan || !cover_holds(&cover, &client))
            entries->items[entries->count++] = entry;
    }
    return (int)(before - entries->count);
}

int instance_lists_remove(struct instance *instance, enum list_kind kind,
                          const struct prefix *clients, size_t count)
{
    AUTO_ENTRIES struct entries list = {0};
    int error = instance_lists_read(instance, LIST_COMMAND, &list);
    int removed = remove_within(&list, kind, 0, clients, count);

    if (!error && removed)
        error = instance_lists_write(instance, &list);
    if (error)
        return error;

    int lifted = kind == LIST_DENY ? forget_bans(instance, clients, count) : 0;

    return lifted < 0 ? lifted : removed + lifted;
}

int instance_members_read(const struct instance *instance, struct members *members)
{
    AUTO_SNAPSHOT struct snapshot snapshot = {0};
    const struct blob *blob = &snapshot.blobs[DOCUMENT_MEMBERS];
    int error = snapshot_take(instance, 1U << DOCUMENT_MEMBERS, &snapshot);

    if (!error && members_unpack(blob->cells, blob->size, members))
        return report_error(EBADMSG, "the plans' members are damaged; detach, and attach again");
    return error;
}

static int commit_members(struct instance *instance, struct members *members)
{
    if (members->entries.count > MAX_LIST_ENTRIES)
        return report_error(E2BIG, "the plans can have at most %d members in all",
                            MAX_LIST_ENTRIES);

    AUTO_CHANGE struct change change = change_begin(instance);
    int error = change_members(&change, members);

    if (!error)
        error = change_stage(&change);
    if (error)
        return error;
    saved_write_members(instance, members);
    change_finish(&change);
    return 0;
}

static int report_unknown_plan(const char *name)
{
    return report_error(ENOENT, "no plan is named '%s'; 'xdp429 rules' shows them", name);
}

/* `joining` are sorted, and all of one plan. */
static void join(struct members *members, const struct entries *joining, u16 plan)
{
    struct entries *entries = &members->entries;
    size_t before = entries->count;

    entries->count = 0;
    for (size_t i = 0; i < before; i++) {
        struct entry entry = entries->items[i];
        const struct member_plan *other = &members->plans[entry.plan];

        entry.plan = plan;
        if (!other->quota || other->rule != members->plans[plan].rule || !is_among(joining, &entry))
            entries->items[entries->count++] = entries->items[i];
    }
    for (size_t i = 0; i < joining->count; i++)
        entries_add(entries, joining->items[i]);
}

int instance_members_add(struct instance *instance, const char *plan, const struct prefix *clients,
                         size_t count)
{
    AUTO_MEMBERS struct members members = {0};
    AUTO_ENTRIES struct entries given = {0};
    int error = instance_members_read(instance, &members);
    int index = members_find_plan(&members, plan);

    if (error)
        return error;
    if (index < 0 || !members.plans[index].quota)
        return report_unknown_plan(plan);
    for (size_t i = 0; i < count; i++) {
        entries_add(&given, entry_of(&clients[i], MEMBER_COMMAND, FOREVER));
        given.items[i].plan = index;
    }

    AUTO_ENTRIES struct entries joining = sorted_and_distinct(given.items, given.count);

    join(&members, &joining, index);
    return commit_members(instance, &members);
}

int instance_members_remove(struct instance *instance, const char *plan,
                            const struct prefix *clients, size_t count)
{
    AUTO_MEMBERS struct members members = {0};
    int error = instance_members_read(instance, &members);
    int index = members_find_plan(&members, plan);

    if (error)
        return error;
    if (index < 0)
        return report_unknown_plan(plan);

    int removed = remove_within(&members.entries, MEMBER_COMMAND, index, clients, count);

    error = removed ? commit_members(instance, &members) : 0;
    return error ? error : removed;
}

int instance_members_forget(struct instance *instance, const char *plan)
{
    AUTO_MEMBERS struct members members = {0};
    int error = instance_members_read(instance, &members);
    int index = members_find_plan(&members, plan);
    struct entries *entries = &members.entries;
    size_t before = entries->count;

    if (error || index < 0)
        return error;
    entries->count = 0;
    for (size_t i = 0; i < before; i++) {
        if (entries->items[i].plan != index)
            entries->items[entries->count++] = entries->items[i];
    }
    return commit_members(instance, &members);
}

int instance_look_up(const struct instance *instance, const struct address *client,
                     struct standing *standing)
{
    AUTO_SNAPSHOT struct snapshot live = {0};
    int error = snapshot_take(instance, ~(1U << DOCUMENT_RULES), &live);
    const union cell *members = live.blobs[DOCUMENT_MEMBERS].cells;
    u32 now = monotonic_seconds();

    *standing = (struct standing){0};
    if (error)
        return error;
    for (enum list_source source = 0; source < LIST_SOURCES; source++) {
        struct range range =
            range_table_find(live.blobs[list_document(source)].cells, &live.lists[source], client);

        standing->allowed_until[source] = range.allowed_until > now ? range.allowed_until : 0;
        standing->denied_until[source] = range.denied_until > now ? range.denied_until : 0;
        standing->trusted_proxy |= range.trusted_proxy;
    }
    for (size_t slot = 0; slot < MAX_RULES; slot++)
        standing->plan_quotas[slot] = range_table_find(members, &live.members[slot], client).quota;
    return 0;
}

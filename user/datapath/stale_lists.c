#include "datapath/stale_lists.h"

#include "datapath/file_lists.h"
#include "datapath/lists.h"

/* `live` is sorted already. */
static bool differ(struct entries *wanted, const struct entries *live)
{
    entries_sort(wanted);
    return wanted->count != live->count ||
           (live->count &&
            memcmp(wanted->items, live->items, live->count * sizeof(struct entry)) != 0);
}

static bool lists_differ(const struct instance *instance, const struct settings *settings)
{
    AUTO_ENTRIES struct entries wanted = {0};
    AUTO_ENTRIES struct entries live = {0};

    return !file_lists_gather(settings, &wanted) &&
           !instance_lists_read(instance, LIST_FILE, &live) && differ(&wanted, &live);
}

static bool members_differ(const struct instance *instance, const struct ruleset *ruleset)
{
    AUTO_ENTRIES struct entries wanted = {0};
    AUTO_ENTRIES struct entries read = {0};
    AUTO_MEMBERS struct members live = {0};

    if (instance_members_read(instance, &live))
        return false;
    for (size_t i = 0; i < live.entries.count; i++) {
        if (live.entries.items[i].kind == MEMBER_READ)
            entries_add(&read, live.entries.items[i]);
    }
    for (size_t i = 0; i < ruleset->plan_count; i++) {
        const struct plan_spec *plan = &ruleset->plans[i];

        members_add_all(&wanted, &plan->members.read.prefixes, members_find_plan(&live, plan->name),
                        MEMBER_READ);
    }
    return differ(&wanted, &read);
}

bool instance_lists_are_stale(const struct instance *instance, const struct ruleset *ruleset)
{
    return lists_differ(instance, &ruleset->settings) || members_differ(instance, ruleset);
}

#include "datapath/members.h"

void members_free(struct members *members)
{
    entries_free(&members->entries);
}

int members_find_plan(const struct members *members, const char *name)
{
    for (size_t i = 0; i < members->plan_count; i++) {
        if (!strcasecmp(members->plans[i].name, name))
            return (int)i;
    }
    return -ENOENT;
}

static int add_plan(struct members *members, const char *name, u16 quota, u16 rule)
{
    if (members->plan_count == LENGTH_OF(members->plans))
        return report_error(E2BIG, "too many plans that are gone still have members; remove the "
                                   "members that commands added to them");

    struct member_plan *plan = &members->plans[members->plan_count];

    *plan = (struct member_plan){.quota = quota, .rule = rule};
    snprintf(plan->name, sizeof(plan->name), "%s", name);
    return (int)members->plan_count++;
}

void members_add_all(struct entries *entries, const struct prefixes *clients, size_t plan,
                     enum member_source source)
{
    for (size_t i = 0; i < clients->count; i++) {
        struct entry entry = entry_of(&clients->items[i], source, FOREVER);

        entry.plan = plan;
        entries_add(entries, entry);
    }
}

static int carry_over(const struct members *previous, bool keep_read, struct members *members)
{
    int moved_to[LENGTH_OF(previous->plans)];

    for (size_t i = 0; i < previous->plan_count; i++)
        moved_to[i] = members_find_plan(members, previous->plans[i].name);
    for (size_t i = 0; i < previous->entries.count; i++) {
        struct entry entry = previous->entries.items[i];
        int *plan = &moved_to[entry.plan];
        bool is_live = *plan >= 0 && members->plans[*plan].quota;

        if (entry.kind != MEMBER_COMMAND && !(entry.kind == MEMBER_READ && keep_read && is_live))
            continue;
        if (*plan < 0)
            *plan = add_plan(members, previous->plans[entry.plan].name, 0, 0);
        if (*plan < 0)
            return *plan;
        entry.plan = *plan;
        entries_add(&members->entries, entry);
    }
    return 0;
}

int members_of_ruleset(const struct ruleset *ruleset, const struct placement *placement,
                       const struct members *previous, bool keep_read, struct members *members)
{
    for (size_t i = 0; i < ruleset->plan_count; i++) {
        const struct plan_spec *plan = &ruleset->plans[i];

        add_plan(members, plan->name, placement->plan_quotas[i], placement->rule_slots[plan->rule]);
        members_add_all(&members->entries, &plan->members.written.prefixes, i, MEMBER_WRITTEN);
        if (!keep_read)
            members_add_all(&members->entries, &plan->members.read.prefixes, i, MEMBER_READ);
    }
    return carry_over(previous, keep_read, members);
}

size_t members_pack(const struct members *members, struct image *image)
{
    size_t entries_size = members->entries.count * sizeof(struct entry);
    u8 *bytes = image_extend(image, sizeof(members->plans) + entries_size);

    memcpy(bytes, members->plans, members->plan_count * sizeof(struct member_plan));
    if (entries_size)
        memcpy(bytes + sizeof(members->plans), members->entries.items, entries_size);
    return sizeof(members->plans) + entries_size;
}

int members_unpack(const void *bytes, size_t size, struct members *members)
{
    if (!size)
        return 0;
    if (size < sizeof(members->plans) || (size - sizeof(members->plans)) % sizeof(struct entry))
        return -EBADMSG;

    const struct entry *entries = (const void *)((const u8 *)bytes + sizeof(members->plans));

    memcpy(members->plans, bytes, sizeof(members->plans));
    for (size_t i = 0; i < LENGTH_OF(members->plans) && members->plans[i].name[0]; i++) {
        if (!memchr(members->plans[i].name, '\0', sizeof(members->plans[i].name)))
            return -EBADMSG;
        members->plan_count = i + 1;
    }
    for (size_t i = 0; i < (size - sizeof(members->plans)) / sizeof(struct entry); i++) {
        if (entries[i].plan >= members->plan_count || !entry_is_sound(&entries[i]))
            return -EBADMSG;
        entries_add(&members->entries, entries[i]);
    }
    return 0;
}

int members_build_tables(const struct members *members, struct image *image,
                         struct range_table tables[MAX_RULES])
{
    struct entries by_rule[MAX_RULES] = {0};
    int error = 0;

    for (size_t i = 0; i < members->entries.count; i++) {
        struct entry entry = members->entries.items[i];
        const struct member_plan *plan = &members->plans[entry.plan];

        entry.plan = plan->quota;
        if (plan->quota)
            entries_add(&by_rule[plan->rule], entry);
    }
    for (size_t slot = 0; slot < MAX_RULES; slot++) {
        if (!error)
            error = range_table_of_members(image, &by_rule[slot], &tables[slot]);
        entries_free(&by_rule[slot]);
    }
    return error;
}

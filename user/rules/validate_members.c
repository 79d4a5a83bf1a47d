/* A client that two plans of one rule both name would get whichever happened to win. */
#include "rules/validate.h"

#include "rules/pool.h"
#include "rules/values.h"

struct membership {
    const struct plan_spec *plan;
    const char *key; /* NULL for a prefix */
    struct prefix prefix;
};

struct roll {
    struct pool *pool;
    struct membership *items;
    size_t count;
};

static void enrol(struct roll *roll, const struct plan_spec *plan, const struct clients *clients)
{
    for (size_t i = 0; i < clients->keys.count + clients->prefixes.count; i++) {
        struct membership membership = {.plan = plan};

        if (i < clients->keys.count)
            membership.key = clients->keys.items[i];
        else
            membership.prefix = clients->prefixes.items[i - clients->keys.count];
        roll->items = pool_grow(roll->pool, roll->items, roll->count, sizeof(membership));
        roll->items[roll->count++] = membership;
    }
}

static int compare_rule_and_client(const void *one, const void *other)
{
    const struct membership *a = one;
    const struct membership *b = other;

    if (a->plan->rule != b->plan->rule)
        return a->plan->rule < b->plan->rule ? -1 : 1;
    if (a->key || b->key)
        return strcmp(a->key ? a->key : "", b->key ? b->key : "");
    if (!address_equal(&a->prefix.address, &b->prefix.address))
        return address_less(&a->prefix.address, &b->prefix.address) ? -1 : 1;
    return (int)a->prefix.length - (int)b->prefix.length;
}

int members_validate(const struct ruleset *ruleset)
{
    struct roll roll = {.pool = pool_new()};
    int error = 0;

    for (size_t i = 0; ruleset->plan_count > 1 && i < ruleset->plan_count; i++) {
        enrol(&roll, &ruleset->plans[i], &ruleset->plans[i].members.written);
        enrol(&roll, &ruleset->plans[i], &ruleset->plans[i].members.read);
    }
    if (roll.count)
        qsort(roll.items, roll.count, sizeof(*roll.items), compare_rule_and_client);
    for (size_t i = 1; !error && i < roll.count; i++) {
        const struct membership *member = &roll.items[i];
        struct section section = section_of_plan(ruleset, member->plan);

        if (member[-1].plan != member->plan && !compare_rule_and_client(&member[-1], member))
            error = section_error(
                &section, "members", "%s is also in plan %s of the same rule: keep it in one",
                member->key ? "one of its keys" : format_client(&member->prefix).text,
                member[-1].plan->name);
    }
    pool_free(roll.pool);
    return error;
}

#include "cli/saved_plans.h"

#include "cli/source.h"
#include "datapath/saved.h"
#include "rules/rules_file.h"

/* Only plans, and so not a valid ruleset. */
static struct ruleset *read_plans(const struct instance *instance)
{
    struct ruleset *plans = ruleset_new();
    AUTO_TEXT struct text text = {.bytes = saved_read_plans(instance)};

    if (text.bytes) {
        text.size = strlen(text.bytes);
        text.unread = text.bytes;
        plans->source = "the saved plans";
        rules_file_parse(plans, &text, "/");
    }
    return plans;
}

static void write_plans(const struct instance *instance, const struct ruleset *plans)
{
    AUTO_FREE char *text = ruleset_print(plans);

    saved_write_plans(instance, plans->plan_count ? text : "");
}

static int add_copy(struct ruleset *ruleset, const struct section *plan, struct section *copy)
{
    if (section_add(ruleset, SECTION_PLAN, plan->name, copy))
        return -EINVAL;
    for (const struct key_definition *key = section_keys[SECTION_PLAN]; key->name; key++)
        section_copy_key(plan, copy, key);
    return 0;
}

void saved_plans_update(const struct instance *instance, const struct section *plan, bool is_new)
{
    AUTO_RULESET struct ruleset *plans = read_plans(instance);
    struct section saved;

    if (section_find(plans, SECTION_PLAN, plan->name, &saved))
        section_remove(&saved);
    else if (!is_new)
        return;
    if (!add_copy(plans, plan, &saved))
        write_plans(instance, plans);
}

bool saved_plans_remove(const struct instance *instance, const char *name)
{
    AUTO_RULESET struct ruleset *plans = read_plans(instance);
    struct section saved;

    if (!section_find(plans, SECTION_PLAN, name, &saved))
        return false;
    section_remove(&saved);
    write_plans(instance, plans);
    return true;
}

void saved_plans_restore(const struct instance *instance, struct ruleset *ruleset)
{
    AUTO_RULESET struct ruleset *plans = read_plans(instance);
    size_t written = ruleset->plan_count;

    /* All at once first, since vetting each of 256 plans in turn is slow. */
    for (int one_by_one = 0; one_by_one <= 1 && plans->plan_count; one_by_one++) {
        ruleset->plan_count = written;
        for (size_t i = 0; i < plans->plan_count; i++) {
            struct section plan = section_of_plan(plans, &plans->plans[i]);
            struct section copy;

            if (ruleset_find_plan(ruleset, plan.name) || add_copy(ruleset, &plan, &copy))
                continue;
            if (one_by_one && source_vet(ruleset)) {
                section_remove(&copy);
                report_warning("plan %1$s, made by 'xdp429 plan', does not fit these rules and is "
                               "left out; 'xdp429 unplan %1$s' deletes it",
                               plan.name);
            }
        }

        REPORT_NOTHING;

        if (!source_vet(ruleset))
            return;
    }
}

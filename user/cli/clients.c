/* allow, ban, their opposites, join, leave and reset. */
#include "cli/operands.h"
#include "cli/ssh_guard.h"
#include "datapath/clock.h"
#include "datapath/forget.h"
#include "datapath/lists.h"
#include "datapath/live.h"
#include "rules/ruleset.h"
#include "rules/values.h"

#define MAX_LOOK_UPS 100 /* advice is for a few clients, not for a whole file of them */

struct change {
    struct named_clients named;
    struct instance *instance;
    const struct prefixes *clients;
    struct short_text description; /* the one client, or how many there are */
};

#define AUTO_CHANGE CLEANUP(change_close)

static void change_close(struct change *change)
{
    instance_close(&change->instance);
    named_clients_free(&change->named);
}

/* With `of_plan`, the first operand is a plan. */
static enum exit_status change_open(const struct invocation *invocation, bool of_plan,
                                    struct change *change)
{
    if (named_clients_read(invocation, of_plan, of_plan, &change->named))
        return EXIT_BAD_INPUT;
    if (instance_open(invocation->instance, INSTANCE_CHANGE, &change->instance))
        return EXIT_FAILED;
    ssh_guard_lists(invocation, change->instance);
    change->clients = named_clients_resolve(&change->named, change->instance);
    change->description = change->clients->count == 1
                              ? format_client(change->clients->items)
                              : short_format("%zu clients", change->clients->count);
    return EXIT_DONE;
}

static bool look_up(const struct change *change, size_t index, struct standing *standing)
{
    return index < smaller(change->clients->count, MAX_LOOK_UPS) &&
           !instance_look_up(change->instance, &change->clients->items[index].address, standing);
}

static void warn_of_bans_that_miss(const struct change *change)
{
    struct standing standing;

    for (size_t i = 0; look_up(change, i, &standing); i++) {
        struct short_text client = format_address(&change->clients->items[i].address);

        if (standing.allowed_until[LIST_FILE] || standing.allowed_until[LIST_COMMAND])
            report_warning("%s is on the allow list, which wins over a ban", client.text);
        else if (standing.trusted_proxy)
            report_warning("%s is a trusted proxy, which no ban touches", client.text);
    }
}

static int parse_length(const char *text, u32 *seconds)
{
    REPORT_AT("--for", 0);

    if (parse_seconds(text, seconds))
        return -EINVAL;
    return *seconds ? 0 : report_error(EINVAL, "the least is 1s; leave the flag out for no end");
}

static enum exit_status add_to_list(const struct invocation *invocation, enum list_kind kind)
{
    AUTO_CHANGE struct change change = {0};
    AUTO_ENTRIES struct entries entries = {0};
    u32 seconds = 0;

    if (invocation->flags[FLAG_FOR] && parse_length(invocation->flags[FLAG_FOR], &seconds))
        return EXIT_BAD_INPUT;

    enum exit_status status = change_open(invocation, false, &change);
    u32 until = expiry_after(seconds);

    if (status)
        return status;
    for (size_t i = 0; i < change.clients->count; i++)
        entries_add(&entries, entry_of(&change.clients->items[i], kind, until));
    if (instance_lists_add(change.instance, entries.items, entries.count))
        return EXIT_FAILED;
    printf("%s %s%s%s\n", kind == LIST_ALLOW ? "allowed" : "banned", change.description.text,
           seconds ? " for " : "", seconds ? format_duration(seconds * NS_PER_SECOND).text : "");
    if (kind == LIST_DENY)
        warn_of_bans_that_miss(&change);
    return EXIT_DONE;
}

/* Fails if an address that was named is on the list still, by an entry that is not its own. */
static int check_removed(const struct change *change, enum list_kind kind)
{
    const char *state = kind == LIST_ALLOW ? "allowed" : "denied";
    struct standing standing;
    int error = 0;

    for (size_t i = 0; look_up(change, i, &standing); i++) {
        const u32 *until = kind == LIST_ALLOW ? standing.allowed_until : standing.denied_until;
        const struct prefix *client = &change->clients->items[i];

        if (until[LIST_COMMAND])
            error = report_error(
                EEXIST, "%s is still %s, as part of a wider prefix: 'xdp429 lists' shows it",
                format_client(client).text, state);
        else if (until[LIST_FILE] && client->length == ADDRESS_BITS)
            error = report_error(
                EEXIST, "%s is still %s by the rules file or its lists: edit that, and reload",
                format_client(client).text, state);
    }
    return error;
}

static enum exit_status remove_from_list(const struct invocation *invocation, enum list_kind kind)
{
    AUTO_CHANGE struct change change = {0};
    enum exit_status status = change_open(invocation, false, &change);

    if (status)
        return status;
    if (kind == LIST_ALLOW && ssh_guard_unallow(invocation, change.instance, change.clients))
        return EXIT_FAILED;

    int removed =
        instance_lists_remove(change.instance, kind, change.clients->items, change.clients->count);

    if (removed < 0)
        return EXIT_FAILED;
    printf("removed %d %s%s of %s\n", removed, kind == LIST_ALLOW ? "allow" : "ban",
           plural(removed), change.description.text);
    return exit_status_of(check_removed(&change, kind));
}

enum exit_status command_allow(const struct invocation *invocation)
{
    return add_to_list(invocation, LIST_ALLOW);
}

enum exit_status command_ban(const struct invocation *invocation)
{
    return add_to_list(invocation, LIST_DENY);
}

enum exit_status command_unallow(const struct invocation *invocation)
{
    return remove_from_list(invocation, LIST_ALLOW);
}

enum exit_status command_unban(const struct invocation *invocation)
{
    return remove_from_list(invocation, LIST_DENY);
}

enum exit_status command_join(const struct invocation *invocation)
{
    AUTO_LIVE_RULES struct live_rules *live = NULL;
    AUTO_CHANGE struct change change = {0};
    enum exit_status status = change_open(invocation, true, &change);

    if (status || live_rules_read(change.instance, &live))
        return status ? status : EXIT_FAILED;

    const struct plan_spec *plan = ruleset_find_plan(live->ruleset, invocation->operands[0]);

    if (!plan)
        return exit_status_of(report_error(ENOENT, "no plan is named '%s': 'xdp429 plan' makes one",
                                           invocation->operands[0]));
    if (clients_have_keys(&change.named.clients) &&
        !rule_takes_keys(&live->ruleset->rules[plan->rule])) {
        report_error(EINVAL,
                     "rule %s tells clients apart by address, so a key cannot join its plan",
                     plan->rule_name);
        return EXIT_BAD_INPUT;
    }
    if (instance_members_add(change.instance, plan->name, change.clients->items,
                             change.clients->count))
        return EXIT_FAILED;
    printf("%s joined plan %s\n", change.description.text, plan->name);
    return EXIT_DONE;
}

enum exit_status command_leave(const struct invocation *invocation)
{
    const char *plan = invocation->operands[0];
    AUTO_CHANGE struct change change = {0};
    enum exit_status status = change_open(invocation, true, &change);

    if (status)
        return status;

    int removed = instance_members_remove(change.instance, plan, change.clients->items,
                                          change.clients->count);

    if (!removed)
        removed = report_error(ENOENT,
                               "'xdp429 join' did not put %s in plan '%s'; members from a file "
                               "leave by an edit and a reload",
                               change.description.text, plan);
    if (removed > 0)
        printf("removed %d member%s\n", removed, plural(removed));
    return exit_status_of(removed);
}

enum exit_status command_reset(const struct invocation *invocation)
{
    AUTO_CHANGE struct change change = {0};
    enum exit_status status = change_open(invocation, false, &change);
    int total = 0;

    if (status)
        return status;
    for (size_t i = 0; i < change.clients->count; i++) {
        int refilled = instance_reset(change.instance, &change.clients->items[i]);

        if (refilled < 0)
            return EXIT_FAILED;
        total += refilled;
    }
    printf("refilled %d bucket%s of %s\n", total, plural(total), change.description.text);
    return EXIT_DONE;
}

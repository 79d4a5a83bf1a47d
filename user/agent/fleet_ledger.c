#include "agent/fleet_ledger.h"

/* It has a `struct entry` of its own. */
#define entry search_entry
#include <search.h>
#undef entry

#include "datapath/clients.h"
#include "datapath/clock.h"
#include "datapath/fleet.h"
#include "datapath/lists.h"
#include "datapath/saved.h"

#define LEDGER_MAX (2 * MAX_LIST_ENTRIES)
#define VERSION_RANDOM_BITS 16
#define ROUNDING_SECONDS 2 /* what saving and restoring may move the end of a ban by */

struct line {
    struct ban_record ban;
    s64 in_force_until; /* as the datapath was last seen to have it; 0 if it had not */
    bool seen;          /* in the datapath, this time */
    bool heard;         /* from the server, since its roll began */
    bool changed;       /* by another host, and not yet put in force */
};

static int compare_names(const void *a, const void *b)
{
    return memcmp(a, b, BAN_NAME_SIZE);
}

static struct line *line_for(struct ledger *ledger, const struct ban_record *name)
{
    struct line **found = tfind(name, &ledger->tree, compare_names);

    if (found)
        return *found;
    struct line *line = must(calloc(1, sizeof(*line)));

    memcpy(&line->ban, name, BAN_NAME_SIZE);
    must(tsearch(line, &ledger->tree, compare_names));
    ledger->count++;
    return line;
}

static void collect(const void *node, VISIT visit, void *context)
{
    struct line ***next = context;

    if (visit == postorder || visit == leaf)
        *(*next)++ = *(struct line *const *)node;
}

/* An array that ends with NULL, which the caller frees. */
static struct line **all_lines(const struct ledger *ledger)
{
    struct line **lines = must(calloc(ledger->count + 1, sizeof(struct line *)));
    struct line **next = lines;

    twalk_r(ledger->tree, collect, &next);
    return lines;
}

void ledger_free(struct ledger *ledger)
{
    tdestroy(ledger->tree, free);
    *ledger = (struct ledger){0};
}

static bool is_sound(const struct ban_record *ban)
{
    struct entry entry = {ban->address, .length = ban->length, .kind = LIST_DENY};

    return ban->length <= ADDRESS_BITS && (!ban->salt || ban->length == ADDRESS_BITS) &&
           entry_is_sound(&entry) && ban->version < 1ULL << 63;
}

static void shift_line(struct line *line, s64 seconds)
{
    line->ban.until = ban_shifted(line->ban.until, seconds);
    if (line->in_force_until)
        line->in_force_until = ban_shifted(line->in_force_until, seconds);
}

static s64 wall_offset_seconds(void)
{
    return (s64)wall_offset_ns() / (s64)NS_PER_SECOND;
}

void ledger_load(struct ledger *ledger, const struct instance *instance)
{
    size_t count = 0;
    AUTO_FREE struct line *saved = saved_read_ledger(instance, sizeof(*saved), &count);

    for (size_t i = 0; i < count; i++) {
        shift_line(&saved[i], -wall_offset_seconds());
        if (is_sound(&saved[i].ban))
            *line_for(ledger, &saved[i].ban) =
                (struct line){.ban = saved[i].ban, .in_force_until = saved[i].in_force_until};
    }
}

/* Automatic bans do not outlast a detach, so their absence after one is no unban. */
static void save(struct ledger *ledger)
{
    AUTO_FREE struct line **lines = all_lines(ledger);
    AUTO_FREE struct line *saved = must(calloc(ledger->count + 1, sizeof(*saved)));
    size_t count = 0;

    for (struct line **each = lines; *each; each++) {
        if ((*each)->ban.salt)
            continue;
        saved[count] = **each;
        shift_line(&saved[count++], wall_offset_seconds());
    }
    saved_write_ledger(ledger->instance, saved, count * sizeof(*saved));
    ledger->unsaved = false;
}

static void announce(struct ledger *ledger, const struct line *line)
{
    notes_send(ledger->notes, (struct note){NOTE_BAN, .ban = line->ban});
}

/* It outranks all that this host has heard, whatever the clocks say. They only settle a race. */
static void amend(struct ledger *ledger, struct line *line, s64 seconds_ago)
{
    u64 wall_ms = (monotonic_ns() + wall_offset_ns()) / NS_PER_MS - seconds_ago * 1000;

    line->ban.version = larger((line->ban.version >> VERSION_RANDOM_BITS) + 1, wall_ms)
                            << VERSION_RANDOM_BITS |
                        arc4random_uniform(1 << VERSION_RANDOM_BITS);
    line->changed = false;
    ledger->unsaved |= !line->ban.salt;
    announce(ledger, line);
}

static void see_ban(struct ledger *ledger, struct ban_record ban, s64 seconds_ago)
{
    struct line *line = line_for(ledger, &ban);
    s64 before = line->in_force_until;

    line->seen = true;
    line->in_force_until = ban.until;
    if (before && ban.until >= before - ROUNDING_SECONDS && ban.until - ROUNDING_SECONDS <= before)
        return;
    line->ban.until = ban.until;
    line->ban.lifted = false;
    amend(ledger, line, seconds_ago);
}

static void see_automatic_ban(void *context, const struct ban *ban)
{
    struct ledger *ledger = context;
    const struct config *config = instance_config(ledger->instance);
    s64 began = (s64)ban->until - config->rules[ban->rule].ban_seconds;

    see_ban(ledger,
            (struct ban_record){config->quotas[ban->rule].salt, ban->client, ADDRESS_BITS,
                                .until = ban->until},
            began < ledger->now ? ledger->now - began : 0);
}

/* The slot of the rule that a ban is under, or a negative number if this host has no such rule. */
static int rule_of(const struct ledger *ledger, const struct line *line)
{
    const struct config *config = instance_config(ledger->instance);

    for (int slot = 0; slot < MAX_RULES; slot++) {
        if (config->quotas[slot].salt == line->ban.salt && config->rules[slot].ban_seconds)
            return slot;
    }
    return -ENOENT;
}

static void miss_ban(struct ledger *ledger, struct line *line)
{
    bool ran_out = line->in_force_until <= ledger->now + 1;

    line->in_force_until = 0;
    if (ran_out || (line->ban.salt && rule_of(ledger, line) < 0))
        return;
    line->ban.lifted = true;
    if (!line->ban.salt)
        line->ban.until = ledger->now;
    amend(ledger, line, 0);
}

int ledger_begin(struct ledger *ledger, struct instance *instance, struct notes *notes)
{
    AUTO_ENTRIES struct entries list = {0};
    int error = instance_lists_read(instance, LIST_COMMAND, &list);

    ledger->instance = instance;
    ledger->notes = notes;
    ledger->now = monotonic_seconds();
    for (size_t i = 0; i < list.count; i++) {
        const struct entry *entry = &list.items[i];
        s64 until = entry->until == FOREVER ? BAN_FOREVER : entry->until;

        if (entry->kind == LIST_DENY)
            see_ban(ledger, (struct ban_record){0, entry->address, entry->length, .until = until},
                    0);
    }
    error = error ?: instance_walk_bans(instance, see_automatic_ban, ledger);
    AUTO_FREE struct line **lines = all_lines(ledger);

    ledger->now = monotonic_seconds();
    for (struct line **each = lines; *each; each++) {
        if (!error && (*each)->in_force_until && !(*each)->seen)
            miss_ban(ledger, *each);
        (*each)->seen = false;
    }
    return error;
}

static void hear_ban(struct ledger *ledger, const struct ban_record *ban)
{
    if (!is_sound(ban) ||
        (ledger->count >= LEDGER_MAX && !tfind(ban, &ledger->tree, compare_names)))
        return;
    struct line *line = line_for(ledger, ban);

    line->heard = true;
    if (ban->version < line->ban.version) {
        announce(ledger, line);
    } else if (ban->version > line->ban.version) {
        line->ban = *ban;
        line->changed = true;
        ledger->unsaved |= !ban->salt;
    }
}

void ledger_hear(struct ledger *ledger, const struct note *note)
{
    if (note->kind == NOTE_BAN) {
        hear_ban(ledger, &note->ban);
        return;
    }
    AUTO_FREE struct line **lines = all_lines(ledger);

    for (struct line **each = lines; *each; each++) {
        if (note->kind == NOTE_ROLL_ENDS && !(*each)->heard)
            announce(ledger, *each);
        (*each)->heard = false;
    }
}

/* As the datapath should have it; 0 for no ban. One about to run out is not put in anew. */
static u32 due_until(const struct ledger *ledger, const struct line *line)
{
    if (line->ban.lifted || line->ban.until <= ledger->now + !line->in_force_until)
        return 0;
    return line->ban.until == BAN_FOREVER ? FOREVER : smaller(line->ban.until, FOREVER - 1);
}

static bool is_unsettled(const struct ledger *ledger, const struct line *line)
{
    return line->changed || (!line->in_force_until && due_until(ledger, line));
}

static void settle(const struct ledger *ledger, struct line *line)
{
    u32 until = due_until(ledger, line);

    line->in_force_until = until == FOREVER ? BAN_FOREVER : until;
    line->changed = false;
}

static void mirror_automatic_ban(const struct ledger *ledger, struct line *line)
{
    int slot = rule_of(ledger, line);

    if (slot < 0)
        return;
    instance_mirror_ban(ledger->instance,
                        &(struct ban){line->ban.address, due_until(ledger, line), slot});
    settle(ledger, line);
}

static int rewrite_list(struct ledger *ledger, struct line **lines)
{
    AUTO_ENTRIES struct entries old = {0};
    AUTO_ENTRIES struct entries list = {0};
    int error = instance_lists_read(ledger->instance, LIST_COMMAND, &old);

    for (size_t i = 0; i < old.count; i++) {
        if (old.items[i].kind != LIST_DENY)
            entries_add(&list, old.items[i]);
    }
    for (struct line **each = lines; *each; each++) {
        struct prefix client = {(*each)->ban.address, (*each)->ban.length};

        if (!(*each)->ban.salt && due_until(ledger, *each))
            entries_add(&list, entry_of(&client, LIST_DENY, due_until(ledger, *each)));
    }
    error = error ?: instance_lists_write(ledger->instance, &list);
    for (struct line **each = lines; *each && !error; each++) {
        if (!(*each)->ban.salt)
            settle(ledger, *each);
    }
    ledger->unsaved = true;
    return error;
}

static void forget_if_spent(struct ledger *ledger, struct line *line)
{
    if (line->in_force_until ||
        line->ban.until > ledger->now - (line->ban.salt ? 0 : LEDGER_GRACE_SECONDS))
        return;
    notes_send(ledger->notes, (struct note){NOTE_FORGET, .ban = line->ban});
    ledger->unsaved |= !line->ban.salt;
    tdelete(line, &ledger->tree, compare_names);
    ledger->count--;
    free(line);
}

int ledger_finish(struct ledger *ledger)
{
    AUTO_FREE struct line **lines = all_lines(ledger);
    bool list_differs = false;

    for (struct line **each = lines; *each; each++) {
        if (!is_unsettled(ledger, *each))
            continue;
        if ((*each)->ban.salt)
            mirror_automatic_ban(ledger, *each);
        else
            list_differs = true;
    }
    int error = list_differs ? rewrite_list(ledger, lines) : 0;

    for (struct line **each = lines; *each; each++)
        forget_if_spent(ledger, *each);
    if (ledger->unsaved)
        save(ledger);
    return error;
}

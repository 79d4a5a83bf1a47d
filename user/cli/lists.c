#include "datapath/lists.h"

#include "cli/command.h"
#include "cli/json.h"
#include "cli/output.h"
#include "datapath/clients.h"
#include "datapath/clock.h"
#include "datapath/live.h"
#include "rules/ruleset.h"

#define FILE_ENTRIES_SHOWN 20
#define ROW_FORMAT "%-14s %-24s %-10s %-8s %s\n"

struct row {
    const char *list;
    struct prefix client;
    const char *source;
    u32 until;
    const char *rule; /* of an automatic ban */
    const char *plan; /* of a member */
};

/* Rows go out one by one, since there can be millions. */
struct listing {
    const struct live_rules *live;
    bool json;
    bool all;
    size_t rows;
};

static void print_row(struct listing *listing, struct row row)
{
    struct short_text client = format_client(&row.client);
    bool timed = row.until != FOREVER;
    u32 left = timed ? seconds_until(row.until) : 0;

    if (listing->json) {
        AUTO_JSON json_t *object =
            json_pack("{ss ss ss so ss* ss*}", "list", row.list, "client", client.text, "source",
                      row.source, "seconds-left", timed ? json_integer(left) : json_null(), "rule",
                      row.rule, "plan", row.plan);

        fputs(listing->rows ? ",\n  " : "\n  ", stdout);
        json_dumpf(object, stdout, 0);
    } else {
        if (!listing->rows)
            printf(ROW_FORMAT, "LIST", "CLIENT", "FROM", "ENDS IN", "OF");
        printf(ROW_FORMAT, row.list, client.text, row.source,
               timed ? format_time_left(left).text : "-",
               row.rule   ? row.rule
               : row.plan ? row.plan
                          : "-");
    }
    listing->rows++;
}

/* Counts an entry from a file, and tells whether it is among those that are shown. */
static bool shows_next(const struct listing *listing, size_t *seen)
{
    return ++*seen <= FILE_ENTRIES_SHOWN || listing->all;
}

static void print_left_out(const struct listing *listing, const char *list, size_t seen)
{
    if (seen > FILE_ENTRIES_SHOWN && !listing->all)
        printf("%-14s and %zu more from files, which --all shows\n", list,
               seen - FILE_ENTRIES_SHOWN);
}

static void print_entries(struct listing *listing, const struct entries *entries,
                          enum list_source source)
{
    static const char *const names[LIST_SOURCES][LIST_KINDS] = {
        [LIST_FILE] = {"allow", "deny", "trusted-proxy"},
        [LIST_COMMAND] = {"allow", "ban", "trusted-proxy"},
    };
    const char *from = source == LIST_FILE ? "file" : "command";

    for (enum list_kind kind = 0; kind < LIST_KINDS; kind++) {
        size_t seen = 0;

        for (const struct entry *entry = entries->items; entry < entries->items + entries->count;
             entry++)
            if (entry->kind == kind && (source == LIST_COMMAND || shows_next(listing, &seen)))
                print_row(listing, (struct row){names[source][kind], entry_client(entry), from,
                                                .until = entry->until});
        print_left_out(listing, names[source][kind], seen);
    }
}

static void print_members(struct listing *listing, const struct members *members)
{
    size_t seen = 0;

    for (size_t i = 0; i < members->entries.count; i++) {
        const struct entry *entry = &members->entries.items[i];
        bool joined = entry->kind == MEMBER_COMMAND;

        if (joined || shows_next(listing, &seen))
            print_row(listing,
                      (struct row){"member", entry_client(entry), joined ? "command" : "file",
                                   FOREVER, .plan = members->plans[entry->plan].name});
    }
    print_left_out(listing, "member", seen);
}

static void print_automatic_ban(void *context, const struct ban *ban)
{
    struct listing *listing = context;
    const struct rule_spec *rule = listing->live->quotas[ban->rule % MAX_RULES].rule;

    if (rule)
        print_row(listing, (struct row){"ban", rule_client_prefix(rule, &ban->client), "ban-after",
                                        ban->until, .rule = rule->name});
}

enum exit_status command_lists(const struct invocation *invocation)
{
    AUTO_INSTANCE struct instance *instance = NULL;
    AUTO_LIVE_RULES struct live_rules *live = NULL;
    AUTO_ENTRIES struct entries from_files = {0};
    AUTO_ENTRIES struct entries from_commands = {0};
    AUTO_MEMBERS struct members members = {0};

    if (instance_open(invocation->instance, INSTANCE_LOOK, &instance) ||
        live_rules_read(instance, &live) || instance_lists_read(instance, LIST_FILE, &from_files) ||
        instance_lists_read(instance, LIST_COMMAND, &from_commands) ||
        instance_members_read(instance, &members))
        return EXIT_FAILED;

    bool json = invocation->flags[FLAG_JSON];
    struct listing listing = {live, json, json || invocation->flags[FLAG_ALL], 0};

    if (json)
        putchar('[');
    print_entries(&listing, &from_files, LIST_FILE);
    print_members(&listing, &members);
    print_entries(&listing, &from_commands, LIST_COMMAND);

    int error = instance_walk_bans(instance, print_automatic_ban, &listing);

    if (json)
        puts(listing.rows ? "\n]" : "]");
    else if (!listing.rows)
        puts("nobody is listed");
    return exit_status_of(error);
}

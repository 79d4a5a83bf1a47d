/* The report is built as JSON, and the text is printed from that. */
#include "datapath/status.h"

#include "agent/counters.h"
#include "buckets.h"
#include "cli/json.h"
#include "cli/saved_plans.h"
#include "cli/source.h"
#include "datapath/stale_lists.h"
#include "rules/values.h"

#define CROWDED_PERCENT 90

/* Tallies that an operator should hear of, each after its count. */
static const struct {
    enum tally tally;
    const char *name;
    const char *remark;
} remarks[] = {
    {TALLY_HTTP2, "http2",
     "connections spoke cleartext HTTP/2, whose streams are charged by address to every request "
     "rule of the port"},
    {TALLY_NOT_HTTP, "not-http",
     "connections on an http port spoke something else, such as TLS, and each counted as one "
     "request: should the port be /https or /tcp?"},
    {TALLY_ONE_WAY, "one-way",
     "connections were not limited, since their responses leave by another interface: add it to "
     "'interfaces'"},
    {TALLY_BAD_FRAMING, "bad-framing", "connections were ended for ambiguous HTTP framing"},
    {TALLY_FLOW_OVERFLOW, "flow-overflow",
     "connections found their table full: raise max-connections"},
    {TALLY_BUCKET_FAILED, "bucket-failed",
     "times the table of plans' members and open connections was full"},
    {TALLY_RESPONDER_OVERFLOW, "responder-overflow",
     "connections were past the responder's budgets"},
    {TALLY_DENIED, "denied", NULL},
    {TALLY_BANNED, "banned", NULL},
    {TALLY_AUTO_BANNED, "auto-banned", NULL},
};

static void note(json_t *report, json_t *text)
{
    json_array_append_new(json_object_get(report, "notes"), text);
}

/* What a reload would change; NULL if the file does not load. */
static char *compare_with_file(const struct instance *instance, const struct live_rules *live)
{
    AUTO_RULESET struct ruleset *file = NULL;
    REPORT_NOTHING;

    if (ruleset_load(live->path, &file))
        return NULL;
    source_keep_interfaces(file, live);
    saved_plans_restore(instance, file);
    instance_digest_ruleset(instance, file);

    AUTO_FREE char *differences = source_differences(live->ruleset, file);

    if (!*differences && instance_lists_are_stale(instance, file))
        return text_format("the contents of a list file");
    return TAKE(differences);
}

static void add_file(json_t *report, const struct instance *instance, const struct live_rules *live)
{
    AUTO_FREE char *differences = live->path ? compare_with_file(instance, live) : NULL;

    json_object_set_new(report, "file", json_text(live->path));
    json_object_set_new(report, "differs-from-file",
                        json_boolean(live->path && (!differences || *differences)));
    if (live->path && !differences)
        note(report, json_string("the live rules differ from the file, which does not load now: "
                                 "'xdp429 reload' would say why"));
    else if (differences && *differences)
        note(report, json_sprintf("the live rules differ from the file in %s: 'xdp429 rules' "
                                  "prints them, and 'xdp429 reload' applies the file",
                                  differences));
}

static void add_attachment(json_t *report, const struct instance_status *status)
{
    json_t *interfaces = json_array();

    for (size_t i = 0; i < status->interface_count; i++) {
        const struct interface_status *interface = &status->interfaces[i];

        json_array_append_new(interfaces, json_pack("{so ss}", "name", json_text(interface->name),
                                                    "mode", guard_names[interface->guard]));
        if (interface->guard == GUARD_NONE)
            note(report,
                 json_sprintf("%s is not guarded: run 'xdp429 attach' again", interface->name));
        if (interface->guard == GUARD_ABSENT)
            note(report,
                 json_sprintf("%s does not exist; a running agent guards it when it appears",
                              interface->name));
    }
    json_object_set_new(report, "interfaces", interfaces);
    json_object_set_new(report, "agent", json_boolean(status->agent_alive));
    if (!status->agent_alive)
        note(report, json_string("the limits hold with no agent, but metrics, decisions, queues "
                                 "and 429s over TLS need one: run 'xdp429 agent'"));
}

static void add_fleet(json_t *report, const struct instance *instance, const char *url,
                      bool agent_alive)
{
    bool sharing = agent_alive && counter_read(instance, COUNTER_FLEET_UP);
    json_int_t hosts = sharing ? (json_int_t)counter_read(instance, COUNTER_FLEET_HOSTS) : 0;

    json_object_set_new(
        report, "fleet",
        json_pack("{so sb sI}", "server", json_text(url), "sharing", sharing, "hosts", hosts));
    if (!sharing)
        note(report, json_sprintf("this host enforces its fleet's limits alone: %s",
                                  agent_alive ? "the agent's log says why" : "it has no agent"));
}

static void add_counters(json_t *report, const struct ruleset *ruleset,
                         const struct counters *counters)
{
    json_t *rules = json_array();
    json_t *tallies = json_object();

    for (size_t i = 0; i < ruleset->rule_count; i++) {
        const struct rule_spec *rule = &ruleset->rules[i];
        json_t *decisions = json_object();

        for (enum verdict verdict = 0; verdict < VERDICTS; verdict++)
            json_object_set_new(decisions, verdict_names[verdict],
                                json_integer((json_int_t)counters->rules[i].decisions[verdict]));
        json_array_append_new(rules, json_pack("{ss ss ss ss so}", "name", rule->name, "count",
                                               count_names[rule->count], "limit",
                                               format_limit(&rule->limit).text, "action",
                                               action_names[rule->action], "decisions", decisions));
    }
    for (size_t i = 0; i < LENGTH_OF(remarks); i++) {
        u64 count = counters->tallies[remarks[i].tally];

        json_object_set_new(tallies, remarks[i].name, json_integer((json_int_t)count));
        if (count && remarks[i].remark)
            note(report, json_sprintf("%llu %s", count, remarks[i].remark));
    }
    json_object_set_new(report, "rules", rules);
    json_object_set_new(report, "tallies", tallies);
}

static void add_tables(json_t *report, const struct table_usage usage[USAGE_TABLES])
{
    json_t *tables = json_array();

    for (const struct table_usage *table = usage; table < usage + USAGE_TABLES; table++) {
        json_array_append_new(tables, json_pack("{ss sI sI}", "name", table->name, "entries",
                                                (json_int_t)table->entries, "capacity",
                                                (json_int_t)table->capacity));
        if (table->entries && table->entries * 100 >= table->capacity * CROWDED_PERCENT)
            note(report, json_sprintf("the table %s holds %llu of %llu entries", table->name,
                                      table->entries, table->capacity));
    }
    json_object_set_new(report, "tables", tables);
}

static void print_fact(const char *label, const char *text)
{
    printf("%-11s", label);
    print_escaped(stdout, text);
    putchar('\n');
}

static void print_fleet(const json_t *fleet)
{
    json_int_t hosts = number_in(fleet, "hosts");
    AUTO_FREE char *text = hosts ? text_format("%s, sharing among %lld host%s",
                                               string_in(fleet, "server"), hosts, plural(hosts))
                                 : text_format("%s, not sharing", string_in(fleet, "server"));

    print_fact("fleet", text);
}

static void print_rules(const json_t *rules)
{
    int width = (int)strlen("RULE");
    json_t *rule;
    size_t i;

    json_array_foreach(rules, i, rule) width = (int)larger(width, strlen(string_in(rule, "name")));
    printf("\n%-*s  %-16s %-12s %10s %10s %10s %8s %11s\n", width, "RULE", "COUNTS", "LIMIT",
           "PASS", "REJECT", "DROP", "DELAY", "WOULD LIMIT");
    json_array_foreach(rules, i, rule)
    {
        const json_t *decisions = json_object_get(rule, "decisions");

        printf("%-*s  %-16s %-12s %10lld %10lld %10lld %8lld %11lld\n", width,
               string_in(rule, "name"), string_in(rule, "count"), string_in(rule, "limit"),
               number_in(decisions, "pass"), number_in(decisions, "reject"),
               number_in(decisions, "drop"), number_in(decisions, "delay"),
               number_in(decisions, "would_limit"));
    }
}

static void print_as_text(const json_t *report)
{
    const json_t *tallies = json_object_get(report, "tallies");
    const char *file = string_in(report, "file");
    json_int_t buckets = 0;
    json_t *item;
    size_t i;

    print_fact("instance", string_in(report, "instance"));
    json_array_foreach(json_object_get(report, "interfaces"), i, item) print_fact(
        "interface",
        short_format("%s, mode %s", string_in(item, "name"), string_in(item, "mode")).text);
    print_fact("agent", json_is_true(json_object_get(report, "agent")) ? "running" : "not running");
    if (json_object_get(report, "fleet"))
        print_fleet(json_object_get(report, "fleet"));
    print_fact("file", file ? file : "none: the rules came from flags");
    for (i = 0; i < BUCKET_TABLES; i++)
        buckets += number_in(json_array_get(json_object_get(report, "tables"), i), "entries");
    printf("%-11s%lld\n", "buckets", buckets);
    printf("%-11s%lld by the deny list, %lld by bans, %lld by automatic bans\n", "dropped",
           number_in(tallies, "denied"), number_in(tallies, "banned"),
           number_in(tallies, "auto-banned"));
    print_rules(json_object_get(report, "rules"));
    json_array_foreach(json_object_get(report, "notes"), i, item)
    {
        fputs(i ? "note: " : "\nnote: ", stdout);
        print_escaped(stdout, json_string_value(item));
        putchar('\n');
    }
}

enum exit_status command_status(const struct invocation *invocation)
{
    AUTO_JSON json_t *report = json_pack("{so sb s[]}", "instance", json_text(invocation->instance),
                                         "attached", false, "notes");
    AUTO_INSTANCE struct instance *instance = NULL;
    AUTO_LIVE_RULES struct live_rules *live = NULL;
    AUTO_FREE struct counters *counters = must(malloc(sizeof(*counters)));
    struct table_usage usage[USAGE_TABLES];
    struct instance_status status;
    int error = instance_open(invocation->instance, INSTANCE_LOOK, &instance);

    if (error == -ENOENT && invocation->flags[FLAG_JSON])
        print_json(TAKE(report));
    if (error || live_rules_read(instance, &live) || instance_status(instance, live, &status) ||
        instance_table_usage(instance, NULL, usage))
        return EXIT_FAILED;
    instance_counters(instance, live, counters);
    json_object_set_new(report, "attached", json_true());
    add_attachment(report, &status);
    if (live->ruleset->settings.fleet.server.kind != ENDPOINT_OFF)
        add_fleet(report, instance, live->ruleset->settings.fleet.server.url, status.agent_alive);
    add_file(report, instance, live);
    add_counters(report, live->ruleset, counters);
    add_tables(report, usage);
    if (invocation->flags[FLAG_JSON])
        print_json(TAKE(report));
    else
        print_as_text(report);
    return EXIT_DONE;
}

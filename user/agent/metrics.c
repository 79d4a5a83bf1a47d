#include "agent/metrics.h"

#include "agent/admission.h"
#include "agent/agent.h"
#include "agent/census.h"
#include "agent/counters.h"

struct scrape {
    FILE *out;
    const char *family; /* the metric that samples now belong to */
    const struct instance *instance;
    const struct ruleset *ruleset;
    struct instance_status status;
    struct counters counters;
    struct census census;
};

/* A series whose labels never change. A row with no name goes with the one before it. */
struct fixed_series {
    const char *name;
    const char *help;
    const char *labels;
    unsigned index;
};

static const struct fixed_series tally_series[] = {
    {"list_drops_total", "Packets and proxied requests refused by a list or a ban.",
     "list=\"deny\"", TALLY_DENIED},
    {NULL, NULL, "list=\"ban\"", TALLY_BANNED},
    {NULL, NULL, "list=\"auto_ban\"", TALLY_AUTO_BANNED},
    {"unreadable_packets_total", "Packets dropped because they hide their ports or payload.", NULL,
     TALLY_UNREADABLE},
    {"bucket_inserts_total", "New clients, by whether they got a bucket.", "result=\"inserted\"",
     TALLY_BUCKET_INSERTED},
    {NULL, NULL, "result=\"deferred\"", TALLY_BUCKET_DEFERRED},
    {NULL, NULL, "result=\"failed\"", TALLY_BUCKET_FAILED},
    {"flow_overflows_total", "Connections that found the flow table full.", NULL,
     TALLY_FLOW_OVERFLOW},
    {"responder_diverted_total", "Connections sent to the responder.", NULL, TALLY_DIVERTED},
    {"responder_overflows_total", "Connections that were past the responder's budgets.", NULL,
     TALLY_RESPONDER_OVERFLOW},
    {"kernel_replies_total", "HTTP refusals written by the kernel.", NULL, TALLY_KERNEL_REPLY},
    {"spliced_replies_total", "Kernel replies that left the connection open.", NULL, TALLY_SPLICED},
    {"resets_total", "Connections refused with a reset.", NULL, TALLY_RESET},
    {"withheld_segments_total", "Segments held back for the client to send again.", NULL,
     TALLY_WITHHELD},
    {"unread_connections_total", "Connections to an http port whose requests were not read.",
     "reason=\"bad_framing\"", TALLY_BAD_FRAMING},
    {NULL, NULL, "reason=\"http2\"", TALLY_HTTP2},
    {NULL, NULL, "reason=\"one_way\"", TALLY_ONE_WAY},
    {NULL, NULL, "reason=\"not_http\"", TALLY_NOT_HTTP},
    {"events_skipped_total", "Events that the log's rate limit left out.", NULL,
     TALLY_EVENT_SKIPPED},
};

static const struct fixed_series agent_series[] = {
    {"responder_connections", "Connections that the responder has open.", "listener=\"plain\"",
     COUNTER_OPEN_PLAIN},
    {NULL, NULL, "listener=\"tls\"", COUNTER_OPEN_TLS},
    {"responder_replies_total", "Refusals written by the responder.", NULL, COUNTER_REPLIES},
    {"responder_handshakes_total", "TLS handshakes that the responder completed.", NULL,
     COUNTER_HANDSHAKES},
    {"responder_cuts_total", "Connections that the responder ended early.", "reason=\"timeout\"",
     COUNTER_TIMED_OUT},
    {NULL, NULL, "reason=\"evicted\"", COUNTER_EVICTED},
    {"queued_packets", "Packets that wait under a leaky bucket.", NULL, COUNTER_QUEUED_PACKETS},
    {"queue_drops_total", "Packets that the queue could not hold or return.", NULL,
     COUNTER_QUEUE_DROPS},
    {"endpoint_calls_total", "Calls to the decision endpoint.", "result=\"admitted\"",
     COUNTER_ASKED_ADMITTED},
    {NULL, NULL, "result=\"refused\"", COUNTER_ASKED_REFUSED},
    {NULL, NULL, "result=\"invalid\"", COUNTER_ASKED_INVALID},
    {NULL, NULL, "result=\"forbidden\"", COUNTER_ASKED_FORBIDDEN},
    {"log_drops_total", "Log lines that could not be written.", NULL, COUNTER_LINES_SKIPPED},
    {"scrape_failures_total", "Scrapes that failed.", NULL, COUNTER_FAILED_SCRAPES},
    {"worker_crashes_total", "Workers of the agent that died.", NULL, COUNTER_WORKER_CRASHES},
    {"fleet_up", "Whether this host is sharing with its fleet.", NULL, COUNTER_FLEET_UP},
    {"fleet_hosts", "Hosts heard from lately, this one included.", NULL, COUNTER_FLEET_HOSTS},
    {"fleet_records_total", "Records of one client's spending.", "direction=\"sent\"",
     COUNTER_FLEET_SENT},
    {NULL, NULL, "direction=\"received\"", COUNTER_FLEET_FOLDED},
    {"fleet_failures_total", "Exchanges with the fleet's server that failed.", NULL,
     COUNTER_FLEET_FAILURES},
    {"fleet_malformed_total", "Values in the fleet's server that were ignored.", NULL,
     COUNTER_FLEET_MALFORMED},
};

_Static_assert(LENGTH_OF(tally_series) == TALLIES, "every tally needs a series");
_Static_assert(LENGTH_OF(agent_series) == AGENT_COUNTERS, "every counter needs a series");

/* The name tells the type. */
static void begin(struct scrape *scrape, const char *name, const char *help)
{
    const char *last_word = strrchr(name, '_');
    bool counter = last_word && !strcmp(last_word, "_total");

    scrape->family = name;
    fprintf(scrape->out, "# HELP xdp429_%s %s\n# TYPE xdp429_%s %s\n", name, help, name,
            counter ? "counter" : "gauge");
}

static void bare_sample(const struct scrape *scrape, u64 value)
{
    fprintf(scrape->out, "xdp429_%s %llu\n", scrape->family, value);
}

/* Nothing is escaped: names of rules and plans, and clients, have no character that needs it. */
#define SAMPLE(scrape, value, labels, ...)                                                \
    fprintf((scrape)->out, "xdp429_%s{" labels "} %llu\n", (scrape)->family, __VA_ARGS__, \
            (u64)(value))

static void write_fixed(struct scrape *scrape, const struct fixed_series *series, size_t count,
                        const u64 *values)
{
    for (; count--; series++) {
        if (series->name)
            begin(scrape, series->name, series->help);
        if (series->labels)
            SAMPLE(scrape, values[series->index], "%s", series->labels);
        else
            bare_sample(scrape, values[series->index]);
    }
}

/* The kernel allows nearly any byte in an interface's name. Each is written as a code point. */
static struct short_text escape_interface(const char *name)
{
    struct short_text escaped = {0};
    char *end = escaped.text;

    for (const u8 *byte = (const u8 *)name; *byte; byte++) {
        if (*byte >= 0x80)
            *end++ = (char)(0xc0 | *byte >> 6);
        else if (*byte == '"' || *byte == '\\')
            *end++ = '\\';
        *end++ = (char)(*byte >= 0x80 ? 0x80 | (*byte & 0x3f) : *byte);
    }
    return escaped;
}

static void write_attachment(struct scrape *scrape)
{
    const struct instance_status *status = &scrape->status;
    const struct interface_status *first = status->interfaces;
    const struct interface_status *end = first + status->interface_count;

    begin(scrape, "build_info", "The version of the program that wrote these metrics.");
    SAMPLE(scrape, 1, "version=\"%s\"", XDP429_VERSION);
    begin(scrape, "agent_up", "Whether an agent is running.");
    bare_sample(scrape, status->agent_alive);
    begin(scrape, "interface_info", "How each interface is guarded.");
    for (const struct interface_status *each = first; each < end; each++)
        SAMPLE(scrape, 1, "interface=\"%s\",mode=\"%s\"", escape_interface(each->name).text,
               guard_names[each->guard]);
    begin(scrape, "interface_guarded", "Whether the limits are in force on an interface.");
    for (const struct interface_status *each = first; each < end; each++)
        if (each->guard != GUARD_UNKNOWN)
            SAMPLE(scrape, each->guard == GUARD_TC || each->guard == GUARD_XDP, "interface=\"%s\"",
                   escape_interface(each->name).text);
}

static void write_rules(struct scrape *scrape)
{
    const struct rule_spec *first = scrape->ruleset->rules;
    const struct rule_spec *end = first + scrape->ruleset->rule_count;

    begin(scrape, "rule_info", "What each rule counts, how, and what it does past the limit.");
    for (const struct rule_spec *rule = first; rule < end; rule++)
        SAMPLE(scrape, 1, "rule=\"%s\",unit=\"%s\",limit=\"%s\",algorithm=\"%s\",action=\"%s\"",
               rule->name, count_names[rule->count], format_limit(&rule->limit).text,
               algorithm_names[rule->algorithm], action_names[rule->action]);
    begin(scrape, "rule_clients", "Clients that have a bucket under a rule.");
    for (const struct rule_spec *rule = first; rule < end; rule++)
        SAMPLE(scrape, scrape->census.rules[rule - first].clients, "rule=\"%s\"", rule->name);
}

static void write_rule_counters(struct scrape *scrape)
{
    static const struct {
        const char *name;
        const char *help;
        size_t offset;
        bool by_verdict;
    } families[] = {
        {"decisions_total", "Packets, connections or requests that a rule judged.",
         offsetof(struct rule_counters, decisions), true},
        {"bytes_total", "Bytes in the packets that a rule judged.",
         offsetof(struct rule_counters, bytes), true},
        {"clients_limited_total", "Times that a client began to be refused.",
         offsetof(struct rule_counters, newly_limited), false},
        {"quiet_clients_limited_total", "Times that a normally quiet client began to be refused.",
         offsetof(struct rule_counters, quiet_limited), false},
        {"bans_total", "Bans earned under ban-after.", offsetof(struct rule_counters, bans), false},
    };

    for (size_t family = 0; family < LENGTH_OF(families); family++) {
        begin(scrape, families[family].name, families[family].help);
        for (size_t i = 0; i < scrape->ruleset->rule_count; i++) {
            const char *rule = scrape->ruleset->rules[i].name;
            const u64 *values =
                (const u64 *)&scrape->counters.rules[i] + families[family].offset / sizeof(u64);

            if (!families[family].by_verdict) {
                SAMPLE(scrape, *values, "rule=\"%s\"", rule);
                continue;
            }
            for (int verdict = 0; verdict < VERDICTS; verdict++)
                SAMPLE(scrape, values[verdict], "rule=\"%s\",verdict=\"%s\"", rule,
                       verdict_names[verdict]);
        }
    }
}

static void write_most_refused(struct scrape *scrape)
{
    begin(scrape, "client_decisions_total", "Decisions about each rule's most refused clients.");
    for (size_t i = 0; i < scrape->ruleset->rule_count; i++) {
        const struct rule_census *census = &scrape->census.rules[i];
        const char *rule = scrape->ruleset->rules[i].name;

        for (size_t n = 0; n < census->refused_count; n++) {
            const struct refused_client *client = &census->refused[n];

            SAMPLE(scrape, client->passed, "rule=\"%s\",client=\"%s\",result=\"passed\"", rule,
                   client->label.text);
            SAMPLE(scrape, client->refused, "rule=\"%s\",client=\"%s\",result=\"refused\"", rule,
                   client->label.text);
        }
    }
}

static void write_tables(struct scrape *scrape)
{
    const struct table_usage *tables = scrape->census.tables;

    begin(scrape, "table_entries", "Entries in one of the kernel's tables.");
    for (int i = 0; i < USAGE_TABLES; i++)
        SAMPLE(scrape, tables[i].entries, "table=\"%s\"", tables[i].name);
    begin(scrape, "table_capacity", "Entries that one of the kernel's tables can hold.");
    for (int i = 0; i < USAGE_TABLES; i++)
        SAMPLE(scrape, tables[i].capacity, "table=\"%s\"", tables[i].name);
}

static void write_agent(struct scrape *scrape)
{
    bool has_fleet = scrape->ruleset->settings.fleet.server.kind != ENDPOINT_OFF;
    u64 values[AGENT_COUNTERS];

    for (int i = 0; i < AGENT_COUNTERS; i++)
        values[i] = counter_read(scrape->instance, i);
    /* An agent that has gone holds nothing, whatever it last said. */
    if (!scrape->status.agent_alive)
        values[COUNTER_OPEN_PLAIN] = values[COUNTER_OPEN_TLS] = values[COUNTER_QUEUED_PACKETS] = 0;
    if (!scrape->status.agent_alive || !has_fleet)
        values[COUNTER_FLEET_UP] = values[COUNTER_FLEET_HOSTS] = 0;
    begin(scrape, "fleet_configured", "Whether the rules name a fleet.");
    bare_sample(scrape, has_fleet);
    begin(scrape, "responder_capacity", "Connections that each listener can have open.");
    bare_sample(scrape, SEATS);
    write_fixed(scrape, agent_series, LENGTH_OF(agent_series), values);
}

int metrics_write(const struct instance *instance, const struct live_rules *live, FILE *out)
{
    AUTO_FREE struct scrape *scrape = must(calloc(1, sizeof(*scrape)));
    int error = instance_status(instance, live, &scrape->status)
                    ?: census_take(instance, live, &scrape->census);

    if (error)
        return error;
    scrape->out = out;
    scrape->instance = instance;
    scrape->ruleset = live->ruleset;
    instance_counters(instance, live, &scrape->counters);

    write_attachment(scrape);
    write_rules(scrape);
    write_rule_counters(scrape);
    write_most_refused(scrape);
    write_fixed(scrape, tally_series, LENGTH_OF(tally_series), scrape->counters.tallies);
    write_tables(scrape);
    write_agent(scrape);
    return 0;
}

int agent_print_metrics(const char *instance_name, FILE *out)
{
    AUTO_INSTANCE struct instance *instance = NULL;
    AUTO_LIVE_RULES struct live_rules *live = NULL;

    return instance_open(instance_name, INSTANCE_LOOK, &instance)
               ?: live_rules_read(instance, &live) ?: metrics_write(instance, live, out);
}

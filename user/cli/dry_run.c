/* Whom a rule with `action = log` would have limited. */
#include <stdint.h>

#include "agent/labels.h"
#include "cli/command.h"
#include "cli/json.h"
#include "cli/ranking.h"
#include "cli/table.h"
#include "datapath/clock.h"
#include "rules/values.h"

#define CLIENTS_SHOWN 20

static struct short_text format_share(json_int_t part, json_int_t whole)
{
    double percent = whole ? 100.0 * (double)part / (double)whole : 0;

    return part && percent < 0.05 ? short_format("<0.1%%") : short_format("%.1f%%", percent);
}

static struct short_text cell_share(const json_t *value, const json_t *row)
{
    json_int_t over = json_integer_value(value);

    return format_share(over, over + number_in(row, "passed"));
}

static struct short_text cell_ago(const json_t *value, const json_t *row)
{
    return short_format("%s ago", cell_time(value, row).text);
}

static const struct column columns[] = {
    {"CLIENT", "client", NULL, 0},
    {"PLAN", "plan", NULL, 0},
    {"WITHIN", "passed", cell_exact, 0},
    {"OVER", "over", cell_exact, 0},
    {"SHARE", "over", cell_share, 0},
    {"FIRST SEEN", "seconds-since-first", cell_ago, 0},
    {"LAST OVER", "seconds-since-over", cell_ago, 0},
    {0},
};

static json_t *json_client(const struct survey *survey, const struct surveyed_client *client)
{
    const struct live_quota *quota = survey_quota(survey, client);
    const struct bucket *bucket = &client->view.bucket;
    u32 now = monotonic_seconds();

    return json_pack("{ss ss? sI sI sI sI}", "client", label_client(quota, &bucket->client).text,
                     "plan", quota->plan ? quota->plan->name : NULL, "passed",
                     (json_int_t)bucket->passed, "over", (json_int_t)bucket->refused,
                     "seconds-since-first", (json_int_t)excess(now, bucket->born),
                     "seconds-since-over", (json_int_t)excess(now, bucket->refused_at));
}

/* Where the buckets do not tell the whole story. */
static json_t *json_notes(const struct survey *survey, const struct rule_spec *rule)
{
    size_t index = rule - survey->live->ruleset->rules;
    const u64 *decisions = survey->counters.rules[index].decisions;
    u64 over = survey->rules[survey->live->rule_slots[index]].refused;
    u64 accounted = 0;
    json_t *notes = json_array();

    for (size_t i = 0; i < survey->client_count; i++)
        if (survey_quota(survey, &survey->clients[i])->rule == rule)
            accounted += survey->clients[i].view.bucket.refused;
    if (accounted < over)
        json_array_append_new(
            notes, json_sprintf("%llu of those over the limit came from clients that are not "
                                "counted here, since they %s; the agent's log names them",
                                over - accounted,
                                rule->count == COUNT_OPEN_CONNECTIONS
                                    ? "have no connection open now"
                                    : "have no bucket now (evicted, or reset)"));
    if (rule->action == ACTION_LOG && decisions[VERDICT_WOULD_LIMIT] < over)
        json_array_append_new(notes,
                              json_sprintf("%llu were really refused, before this was a dry run",
                                           over - decisions[VERDICT_WOULD_LIMIT]));
    return notes;
}

static json_t *json_rule(const struct instance *instance, const struct survey *survey,
                         const struct rule_spec *rule, size_t most)
{
    const struct live_rules *live = survey->live;
    const struct surveyed_rule *seen =
        &survey->rules[live->rule_slots[rule - live->ruleset->rules]];
    struct selection selection = {ORDER_REFUSED, most, rule->name, .only_refused = true};
    AUTO_RANKING struct ranking ranking = ranking_of(instance, survey, &selection);
    json_t *clients = json_array();

    for (size_t i = 0; i < ranking.count; i++)
        json_array_append_new(clients, json_client(survey, ranking.items[i].client));
    return json_pack("{ss ss ss ss sI sI sI sI so so}", "rule", rule->name, "limit",
                     format_limit(&rule->limit).text, "count",
                     count_names[rule->count == COUNT_BYTES ? COUNT_PACKETS : rule->count],
                     "action", action_names[rule->action], "clients-seen",
                     (json_int_t)seen->clients, "clients-hit", (json_int_t)ranking.selected,
                     "passed", (json_int_t)seen->passed, "over", (json_int_t)seen->refused,
                     "clients", clients, "notes", json_notes(survey, rule));
}

static void print_rule(const json_t *report)
{
    const json_t *clients = json_object_get(report, "clients");
    const json_t *notes = json_object_get(report, "notes");
    json_int_t seen = number_in(report, "clients-seen");
    json_int_t hit = number_in(report, "clients-hit");
    json_int_t over = number_in(report, "over");
    json_int_t judged = over + number_in(report, "passed");
    bool dry = !strcmp(string_in(report, "action"), action_names[ACTION_LOG]);

    printf("rule %s, at %s, %s limited %lld of %lld client%s (%s)\n", string_in(report, "rule"),
           string_in(report, "limit"), dry ? "would have" : "is enforced, and has", hit, seen,
           plural(seen), format_share(hit, seen).text);
    printf("and refused %lld of %lld %s (%s)\n", over, judged, string_in(report, "count"),
           format_share(over, judged).text);
    if (hit) {
        putchar('\n');
        table_print(columns, clients);
    }
    if ((size_t)hit > json_array_size(clients))
        printf("and %zu more, which --all shows\n", (size_t)hit - json_array_size(clients));
    for (size_t i = 0; i < json_array_size(notes); i++)
        printf("note: %s\n", json_string_value(json_array_get(notes, i)));
}

enum exit_status command_dry_run(const struct invocation *invocation)
{
    bool as_json = invocation->flags[FLAG_JSON];
    size_t most = as_json || invocation->flags[FLAG_ALL] ? SIZE_MAX : CLIENTS_SHOWN;
    AUTO_INSTANCE struct instance *instance = NULL;
    AUTO_SURVEY struct survey *survey = NULL;
    AUTO_JSON json_t *reports = json_array();
    const struct rule_spec *named = NULL;

    if (instance_open(invocation->instance, INSTANCE_LOOK, &instance) ||
        survey_take(instance, &survey))
        return EXIT_FAILED;
    if (invocation->operand_count)
        named = find_live_rule(survey->live, invocation->operands[0]);
    if (invocation->operand_count && !named)
        return EXIT_FAILED;
    for (size_t i = 0; i < survey->live->ruleset->rule_count; i++) {
        const struct rule_spec *rule = &survey->live->ruleset->rules[i];

        if (named ? rule == named : rule->action == ACTION_LOG)
            json_array_append_new(reports, json_rule(instance, survey, rule, most));
    }
    if (!json_array_size(reports))
        return exit_status_of(report_error(ENOENT, "no rule is a dry run: give one 'action = log', "
                                                   "or name a rule that is enforced"));
    if (as_json)
        print_json(TAKE(reports));
    for (size_t i = 0; i < json_array_size(reports); i++) {
        if (i)
            putchar('\n');
        print_rule(json_array_get(reports, i));
    }
    return EXIT_DONE;
}

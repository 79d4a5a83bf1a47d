#include "agent/labels.h"
#include "cli/command.h"
#include "cli/json.h"
#include "cli/top.h"
#include "datapath/blobs.h"
#include "rules/values.h"

/* What the lists say of a client. Times are seconds left, or FOREVER. */
struct listed {
    bool exempt;
    u32 denied_seconds;
};

static struct listed look_in_lists(const struct snapshot *lists, const struct address *client)
{
    struct listed listed = {0};

    for (enum list_source source = 0; source < LIST_SOURCES; source++) {
        struct range range = range_table_find(lists->blobs[list_document(source)].cells,
                                              &lists->lists[source], client);

        listed.exempt |= range.trusted_proxy || seconds_to_wait(range.allowed_until);
        listed.denied_seconds = larger(listed.denied_seconds, seconds_to_wait(range.denied_until));
    }
    return listed;
}

static const char *state_of(const struct rule_spec *rule, struct listed listed,
                            const struct balance *balance)
{
    if (listed.exempt)
        return "allowed";
    if (listed.denied_seconds)
        return "banned";
    if (balance->wait_seconds)
        return rule->action == ACTION_LOG ? "dry-run" : "limited";
    return balance->queue_ns && rule->action != ACTION_LOG ? "queued" : "ok";
}

static json_t *json_rate(const struct survey *survey, float rate)
{
    return survey->seconds > 0 ? json_real(rate) : json_null();
}

static json_t *json_client(const struct top *top, const struct snapshot *lists,
                           const struct surveyed_client *client)
{
    const struct bucket *bucket = &client->view.bucket;
    const struct live_quota *quota = survey_quota(top->survey, client);
    struct balance balance = balance_of(top->instance, &client->view);
    struct listed listed = {0};

    if (!quota->quota.shared) {
        u32 banned = balance_ban_wait(top->instance, quota->quota.rule, &bucket->client);

        listed = look_in_lists(lists, &bucket->client);
        listed.denied_seconds = larger(listed.denied_seconds, banned);
    }

    u32 wait = listed.exempt ? 0 : larger(listed.denied_seconds, balance.wait_seconds);

    return json_pack(
        "{ss ss ss? ss so so sI sI sI sI so ss}", "client",
        label_client(quota, &bucket->client).text, "rule", quota->rule->name, "plan",
        quota->plan ? quota->plan->name : NULL, "count", count_names[quota->rule->count],
        "passed-per-second", json_rate(top->survey, client->rates.passed), "refused-per-second",
        json_rate(top->survey, client->rates.refused), "passed", (json_int_t)bucket->passed,
        "refused", (json_int_t)bucket->refused, "remaining", (json_int_t)balance.remaining,
        "capacity", (json_int_t)balance.capacity, "retry-after", json_seconds(wait), "state",
        state_of(quota->rule, listed, &balance));
}

static json_t *json_rule(const struct survey *survey, const struct rule_spec *rule,
                         const struct surveyed_rule *seen)
{
    return json_pack("{ss ss ss ss sI sI so so sI sI}", "name", rule->name, "count",
                     count_names[rule->count], "limit", format_limit(&rule->limit).text, "action",
                     action_names[rule->action], "clients", (json_int_t)seen->clients, "limited",
                     (json_int_t)seen->limited, "passed-per-second",
                     json_rate(survey, seen->rates.passed), "refused-per-second",
                     json_rate(survey, seen->rates.refused), "passed", (json_int_t)seen->passed,
                     "refused", (json_int_t)seen->refused);
}

int top_refresh(struct top *top)
{
    if (!instance_is_attached(top->instance))
        return report_error(ENOENT, "the instance '%s' was detached", top->instance->name);
    return survey_take(top->instance, &top->survey);
}

json_t *top_report(const struct top *top)
{
    const struct survey *survey = top->survey;
    const struct live_rules *live = survey->live;
    AUTO_SNAPSHOT struct snapshot lists = {0};

    if (snapshot_take(top->instance, BIT(DOCUMENT_FILE_LISTS) | BIT(DOCUMENT_COMMAND_LISTS),
                      &lists))
        return NULL;

    AUTO_RANKING struct ranking ranking = ranking_of(top->instance, survey, &top->selection);
    json_t *rules = json_array();
    json_t *clients = json_array();

    for (size_t i = 0; i < live->ruleset->rule_count; i++)
        if (!top->selection.rule || !strcasecmp(top->selection.rule, live->ruleset->rules[i].name))
            json_array_append_new(rules, json_rule(survey, &live->ruleset->rules[i],
                                                   &survey->rules[live->rule_slots[i]]));
    for (size_t i = 0; i < ranking.count; i++)
        json_array_append_new(clients, json_client(top, &lists, ranking.items[i].client));
    return json_pack("{ss sb sf ss sI so so so}", "instance", top->instance->name, "agent",
                     instance_has_agent(top->instance), "seconds", survey->seconds, "sort",
                     order_names[top->selection.order], "tracked", (json_int_t)ranking.selected,
                     "list-drops-per-second", json_rate(survey, survey->listed_rate), "rules",
                     rules, "clients", clients);
}

char *top_headline(const json_t *report)
{
    json_int_t tracked = number_in(report, "tracked");

    return text_format("xdp429 %s: %lld client%s, %s/s dropped by lists and bans%s",
                       string_in(report, "instance"), tracked, plural(tracked),
                       cell_rounded(json_object_get(report, "list-drops-per-second"), NULL).text,
                       json_is_true(json_object_get(report, "agent")) ? "" : ", no agent");
}

static struct short_text cell_left(const json_t *value, const json_t *row)
{
    return short_format("%s/%s%s", cell_rounded(value, row).text,
                        cell_rounded(json_object_get(row, "capacity"), row).text,
                        strcmp(string_in(row, "count"), count_names[COUNT_BYTES]) ? "" : "B");
}

static struct short_text cell_retry(const json_t *value, const json_t *row)
{
    return json_integer_value(value) ? cell_time(value, row) : short_format("now");
}

const struct column top_rule_columns[] = {
    {"RULE", "name", NULL, 0},
    {"COUNTS", "count", NULL, 2},
    {"LIMIT", "limit", NULL, 0},
    {"ACTION", "action", NULL, 1},
    {"CLIENTS", "clients", cell_rounded, 0},
    {"LIMITED", "limited", cell_rounded, 0},
    {"PASS/s", "passed-per-second", cell_rounded, 0},
    {"REFUSE/s", "refused-per-second", cell_rounded, 0},
    {"PASSED", "passed", cell_rounded, 4},
    {"REFUSED", "refused", cell_rounded, 3},
    {0},
};

const struct column top_client_columns[] = {
    {"CLIENT", "client", NULL, 0},
    {"RULE", "rule", NULL, 0},
    {"PLAN", "plan", NULL, 4},
    {"PASS/s", "passed-per-second", cell_rounded, 0},
    {"REFUSE/s", "refused-per-second", cell_rounded, 0},
    {"PASSED", "passed", cell_rounded, 3},
    {"REFUSED", "refused", cell_rounded, 2},
    {"LEFT", "remaining", cell_left, 0},
    {"RETRY", "retry-after", cell_retry, 0},
    {"STATE", "state", NULL, 1},
    {0},
};

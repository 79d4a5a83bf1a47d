#include "agent/labels.h"
#include "cli/inspect.h"
#include "cli/json.h"
#include "cli/ranking.h"
#include "datapath/clock.h"
#include "datapath/lists.h"
#include "rules/ruleset.h"
#include "rules/values.h"

/* In rising order of precedence. */
enum state {
    STATE_ADMITTED,
    STATE_PARTLY_LIMITED, /* a prefix, in which some client is limited or banned */
    STATE_LIMITED,
    STATE_BANNED,
    STATE_DENIED,
    STATE_ALLOWED,
    STATE_TRUSTED_PROXY,
};

static const char *const state_names[] = {
    "admitted", "partly-limited", "limited", "banned", "denied", "allowed", "trusted-proxy",
};

struct findings {
    struct inspection *inspection;
    struct prefix client;
    struct standing standing;
    bool has_agent;
    json_t *lists;
    json_t *buckets;
    size_t entries_inside;
    size_t left_out;
    enum state state;
    const char *rule; /* the one that keeps it out longest, if a rule decides the state */
    u32 wait_seconds;
};

static void weigh(struct findings *findings, enum state state, const struct rule_spec *rule,
                  u32 wait_seconds)
{
    if (state > findings->state ||
        (state == findings->state && wait_seconds > findings->wait_seconds))
        findings->rule = rule ? rule->name : NULL;
    findings->state = larger(findings->state, state);
    if (state != STATE_PARTLY_LIMITED)
        findings->wait_seconds = larger(findings->wait_seconds, wait_seconds);
}

/* A list's entry, or a rule's ban, counts if it covers the client or lies inside it. */
static void add_entry(struct findings *findings, const struct prefix *entry, enum state state,
                      const char *source, u32 until, const struct rule_spec *rule)
{
    static const char *const list_names[] = {
        [STATE_BANNED] = "ban",
        [STATE_DENIED] = "deny",
        [STATE_ALLOWED] = "allow",
        [STATE_TRUSTED_PROXY] = "trusted-proxy",
    };
    u32 left = seconds_to_wait(until);
    bool refuses = state < STATE_ALLOWED;

    if (prefix_covers(entry, &findings->client)) {
        weigh(findings, state, rule, left);
    } else if (prefix_covers(&findings->client, entry)) {
        weigh(findings, refuses ? STATE_PARTLY_LIMITED : STATE_ADMITTED, NULL, 0);
        if (++findings->entries_inside > INSIDE_SHOWN) {
            findings->left_out++;
            return;
        }
    } else {
        return;
    }
    json_array_append_new(findings->lists,
                          json_pack("{ss ss ss so ss*}", "list", list_names[state], "client",
                                    format_client(entry).text, "source", source, "seconds-left",
                                    json_seconds(left), "rule", rule ? rule->name : NULL));
}

static int add_lists(struct findings *findings, enum list_source source)
{
    const struct standing *standing = &findings->standing;
    const enum state states[LIST_KINDS] = {
        [LIST_ALLOW] = STATE_ALLOWED,
        [LIST_DENY] = source == LIST_FILE ? STATE_DENIED : STATE_BANNED,
        [LIST_TRUSTED_PROXY] = STATE_TRUSTED_PROXY,
    };
    AUTO_ENTRIES struct entries entries = {0};

    /* A list can have millions of entries, so it is read only if one of them may matter. */
    if (findings->client.length == ADDRESS_BITS && !standing->allowed_until[source] &&
        !standing->denied_until[source] && !standing->trusted_proxy)
        return 0;

    int error = instance_lists_read(findings->inspection->instance, source, &entries);

    for (size_t i = 0; i < entries.count; i++) {
        const struct entry *entry = &entries.items[i];
        struct prefix listed = entry_client(entry);

        add_entry(findings, &listed, states[entry->kind], source == LIST_FILE ? "file" : "command",
                  entry->until, NULL);
    }
    return error;
}

static void add_automatic_ban(void *context, const struct ban *ban)
{
    struct findings *findings = context;
    const struct rule_spec *rule = findings->inspection->live->quotas[ban->rule].rule;

    if (rule && rule->ban_seconds) {
        struct prefix banned = rule_client_prefix(rule, &ban->client);

        add_entry(findings, &banned, STATE_BANNED, "ban-after", ban->until, rule);
    }
}

static json_t *json_age(u32 moment)
{
    return moment ? json_integer((json_int_t)excess(monotonic_seconds(), moment)) : json_null();
}

/* `if_refused` is the state that a spent bucket puts the inspected client in. */
static void add_bucket(struct findings *findings, const struct live_quota *quota,
                       const struct bucket *bucket, struct balance balance, enum state if_refused)
{
    const struct inspection *inspection = findings->inspection;
    const struct rule_spec *rule = quota->rule;
    bool bans = rule->ban_seconds && rule->action != ACTION_LOG && !quota->quota.shared &&
                !address_is_digest(&bucket->client) &&
                !balance_ban_wait(inspection->instance, quota->quota.rule, &bucket->client);

    /* With no agent to hold it, what would be queued is refused. */
    if (!findings->has_agent && balance.queue_ns) {
        balance.wait_seconds = divide_up(balance.queue_ns, NS_PER_SECOND);
        balance.queue_ns = 0;
    }
    if (balance.wait_seconds && rule->action != ACTION_LOG)
        weigh(findings, if_refused, rule, balance.wait_seconds);

    json_t *strikes = bans ? json_integer((json_int_t)balance_strikes_left(
                                 inspection->instance, quota->quota.rule, &bucket->client))
                           : json_null();

    json_array_append_new(
        findings->buckets,
        json_pack("{so ss? ss ss sI sI so sI sI sI sI so so so}", "rule",
                  json_section(section_of_rule(inspection->live->ruleset, rule)), "plan",
                  quota->plan ? quota->plan->name : NULL, "limit",
                  format_limit(quota->plan ? &quota->plan->limit : &rule->limit).text, "client",
                  label_client(quota, &bucket->client).text, "remaining",
                  (json_int_t)balance.remaining, "capacity", (json_int_t)balance.capacity,
                  "retry-after", json_seconds(balance.wait_seconds), "seconds-to-full",
                  (json_int_t)balance.full_seconds, "queue-ms",
                  (json_int_t)divide_up(balance.queue_ns, NS_PER_MS), "passed",
                  (json_int_t)bucket->passed, "refused", (json_int_t)bucket->refused,
                  "seconds-since-first", json_age(bucket->born), "seconds-since-refused",
                  json_age(bucket->refused_at), "refusals-before-ban", strikes));
}

static void add_bucket_under(struct findings *findings, u16 index, bool only_if_used)
{
    const struct live_quota *quota = &findings->inspection->live->quotas[index];
    const struct address *client = &findings->client.address;
    struct bucket_view view;
    struct balance balance = balance_find(findings->inspection->instance, index, client, &view);

    if (only_if_used && !view.bucket.born)
        return;
    if (!quota->quota.shared)
        view.bucket.client = rule_client_prefix(quota->rule, client).address;
    add_bucket(findings, quota, &view.bucket, balance, STATE_LIMITED);
}

static void add_own_buckets(struct findings *findings, u16 slot)
{
    const struct live_rules *live = findings->inspection->live;
    u16 plan = findings->standing.plan_quotas[slot];

    add_bucket_under(findings, plan ?: slot, false);
    if (plan || !address_is_digest(&findings->client.address))
        return;
    /* A key that is no member still has a plan's limit when it comes from a member's address. */
    for (size_t i = 0; i < live->ruleset->plan_count; i++) {
        const struct quota *quota = &live->quotas[live->plan_quotas[i]].quota;

        if (quota->rule == slot && !quota->shared)
            add_bucket_under(findings, live->plan_quotas[i], true);
    }
}

static int add_buckets_inside(struct findings *findings, const struct rule_spec *rule)
{
    struct inspection *inspection = findings->inspection;
    struct selection selection = {ORDER_RETRY, INSIDE_SHOWN, rule->name, &findings->client, false};
    int error = inspection->survey ? 0 : survey_take(inspection->instance, &inspection->survey);

    if (error)
        return error;

    AUTO_RANKING struct ranking ranking =
        ranking_of(inspection->instance, inspection->survey, &selection);

    for (size_t i = 0; i < ranking.count; i++) {
        const struct surveyed_client *inside = ranking.items[i].client;

        add_bucket(findings, survey_quota(inspection->survey, inside), &inside->view.bucket,
                   balance_of(inspection->instance, &inside->view), STATE_PARTLY_LIMITED);
    }
    findings->left_out += ranking.selected - ranking.count;
    return 0;
}

static int add_rule(struct findings *findings, u16 slot)
{
    const struct live_quota *quotas = findings->inspection->live->quotas;
    const struct rule_spec *rule = quotas[slot].rule;
    const struct prefix *client = &findings->client;
    bool is_global = rule->key.kind == KEY_GLOBAL;
    bool counts_keys = rule_takes_keys(rule) || (is_global && rule->count == COUNT_REQUESTS);
    bool is_wider = client->length < rule_client_prefix(rule, &client->address).length;

    if (address_is_digest(&client->address) && !counts_keys)
        return 0;
    if (!is_wider || quotas[findings->standing.plan_quotas[slot] ?: slot].quota.shared)
        add_own_buckets(findings, slot);
    return is_wider && !is_global ? add_buckets_inside(findings, rule) : 0;
}

json_t *inspect_report(struct inspection *inspection, const struct prefix *client)
{
    const struct instance *instance = inspection->instance;
    AUTO_JSON json_t *lists = json_array();
    AUTO_JSON json_t *buckets = json_array();
    struct findings findings = {inspection, *client, .has_agent = instance_has_agent(instance),
                                .lists = lists, .buckets = buckets};

    if (instance_look_up(instance, &client->address, &findings.standing) ||
        add_lists(&findings, LIST_FILE) || add_lists(&findings, LIST_COMMAND) ||
        instance_walk_bans(instance, add_automatic_ban, &findings))
        return NULL;
    for (size_t i = 0; i < inspection->live->ruleset->rule_count; i++)
        if (add_rule(&findings, inspection->live->rule_slots[i]))
            return NULL;
    return json_pack("{ss ss ss? so sO sO sI}", "client", format_client(client).text, "state",
                     state_names[findings.state], "rule", findings.rule, "retry-after",
                     json_seconds(findings.state >= STATE_ALLOWED ? 0 : findings.wait_seconds),
                     "lists", lists, "buckets", buckets, "left-out", (json_int_t)findings.left_out);
}

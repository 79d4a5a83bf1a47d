/* Fills in a ruleset's defaults, and checks how its sections fit together. */
#include "rules/validate.h"

#include "rules/ruleset.h"
#include "rules/values.h"

/* Keys that were not given take their defaults, and those of the reply come from `inherited`. */
static void fill_defaults(const struct section *section, struct reply_options *reply,
                          const struct reply_options *inherited)
{
    struct reply_options own = *reply;
    size_t reply_offset = (char *)reply - (char *)section->fields;

    if (inherited)
        *reply = *inherited;
    for (const struct key_definition *key = section_keys[section->kind]; key->name; key++) {
        size_t at = key->offset - reply_offset;
        bool given = section_has(section, key->name);

        if (!inherited || at >= sizeof(*reply)) {
            if (!given)
                section_clear(section, key);
        } else if (given) {
            memcpy((char *)reply + at, (char *)&own + at, key->type->size);
        }
    }
}

static int require(const struct section *section, const char *key_name, const char *example)
{
    if (section_has(section, key_name))
        return 0;
    return section_error(section, key_name, "it needs a %1$s, such as %1$s = %2$s", key_name,
                         example);
}

static bool same_endpoint(const struct endpoint *a, const struct endpoint *b)
{
    if (a->kind != b->kind || a->kind == ENDPOINT_OFF)
        return false;
    return a->path ? !strcmp(a->path, b->path)
                   : a->port == b->port && address_equal(&a->address, &b->address);
}

static int resolve_settings(struct ruleset *ruleset)
{
    static const char *const fleet_keys[] = {"fleet-user", "fleet-password-file", "fleet-ca-file",
                                             "fleet-prefix"};
    struct section section = section_of_settings(ruleset);
    struct settings *settings = &ruleset->settings;

    fill_defaults(&section, &settings->reply, NULL);
    if (same_endpoint(&settings->metrics, &settings->decisions))
        return section_error(
            &section, "decisions",
            "metrics and decisions cannot share an address: try decisions = 127.0.0.1:9430");
    /* `fleet = off` may stand above the keys that it switches off. */
    for (size_t i = 0; i < LENGTH_OF(fleet_keys) && !section_has(&section, "fleet"); i++)
        if (section_has(&section, fleet_keys[i]))
            return section_error(&section, fleet_keys[i],
                                 "%s needs a server: set fleet, as in fleet = redis://10.0.0.5",
                                 fleet_keys[i]);
    if (settings->fleet.server.url && settings->fleet.ca_file && !settings->fleet.server.tls)
        return section_error(&section, "fleet-ca-file", "fleet-ca-file needs a rediss:// URL");
    if (settings->fleet.user && !settings->fleet.password_file)
        return section_error(&section, "fleet-user", "fleet-user needs fleet-password-file");
    return 0;
}

static int infer_count(const struct section *section, struct rule_spec *rule)
{
    const struct ports *ports = &rule->ports;
    bool requests = ports->none || rule_names_protocol(rule, PROTOCOL_HTTP);
    bool connections =
        rule_names_protocol(rule, PROTOCOL_HTTPS) || rule_names_protocol(rule, PROTOCOL_TCP);
    bool packets = ports->any || ports->icmp || rule_names_protocol(rule, PROTOCOL_UDP);

    if (rule->limit.bytes)
        rule->count = COUNT_BYTES;
    else if (requests + connections + packets == 1)
        rule->count = requests ? COUNT_REQUESTS : connections ? COUNT_CONNECTIONS : COUNT_PACKETS;
    else
        return section_error(section, "port",
                             "its ports count different things by default, and a rule has one "
                             "unit: say count = %s, or split the rule",
                             packets ? "packets" : "connections");
    return 0;
}

static int resolve_rule(struct ruleset *ruleset, struct rule_spec *rule)
{
    struct section section = section_of_rule(ruleset, rule);

    fill_defaults(&section, &rule->reply, &ruleset->settings.reply);
    if (require(&section, "port", "80") || require(&section, "limit", "100/min"))
        return -EINVAL;
    if (!section_has(&section, "count") && infer_count(&section, rule))
        return -EINVAL;
    if (!section_has(&section, "burst"))
        rule->burst = rule->limit.amount;
    if (!section_has(&section, "action") && rule_counts_traffic(rule))
        rule->action = ACTION_DROP;
    if (!rule->reply.status)
        rule->reply.status =
            rule->key.kind == KEY_GLOBAL || rule->count == COUNT_OPEN_CONNECTIONS ? 503 : 429;
    return rule_validate(&section);
}

static int resolve_plan(struct ruleset *ruleset, struct plan_spec *plan)
{
    struct section section = section_of_plan(ruleset, plan);

    if (require(&section, "rule", "api") || require(&section, "limit", "1000/min"))
        return -EINVAL;

    const struct rule_spec *rule = ruleset_find_rule(ruleset, plan->rule_name);

    if (!rule)
        return section_error(&section, "rule", "there is no rule '%.80s'", plan->rule_name);
    plan->rule = rule - ruleset->rules;
    fill_defaults(&section, &plan->reply, &rule->reply);
    if (!section_has(&section, "burst"))
        plan->burst = plan->limit.amount;
    if (rule->key.kind == KEY_GLOBAL)
        return section_error(&section, "rule",
                             "rule %s has key = global, so it has no clients to give a plan",
                             rule->name);
    if (clients_have_keys(&plan->members.written) && !rule_takes_keys(rule))
        return section_error(&section, "members",
                             "a member is no address, and rule %s tells clients apart by address",
                             rule->name);
    if (!rule_can_answer(rule) &&
        (section_has(&section, "status") || section_has(&section, "message")))
        return section_error(&section, "rule",
                             "rule %s sends no HTTP reply for a status or message to shape",
                             rule->name);
    return limit_validate(&section, rule, &plan->limit, plan->burst);
}

/* A reply in the wrong protocol would be plain text on a TLS port, or the reverse. */
static int check_protocols(const struct ruleset *ruleset)
{
    struct claim {
        const struct rule_spec *rule;
        enum protocol protocol;
    };
    AUTO_FREE struct claim *claims = must(calloc(1 << 16, sizeof(*claims)));

    for (const struct rule_spec *rule = ruleset->rules; rule < ruleset->rules + ruleset->rule_count;
         rule++) {
        struct section section = section_of_rule(ruleset, rule);

        for (size_t i = 0; i < rule->ports.count; i++) {
            const struct port_range *range = &rule->ports.ranges[i];

            if (range->protocol != PROTOCOL_HTTP && range->protocol != PROTOCOL_HTTPS)
                continue;
            for (u32 port = range->first; port <= range->last; port++) {
                const struct claim *claim = &claims[port];

                if (claim->rule && claim->protocol != range->protocol)
                    return section_error(&section, "port", "port %u is %s here, and %s in rule %s",
                                         port, protocol_names[range->protocol],
                                         protocol_names[claim->protocol], claim->rule->name);
                claims[port] = (struct claim){rule, range->protocol};
            }
        }
    }
    return 0;
}

int ruleset_validate(struct ruleset *ruleset)
{
    if (resolve_settings(ruleset))
        return -EINVAL;
    for (size_t i = 0; i < ruleset->rule_count; i++)
        if (resolve_rule(ruleset, &ruleset->rules[i]))
            return -EINVAL;
    for (size_t i = 0; i < ruleset->plan_count; i++)
        if (resolve_plan(ruleset, &ruleset->plans[i]))
            return -EINVAL;
    return check_protocols(ruleset);
}

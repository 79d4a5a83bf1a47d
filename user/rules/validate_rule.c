/* The combinations of a rule's keys that cannot work. */
#include "rules/validate.h"

#include "rules/rate.h"
#include "rules/ruleset.h"
#include "rules/values.h"

/* Refuses the first of `keys` that was given, with "KEY " before `reason`. */
#define FORBID(section, reason, ...) \
    forbid(section, reason, (const char *const[]){__VA_ARGS__, NULL})

static int forbid(const struct section *section, const char *reason, const char *const *keys)
{
    for (; *keys; keys++)
        if (section_has(section, *keys))
            return section_error(section, *keys, "%s %s", *keys, reason);
    return 0;
}

static int check_pair(const struct section *section, const char *one, const char *other)
{
    if (section_has(section, one) == section_has(section, other))
        return 0;
    return section_error(section, section_has(section, one) ? one : other,
                         "%s and %s go together: give both", one, other);
}

static int check_ports(const struct section *section, const struct rule_spec *rule)
{
    const struct ports *ports = &rule->ports;
    bool has_endpoint = section->ruleset->settings.decisions.kind != ENDPOINT_OFF;
    bool has_datagrams = ports->icmp || rule_names_protocol(rule, PROTOCOL_UDP);
    bool requests = rule->count == COUNT_REQUESTS;

    if (ports->none && !requests)
        return section_error(section, "count",
                             "with port = none only requests can be counted, not %s",
                             count_names[rule->count]);
    if (has_datagrams && !rule_counts_traffic(rule))
        return section_error(section, "count", "UDP and ICMP have no %s: count packets or bytes",
                             count_names[rule->count]);
    if (requests && (ports->any || rule_names_protocol(rule, PROTOCOL_TCP)))
        return section_error(
            section, "count",
            "requests are counted only on ports named as http or https, as in 9000/http");
    if (ports->none && !has_endpoint)
        return section_error(section, "port",
                             "with port = none it is only ever asked about: set decisions under "
                             "[global], as in decisions = 127.0.0.1:9430");
    if (requests && rule_names_protocol(rule, PROTOCOL_HTTPS) && !has_endpoint)
        return section_error(section, "count",
                             "the kernel cannot see requests inside TLS: set decisions under "
                             "[global] and have the proxy ask it, or count connections");
    if (ports->none)
        return FORBID(section, "has nothing to apply to with port = none", "address", "method",
                      "host", "path", "ban-after");
    return 0;
}

static int check_subject(const struct section *section, const struct rule_spec *rule)
{
    if (rule->count != COUNT_REQUESTS) {
        if (rule->key.name)
            return section_error(section, "key",
                                 "a %s is only seen in requests: it needs count = requests",
                                 key_kind_names[rule->key.kind]);
        if (FORBID(section, "is only seen in requests: it needs count = requests", "method", "host",
                   "path"))
            return -EINVAL;
    }
    if (rule->key.kind == KEY_GLOBAL)
        return FORBID(section, "needs clients to be told apart, which key = global does not do",
                      "ipv4-prefix", "ipv6-prefix", "ban-after");
    return 0;
}

static int check_algorithm(const struct section *section, const struct rule_spec *rule)
{
    if (rule->count == COUNT_OPEN_CONNECTIONS)
        return FORBID(section, "has no meaning for a cap on open connections", "algorithm");
    if (rule->algorithm == ALGORITHM_LEAKY_BUCKET && rule_counts_traffic(rule))
        return section_error(
            section, "algorithm",
            "leaky-bucket queues requests and connections, not %s: use token-bucket",
            count_names[rule->count]);
    return 0;
}

static int check_answer(const struct section *section, const struct rule_spec *rule)
{
    bool judges_connections =
        rule->count == COUNT_CONNECTIONS || rule->count == COUNT_OPEN_CONNECTIONS;

    if (rule_counts_traffic(rule) && rule->action == ACTION_REJECT)
        return section_error(section, "action", "%s cannot be answered: the action is drop or log",
                             count_names[rule->count]);
    if (check_pair(section, "tls-cert", "tls-key"))
        return -EINVAL;
    if (rule->tls_certs.count != rule->tls_keys.count)
        return section_error(section, "tls-key",
                             "there are %zu of tls-cert and %zu of tls-key: give one key for each "
                             "certificate, in order",
                             rule->tls_certs.count, rule->tls_keys.count);
    if (!(judges_connections && rule_names_protocol(rule, PROTOCOL_HTTPS)) &&
        FORBID(section, "serves only a rule that counts connections on an https port", "tls-cert"))
        return -EINVAL;
    if (rule_can_answer(rule))
        return 0;
    return FORBID(section,
                  "shapes an HTTP reply, which this rule never sends: that takes requests or "
                  "connections on an http port, or https with tls-cert",
                  "status", "message", "header", "retry-after", "retry-jitter", "quota-headers",
                  "cors-origins");
}

static int check_bans(const struct section *section, const struct rule_spec *rule)
{
    const struct limit *after = &rule->ban_after;
    bool proves_address =
        rule->count == COUNT_REQUESTS || (rule_can_answer(rule) && rule->action != ACTION_DROP);

    if (check_pair(section, "ban-after", "ban-for"))
        return -EINVAL;
    if (!rule->ban_seconds)
        return 0;
    if (!after->window_ns || !after->amount || after->bytes)
        return section_error(
            section, "ban-after",
            "ban-after '%s' is not a number of refusals in a time, such as 100/min",
            format_limit(after).text);
    if (!proves_address)
        return section_error(section, "ban-after",
                             "ban-after would let forged packets get anyone banned, since this "
                             "rule refuses before a handshake proves the address: it needs "
                             "requests, or connections that are rejected on http or with tls-cert");
    return 0;
}

static int check_scope(const struct section *section, const struct rule_spec *rule)
{
    if (rule->scope == SCOPE_HOST)
        return 0;
    if (section->ruleset->settings.fleet.server.kind == ENDPOINT_OFF)
        return section_error(section, "scope",
                             "scope = fleet needs a server: set fleet under [global], as in fleet "
                             "= redis://10.0.0.5");
    if (rule->count == COUNT_OPEN_CONNECTIONS)
        return section_error(section, "scope",
                             "open-connections cannot be shared by a fleet: give each host its "
                             "part, with scope = host");
    if (rule->algorithm == ALGORITHM_SLIDING_LOG || rule->algorithm == ALGORITHM_LEAKY_BUCKET)
        return section_error(
            section, "scope",
            "%s cannot be shared by a fleet: use token-bucket, fixed-window or sliding-window",
            algorithm_names[rule->algorithm]);
    return 0;
}

static int check_limit_form(const struct section *section, const struct rule_spec *rule,
                            const struct limit *limit, u64 burst)
{
    const char *counted = count_names[rule->count];
    const char *named = limit->bytes ? count_names[COUNT_BYTES] : limit->noun;
    struct short_text written = format_limit(limit);
    bool open = rule->count == COUNT_OPEN_CONNECTIONS;

    if (named && named != count_names[open ? COUNT_CONNECTIONS : rule->count])
        return section_error(
            section, "limit",
            "the limit is in %s, but the rule counts %s: set count, or change the limit", named,
            counted);
    if (open && limit->window_ns)
        return section_error(
            section, "limit",
            "open connections are capped by a plain number, such as 100, not by '%s'",
            written.text);
    if (open)
        return FORBID(section, "has no meaning for a cap on open connections", "burst");
    if (!limit->window_ns)
        return section_error(section, "limit",
                             "limit '%1$s' needs a time, as in %1$s/s or %1$s/min; a plain number "
                             "is for count = open-connections",
                             written.text);
    if (rule->algorithm != ALGORITHM_TOKEN_BUCKET && rule->algorithm != ALGORITHM_LEAKY_BUCKET)
        return FORBID(
            section,
            "is only for token-bucket and leaky-bucket: a window admits its whole limit at once",
            "burst");
    if (!limit->amount && burst)
        return section_error(section, "burst", "a limit of 0 refuses all, so it has no burst");
    if (limit->amount && !burst)
        return section_error(section, "burst",
                             "a burst of 0 would admit nothing: the least is 1, for no burst");
    return 0;
}

int limit_validate(const struct section *section, const struct rule_spec *rule,
                   const struct limit *limit, u64 burst)
{
    REPORT_AT(section->ruleset->source, section_line(section, "limit"));
    struct rate rate;
    int error = check_limit_form(section, rule, limit, burst);

    if (error || rule->count == COUNT_OPEN_CONNECTIONS)
        return error;
    return rate_compile(&rate, rule->algorithm, limit->amount, limit->window_ns, burst);
}

int rule_validate(const struct section *section)
{
    const struct rule_spec *rule = section->fields;

    if (check_ports(section, rule) || check_subject(section, rule) ||
        check_algorithm(section, rule) ||
        limit_validate(section, rule, &rule->limit, rule->burst) || check_answer(section, rule) ||
        check_bans(section, rule) || check_scope(section, rule))
        return -EINVAL;
    return 0;
}

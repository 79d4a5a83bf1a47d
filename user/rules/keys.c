#include "rules/keys.h"

#include <ctype.h>

#include "rules/value_types.h"
#include "rules/values.h"

#define GLOBAL(member) offsetof(struct settings, member)
#define RULE(member) offsetof(struct rule_spec, member)
#define PLAN(member) offsetof(struct plan_spec, member)

/* clang-format off */
#define WORDING_KEYS(AT) \
    {"status", "CODE", &status_type, AT(reply.status), \
     .help = "of a refusal: 429, 503 or 402 (default: 429, or 503 when the server is full)"}, \
    {"message", "TEXT", &message_type, AT(reply.message), \
     .help = "your own words in a refusal"}

#define REPLY_KEYS(AT) \
    WORDING_KEYS(AT), \
    {"header", "'NAME: VALUE'", &headers_type, AT(reply.headers), \
     .help = "an extra header in a refusal; give it once for each"}, \
    {"retry-after", "FORM", &keyword_type, AT(reply.retry_after), \
     .help = "how Retry-After is written", .fallback = "seconds", .words = retry_after_names}, \
    {"retry-jitter", "TIME", &seconds_type, AT(reply.retry_jitter_seconds), \
     .help = "add up to this much to Retry-After, at random", .fallback = "0s", .most = 3600}, \
    {"quota-headers", "STYLE", &keyword_type, AT(reply.quota_headers), \
     .help = "the headers that tell the quota", .fallback = "ratelimit", \
     .words = quota_headers_names}, \
    {"cors-origins", "ORIGINS", &origins_type, AT(reply.cors_origins), \
     .help = "sites whose scripts may read a refusal, or *"}

static const struct key_definition global_keys[] = {
    {"interfaces", "NAMES", &interfaces_type, GLOBAL(interfaces),
     .help = "the network interfaces to guard"},
    {"mode", "MODE", &keyword_type, GLOBAL(mode),
     .help = "where packets are dropped", .fallback = "auto", .words = mode_names},
    {"metrics", "ADDRESS:PORT", &endpoint_type, GLOBAL(metrics),
     .help = "where the agent serves /metrics, or off", .fallback = "127.0.0.1:9429"},
    {"decisions", "ADDRESS:PORT", &endpoint_type, GLOBAL(decisions),
     .help = "where proxies ask about requests; also a socket's path", .fallback = "off"},
    {"allow", "CLIENTS", &clients_type, GLOBAL(allow.written.prefixes),
     .help = "addresses and prefixes that are never limited"},
    {"allow-file", "FILES", &files_type, GLOBAL(allow.files),
     .help = "the same, one to a line"},
    {"deny", "CLIENTS", &clients_type, GLOBAL(deny.written.prefixes),
     .help = "addresses and prefixes that are always dropped"},
    {"deny-file", "FILES", &files_type, GLOBAL(deny.files),
     .help = "the same, one to a line"},
    {"trusted-proxies", "PREFIXES", &prefixes_type, GLOBAL(trusted_proxies.written.prefixes),
     .help = "proxies whose word on the client's address is believed"},
    {"trusted-proxies-file", "FILES", &files_type, GLOBAL(trusted_proxies.files),
     .help = "the same, one to a line"},
    {"client-header", "NAME", &header_name_type, GLOBAL(client_header),
     .help = "the header in which they name the client", .fallback = "X-Forwarded-For"},
    {"ssh-ports", "PORTS", &ssh_ports_type, GLOBAL(ssh_ports),
     .help = "TCP ports that 'port = any' leaves alone, or none", .fallback = "22"},
    {"max-clients", "N", &number_type, GLOBAL(max_clients),
     .help = "buckets in each table", .fallback = "131072", .least = 1024, .most = 1 << 24},
    {"max-connections", "N", &number_type, GLOBAL(max_connections),
     .help = "connections followed at once", .fallback = "262144", .least = 16, .most = 1 << 24},
    {"log-format", "FORMAT", &keyword_type, GLOBAL(log_format),
     .help = "of the agent's log", .fallback = "text", .words = log_format_names},
    {"user", "NAME", &word_type, GLOBAL(user),
     .help = "the user that the agent runs as"},
    {"fleet", "URL", &fleet_server_type, GLOBAL(fleet.server),
     .help = "the Redis or Valkey server that hosts share limits through", .fallback = "off"},
    {"fleet-user", "NAME", &word_type, GLOBAL(fleet.user),
     .help = "the ACL user on that server"},
    {"fleet-password-file", "FILE", &file_type, GLOBAL(fleet.password_file),
     .help = "a file that holds the password"},
    {"fleet-ca-file", "FILE", &file_type, GLOBAL(fleet.ca_file),
     .help = "the authority that signed a rediss:// server's certificate"},
    {"fleet-prefix", "WORD", &word_type, GLOBAL(fleet.prefix),
     .help = "what the fleet's keys begin with", .fallback = "xdp429"},
    REPLY_KEYS(GLOBAL),
    {0},
};

static const struct key_definition rule_keys[] = {
    {"port", "PORTS", &ports_type, RULE(ports),
     .help = "N or N-M with /http, /https, /tcp or /udp; icmp; any; none (required)"},
    {"address", "PREFIXES", &prefixes_type, RULE(addresses),
     .help = "only traffic to these addresses"},
    {"count", "UNIT", &keyword_type, RULE(count),
     .help = "what is counted, if not what suits the port", .words = count_names},
    {"method", "METHODS", &methods_type, RULE(methods),
     .help = "only requests with these methods"},
    {"host", "HOSTS", &hosts_type, RULE(hosts),
     .help = "only requests for these hosts"},
    {"path", "PATHS", &paths_type, RULE(paths),
     .help = "only requests for these paths and what lies below them"},
    {"key", "KEY", &key_spec_type, RULE(key),
     .help = "who has a bucket: ip, global, header:NAME, cookie:NAME or query:NAME",
     .fallback = "ip"},
    {"ipv4-prefix", "BITS", &prefix_length_type, RULE(ipv4_prefix),
     .help = "how much of an IPv4 address is one client", .fallback = "32", .most = 32},
    {"ipv6-prefix", "BITS", &prefix_length_type, RULE(ipv6_prefix),
     .help = "how much of an IPv6 address is one client", .fallback = "64", .most = 128},
    {"limit", "RATE", &limit_type, RULE(limit),
     .help = "such as 100/min, 20/10s or 10MB/s; a number for open connections (required)"},
    {"burst", "N", &burst_type, RULE(burst),
     .help = "how much an idle client gets at once (default: the limit's number)"},
    {"algorithm", "NAME", &keyword_type, RULE(algorithm),
     .help = "what the limit means", .fallback = "token-bucket", .words = algorithm_names},
    {"action", "ACTION", &keyword_type, RULE(action),
     .help = "on the excess; log is a dry run", .fallback = "reject", .words = action_names},
    {"tls-cert", "FILES", &files_type, RULE(tls_certs),
     .help = "PEM certificate chains, so that a refusal on https is a 429"},
    {"tls-key", "FILES", &files_type, RULE(tls_keys),
     .help = "their keys, in the same order"},
    {"ban-after", "RATE", &limit_type, RULE(ban_after),
     .help = "refusals that earn a ban, such as 100/min"},
    {"ban-for", "TIME", &seconds_type, RULE(ban_seconds),
     .help = "how long that ban lasts", .least = 1, .most = 365 * 86400},
    {"scope", "SCOPE", &keyword_type, RULE(scope),
     .help = "who shares the limit", .fallback = "host", .words = scope_names},
    REPLY_KEYS(RULE),
    {0},
};

static const struct key_definition plan_keys[] = {
    {"rule", "RULE", &word_type, PLAN(rule_name),
     .help = "the rule whose limit the plan replaces (required)"},
    {"members", "CLIENTS", &members_type, PLAN(members.written),
     .help = "addresses, prefixes or keys"},
    {"members-file", "FILES", &files_type, PLAN(members.files),
     .help = "the same, one to a line"},
    {"shared", "yes|no", &switch_type, PLAN(shared),
     .help = "whether the members spend from one bucket", .fallback = "no"},
    {"limit", "RATE", &limit_type, PLAN(limit),
     .help = "the members' limit (required)"},
    {"burst", "N", &burst_type, PLAN(burst),
     .help = "how much an idle member gets at once (default: the limit's number)"},
    WORDING_KEYS(PLAN),
    {0},
};
/* clang-format on */

_Static_assert(LENGTH_OF(global_keys) <= MAX_SECTION_KEYS, "struct origin holds every key");
_Static_assert(LENGTH_OF(rule_keys) <= MAX_SECTION_KEYS, "struct origin holds every key");

const struct key_definition *const section_keys[SECTION_KINDS] = {global_keys, rule_keys,
                                                                  plan_keys};
const char *const section_names[] = {"global", "rule", "plan", NULL};

const struct key_definition *key_find(enum section_kind kind, const char *name)
{
    for (const struct key_definition *key = section_keys[kind]; key->name; key++)
        if (same_keyword(name, key->name))
            return key;
    return NULL;
}

/* Whether at most `slips` letters, missing, added or wrong, keep `typed` from being `name`. */
static bool is_near(const char *typed, const char *name, unsigned slips)
{
    while (*name && tolower((unsigned char)*typed) == *name) {
        typed++;
        name++;
    }
    if (!*typed || !*name)
        return strlen(typed) + strlen(name) <= slips;
    return slips && (is_near(typed + 1, name, slips - 1) || is_near(typed, name + 1, slips - 1) ||
                     is_near(typed + 1, name + 1, slips - 1));
}

const struct key_definition *key_nearest(enum section_kind kind, const char *name)
{
    for (unsigned slips = 1; slips <= 2; slips++)
        for (const struct key_definition *key = section_keys[kind]; key->name; key++)
            if (is_near(name, key->name, slips))
                return key;
    return NULL;
}

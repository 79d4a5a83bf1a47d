/*
 * Reading and printing a ruleset. Whatever fails here has been reported, with file and line, and
 * returns -EINVAL.
 */
#pragma once

#include "rules/model.h"
#include "rules/report.h"

#define DEFAULT_RULES_FILE "/etc/xdp429/xdp429.conf"

#define AUTO_RULESET CLEANUP(ruleset_free)

/* No rules, and the default settings. */
struct ruleset *ruleset_new(void);
void ruleset_free(struct ruleset **ruleset);

/* Parses and validates a file, and reads the lists that it names. */
int ruleset_load(const char *path, struct ruleset **result);

/* Only parses it, for a caller that has changes to make first: see rules/section.h. */
int ruleset_read(const char *path, struct ruleset **result);

/* Fills in the defaults, and refuses what cannot work. It opens no file. */
int ruleset_validate(struct ruleset *ruleset);

/* Parses and validates text, such as ruleset_print made. It opens no file. */
int ruleset_parse(const char *bytes, size_t size, struct ruleset **result);

/* Fills `read` in each client_list from its `files`. */
int ruleset_read_lists(struct ruleset *ruleset);

/* Key values, or their digests. */
bool clients_have_keys(const struct clients *clients);

typedef u64 (*key_digester)(const void *context, const char *value, size_t size);

/* Replaces every member that is a key value by its digest, and wipes the value. */
void ruleset_digest_keys(struct ruleset *ruleset, key_digester digest, const void *context);
void clients_digest_keys(struct pool *pool, struct clients *clients, key_digester digest,
                         const void *context);

/*
 * Text that loads back to the same ruleset from any directory; the caller frees it. Equal rulesets
 * print alike. Key values are left out, so digest them first.
 */
char *ruleset_print(const struct ruleset *ruleset);

/* NULL if there is none. Letter case is ignored. */
struct rule_spec *ruleset_find_rule(const struct ruleset *ruleset, const char *name);
struct plan_spec *ruleset_find_plan(const struct ruleset *ruleset, const char *name);

/* Whether `rule` names this port; `udp` is false for TCP. */
bool rule_names_port(const struct ruleset *ruleset, const struct rule_spec *rule, u16 port,
                     bool udp);

/* All that `rule` takes for one client with this address or digest. */
struct prefix rule_client_prefix(const struct rule_spec *rule, const struct address *client);

/* Whether one of its ranges is written with this protocol. */
bool rule_names_protocol(const struct rule_spec *rule, enum protocol protocol);

/* Whether it has a port on which `action = reject` is an HTTP reply. */
bool rule_can_answer(const struct rule_spec *rule);

/* Packets and bytes, as against requests and connections. */
static inline bool rule_counts_traffic(const struct rule_spec *rule)
{
    return rule->count == COUNT_PACKETS || rule->count == COUNT_BYTES;
}

/* Whether its clients can be key values: from requests, or named by an application that asks. */
static inline bool rule_takes_keys(const struct rule_spec *rule)
{
    return rule->key.name || rule->ports.none;
}

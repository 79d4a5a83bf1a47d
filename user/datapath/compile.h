/* Turns a ruleset into the config that the datapath reads. It touches no kernel. */
#pragma once

#include "config.h"
#include "rules/model.h"

/* Where each rule and plan is in the config. One that keeps its name keeps its place. */
struct placement {
    u16 rule_slots[MAX_RULES];
    u16 plan_quotas[MAX_PLANS];
    u64 tenants[MAX_QUOTAS]; /* a hash of the name that has each quota; 0 for none */
};

/* `previous` is all zeros the first time. */
void placement_choose(const struct ruleset *ruleset, const struct placement *previous,
                      struct placement *placement);

/*
 * Fills a zeroed config, but for its lists, members, documents and ephemeral ports. A failure is a
 * fault of the rules, and returns -EINVAL.
 */
int config_compile(const struct ruleset *ruleset, const struct placement *placement,
                   const struct http_digest_key *secret, struct config *config);

/* Whether the datapath has room for all that `ruleset` says. It needs no privilege. */
int config_check(const struct ruleset *ruleset);

/* A key_digester whose context is a struct http_digest_key. */
u64 digest_with_secret(const void *secret, const char *value, size_t size);

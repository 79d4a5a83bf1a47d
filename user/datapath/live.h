/* A consistent copy of the rules in force. */
#pragma once

#include "datapath/instance.h"
#include "rules/model.h"

struct live_rules {
    struct ruleset *ruleset; /* its lists' files are not read, and its keys are digests */
    char *text;              /* ruleset_print of it */
    char *path;              /* of the file last loaded; NULL if none ever was */
    bool tuned;              /* changed by instance_tune since it was loaded */
    u64 revision;            /* differs after every attach, reload and tune */

    /* Where ruleset->rules[i] and ruleset->plans[i] are in the datapath's arrays. */
    u16 rule_slots[MAX_RULES];
    u16 plan_quotas[MAX_PLANS];

    /* The way back. A rule's slot is also the index of its own quota. */
    struct live_quota {
        const struct rule_spec *rule; /* NULL when the quota is unused */
        const struct plan_spec *plan; /* NULL for a rule's own */
        struct quota quota;
    } quotas[MAX_QUOTAS];

    u32 generation; /* of the instance when this was last found current */
};

#define AUTO_LIVE_RULES CLEANUP(live_rules_free)

int live_rules_read(const struct instance *instance, struct live_rules **live);
void live_rules_free(struct live_rules **handle);

/*
 * Replaces `*live`, which may be NULL, if the rules have changed, and then returns 1. While nothing
 * changes it costs one load from memory.
 */
int live_rules_refresh(const struct instance *instance, struct live_rules **live);

/* What stands for a key value in maps, lists and output: see address_from_digest. */
u64 instance_digest_key(const struct instance *instance, const char *value, size_t size);

/* So that `ruleset` prints as it would if it were live. */
void instance_digest_ruleset(const struct instance *instance, struct ruleset *ruleset);

#include "datapath/live.h"

#include "datapath/blobs.h"
#include "datapath/rules_document.h"
#include "rules/ruleset.h"

static void index_quotas(struct live_rules *live, const struct quota *quotas)
{
    const struct ruleset *ruleset = live->ruleset;

    for (size_t i = 0; i < ruleset->rule_count; i++) {
        u16 slot = live->rule_slots[i];

        live->quotas[slot] = (struct live_quota){&ruleset->rules[i], NULL, quotas[slot]};
    }
    for (size_t i = 0; i < ruleset->plan_count; i++) {
        const struct plan_spec *plan = &ruleset->plans[i];
        u16 index = live->plan_quotas[i];

        live->quotas[index] = (struct live_quota){&ruleset->rules[plan->rule], plan, quotas[index]};
    }
}

static int read_snapshot(const struct snapshot *snapshot, struct live_rules **result)
{
    const struct rules_document *document = (const void *)snapshot->blobs[DOCUMENT_RULES].cells;
    AUTO_LIVE_RULES struct live_rules *live = must(calloc(1, sizeof(*live)));
    int error = ruleset_parse(document->text, strlen(document->text), &live->ruleset);

    if (error)
        return report_error(error,
                            "this version of xdp429 cannot read the live rules; attach again");
    live->text = must(strdup(document->text));
    live->path = document->path[0] ? must(strdup(document->path)) : NULL;
    live->tuned = document->tuned;
    live->revision = document->revision;
    live->generation = snapshot->generation;
    memcpy(live->rule_slots, document->placement.rule_slots, sizeof(live->rule_slots));
    memcpy(live->plan_quotas, document->placement.plan_quotas, sizeof(live->plan_quotas));
    index_quotas(live, snapshot->quotas);
    live_rules_free(result);
    *result = TAKE(live);
    return 0;
}

int live_rules_refresh(const struct instance *instance, struct live_rules **live)
{
    if (*live && (*live)->generation == LOAD_ONCE(instance->control->generation))
        return 0;

    AUTO_SNAPSHOT struct snapshot snapshot = {0};
    int error = snapshot_take(instance, 1U << DOCUMENT_RULES, &snapshot);
    const struct rules_document *document = (const void *)snapshot.blobs[DOCUMENT_RULES].cells;

    if (error)
        return error;
    if (*live && (*live)->revision == document->revision) {
        (*live)->generation = snapshot.generation;
        return 0;
    }
    error = read_snapshot(&snapshot, live);
    return error ? error : 1;
}

int live_rules_read(const struct instance *instance, struct live_rules **live)
{
    *live = NULL;

    int result = live_rules_refresh(instance, live);

    return result < 0 ? result : 0;
}

void live_rules_free(struct live_rules **handle)
{
    struct live_rules *live = TAKE(*handle);

    if (!live)
        return;
    ruleset_free(&live->ruleset);
    free(live->text);
    free(live->path);
    free(live);
}

u64 instance_digest_key(const struct instance *instance, const char *value, size_t size)
{
    return digest_with_secret(&instance_config(instance)->interest.digest_key, value, size);
}

void instance_digest_ruleset(const struct instance *instance, struct ruleset *ruleset)
{
    ruleset_digest_keys(ruleset, digest_with_secret,
                        &instance_config(instance)->interest.digest_key);
}

/* Finds the rules that apply to a question, and stakes a claim for each. */
#pragma once

#include "visits.h"

/* Adds the claim of the rule in `slot`, if it applies. */
INLINE void add_claim(struct workspace *work, const struct config *config, u32 slot)
{
    const struct control *control = the_control();
    const struct rule *rule = rule_at(config, slot);
    struct ruling *ruling = &work->ruling;

    if (!control || !rule_applies(work, rule))
        return;
    struct claim *claim = &work->claims[within(ruling->claims++, MAX_RULES)];

    stake_claim(work, control, config, slot, claim);
    const struct quota *quota = quota_at(config, claim->quota);

    ruling->coarse_claims += quota->coarse;
    ruling->is_unusual |= rule->action == ACTION_LOG || !quota->rate.capacity ||
                          quota->rate.algorithm != ALGORITHM_TOKEN_BUCKET;
}

#define RULES_SKIPPED_AT_ONCE 32

/* Skips the rules that are for another path, and adds the claim of the one after them. */
static long gather_next(u32 turn, struct walk *walk)
{
    struct workspace *work = walk->work;
    const struct config *config = walk->config;
    const struct service *service = service_at(config, work->question.service);
    u64 end = service->stage_start[within(work->question.stage, STAGES) + 1];
    u64 at = work->next_rule;

    (void)turn;
    if (work->question.has_request) {
#pragma nounroll
        for (int i = 0;
             i < RULES_SKIPPED_AT_ONCE && at < end &&
             misses_only_path(&work->request, config, service->rules[within(at, MAX_RULES)]);
             i++)
            at = opaque(at + 1);
    }
    work->next_rule = at + 1;
    if (at < end)
        add_claim(work, config, service->rules[within(at, MAX_RULES)]);
    return work->next_rule >= end;
}

INLINE void gather_claims(struct workspace *work, const struct config *config)
{
    const struct service *service = service_at(config, work->question.service);
    struct walk walk = {work, config};

    clear_ruling(work);
    work->next_rule = service->stage_start[within(work->question.stage, STAGES)];
    bpf_loop(MAX_RULES, gather_next, &walk, 0);
}

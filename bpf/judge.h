/*
 * Puts a question to the rules of one stage. Every rule must admit, and what one refuses is
 * charged to none: all are checked, then all are charged, and a lost race is refunded.
 */
#pragma once

#include "gather.h"

#define FEW_CLAIMS 3

INLINE bool is_ready(const struct workspace *work, const struct account *account,
                     const struct rate *rate)
{
    const struct bucket *bucket = account->bucket;

    return bucket ? meter_has_tokens(&bucket->meter, LOAD_ONCE(bucket->meter.state), rate,
                                     work->question.cost, work->now.now_ns)
                  : account->first_sighting != NULL;
}

/*
 * Checks and charges in one call, for the usual case of a few token buckets that have room.
 * Returns an enum attempt. Its refusal decides nothing, and a lost race leaves claims to refund.
 */
STAGE int charge_few(struct workspace *work)
{
    struct walk walk = {work, work ? config_of(work) : NULL};
    struct cpu *cpu = work ? cpu_of(work) : NULL;
    struct account accounts[FEW_CLAIMS] = {0};

    if (!walk.config || !cpu)
        return ATTEMPT_REFUSED;
#pragma unroll
    for (u32 i = 0; i < FEW_CLAIMS; i++) {
        if (i >= work->ruling.claims)
            break;
        struct visit visit = visit_claim(&walk, i);

        accounts[i] = ready_account(work->now.now_ns, cpu, visit.quota, visit.claim);
        if (!is_ready(work, &accounts[i], &visit.quota->rate))
            return ATTEMPT_REFUSED;
    }
#pragma unroll
    for (u32 i = 0; i < FEW_CLAIMS; i++) {
        if (accounts[i].first_sighting)
            defer_bucket(work->now.now_ns, cpu, accounts[i].first_sighting, &work->claims[i]);
        if (!accounts[i].bucket)
            continue;
        struct visit visit = visit_claim(&walk, i);

        if (!meter_take_tokens(&accounts[i].bucket->meter, &visit.quota->rate, work->question.cost,
                               work->now.now_ns))
            return ATTEMPT_LOST;
        note_taken(work, visit.rule, visit.claim, accounts[i].bucket);
    }
    return ATTEMPT_ADMITTED;
}

INLINE bool charge_all(struct workspace *work, const struct config *config)
{
    const struct ruling *ruling = &work->ruling;

    if (LIKELY(ruling->claims <= FEW_CLAIMS && !ruling->is_unusual)) {
        enum attempt attempt = charge_few(work);

        if (LIKELY(attempt == ATTEMPT_ADMITTED))
            return true;
        if (attempt == ATTEMPT_LOST)
            visit_claims(work, config, refund_each);
    }
    if (ruling->claims > 1)
        visit_claims(work, config, check_each);
    if (ruling->refused)
        return false;
    visit_claims(work, config, charge_each);
    if (ruling->refused)
        visit_claims(work, config, refund_each);
    return !ruling->refused;
}

INLINE bool settle_claims(struct workspace *work, const struct config *config)
{
    if (work->question.only_looks) {
        visit_claims(work, config, check_each);
        return !work->ruling.refused;
    }
    if (!work->ruling.claims)
        return true;
    if (!charge_all(work, config))
        return false;
    visit_claims(work, config, admit_each);
    return true;
}

/*
 * Returns whether the workspace's question is admitted, and then has charged and counted it. A
 * refusal is counted by count_refusal(), once the caller knows what becomes of it.
 */
STAGE int judge_by_all(struct workspace *work)
{
    struct scene scene;

    if (!work || !find_scene(work, &scene))
        return true;
    gather_claims(work, scene.config);
    set_clock(work, &scene,
              work->ruling.claims && work->ruling.coarse_claims == work->ruling.claims);
    return settle_claims(work, scene.config);
}

/* The same steps as judge_by_all(), with no loops, for the usual case of one rule. */
STAGE int judge_by_one(struct workspace *work, u32 slot)
{
    struct scene scene;

    if (!work || !find_scene(work, &scene))
        return true;
    struct claim *claim = &work->claims[0];
    const struct rule *rule = rule_at(scene.config, slot);

    clear_ruling(work);
    if (!rule_applies(work, rule))
        return true;
    work->ruling.claims = 1;
    stake_claim(work, scene.control, scene.config, slot, claim);
    price_claim(work, rule);
    const struct quota *quota = quota_at(scene.config, claim->quota);

    set_clock(work, &scene, quota->coarse);
    if (!is_in_churn(work->now.now_ns, scene.cpu, claim) || !passes_as_stranger(work, quota, claim))
        charge_claim(work, rule, &quota->rate, claim);
    if (work->ruling.refused)
        return false;
    if (UNLIKELY(claim->as_known_client) && !claim->refused)
        charge_other_bucket(work, claim, &quota->rate);
    count_admitted(work, scene.cpu, claim, slot);
    return true;
}

INLINE bool has_one_rule(const struct service *service, enum stage stage)
{
    return service->stage_start[stage + 1] == service->stage_start[stage] + 1;
}

INLINE u32 first_rule(const struct service *service, enum stage stage)
{
    return service->rules[within(service->stage_start[stage], MAX_RULES)];
}

INLINE bool judge(struct workspace *work, const struct service *service, enum stage stage)
{
    if (has_one_rule(service, stage) && !work->question.only_looks)
        return judge_by_one(work, first_rule(service, stage));
    return judge_by_all(work);
}

INLINE void count_refusal_in(struct workspace *work, const struct config *config, u32 verdict)
{
    work->ruling.verdict = verdict;
    if (LIKELY(work->ruling.claims == 1))
        count_each_refusal(0, &(struct walk){work, config});
    else
        visit_claims(work, config, count_each_refusal);
}

STAGE int count_refusal(struct workspace *work, u32 verdict)
{
    const struct config *config = work ? config_of(work) : NULL;

    if (config)
        count_refusal_in(work, config, verdict);
    return 0;
}

/* For a client whose address is proven, so that the refusal counts toward a ban. */
INLINE void count_proven_refusal(struct workspace *work, u32 verdict)
{
    const struct config *config = config_of(work);

    if (!config)
        return;
    count_refusal_in(work, config, verdict);
    if (!work->question.service || service_at(config, work->question.service)->flags & SERVICE_BANS)
        visit_claims(work, config, strike_each);
}

/* The packet's sender has completed a handshake. */
STAGE int recognise_client(struct workspace *work, bool was_newcomer)
{
    struct scene scene;

    if (!work || !find_scene(work, &scene))
        return 0;
    read_clock(work, scene.control);
    remember_client(work);
    if (!was_newcomer)
        return 0;
    /* Its SYN has turned out to be real traffic. */
    ask_about_packet(work, STAGE_CONNECTION);
    gather_claims(work, scene.config);
    visit_claims(work, scene.config, recognise_each);
    return 0;
}

/* The steps that are taken for each of a question's claims in turn. */
#pragma once

#include "bans.h"
#include "charge.h"
#include "claims.h"
#include "question.h"

INLINE void count_verdict(struct cpu *cpu, u32 slot, u32 verdict, u32 decisions, u32 bytes)
{
    struct rule_counters *counters = TESTED(&cpu->rules[within(slot, MAX_RULES)]);
    u64 index = __builtin_constant_p(verdict) ? verdict : opaque(verdict);

    if (index < VERDICTS) {
        counters->decisions[index] += decisions;
        counters->bytes[index] += bytes;
    }
}

INLINE void count_admitted(struct workspace *work, struct cpu *cpu, const struct claim *claim,
                           u32 slot)
{
    u32 admitted = work->ruling.delay_ns ? VERDICT_DELAY : VERDICT_PASS;

    count_verdict(cpu, slot, claim->refused ? VERDICT_WOULD_LIMIT : admitted,
                  work->question.decisions, work->question.bytes);
}

/* Keeps in the ruling the quota that has least left, or what the one that refused has left. */
STAGE int report_claim(struct workspace *work, struct claim *claim, const struct rate *rate)
{
    if (!work || !claim || !rate)
        return 0;
    struct ruling *ruling = &work->ruling;

    if (ruling->refused && claim->quota != ruling->quota)
        return 0;
    read_meter(work, &bucket_of(work, claim, false)->meter, log_of(work, claim, rate, false), rate);
    if (ruling->refused) {
        ruling->reading.remaining = work->reading.remaining;
    } else if (ruling->quota == NO_QUOTA || work->reading.remaining < ruling->reading.remaining) {
        ruling->reading = work->reading;
        ruling->quota = claim->quota;
    }
    return 0;
}

struct walk {
    struct workspace *work;
    const struct config *config;
};

/* One claim in a walk over them all, with its price in the question. */
struct visit {
    struct claim *claim;
    const struct quota *quota;
    const struct rule *rule;
    bool dry_run;
};

INLINE struct visit visit_claim(const struct walk *walk, u32 i)
{
    struct claim *claim = &walk->work->claims[within(i, MAX_RULES)];
    const struct quota *quota = quota_at(walk->config, claim->quota);
    const struct rule *rule = rule_at(walk->config, quota->rule);

    price_claim(walk->work, rule);
    return (struct visit){claim, quota, rule, rule->action == ACTION_LOG};
}

static long check_each(u32 i, struct walk *walk)
{
    struct visit visit = visit_claim(walk, i);

    if (!visit.dry_run)
        check_claim(walk->work, visit.claim);
    return false;
}

INLINE bool charge_visited(struct workspace *work, const struct visit *visit)
{
    if (work->question.stage == STAGE_OPEN)
        return charge_open(work, visit->claim, &visit->quota->rate);
    return charge_in_full(work, visit->claim, NULL, false);
}

static long charge_each(u32 i, struct walk *walk)
{
    struct visit visit = visit_claim(walk, i);

    return !visit.dry_run && !charge_visited(walk->work, &visit);
}

static long refund_each(u32 i, struct walk *walk)
{
    refund_claim(walk->work, visit_claim(walk, i).claim);
    return false;
}

/* A dry run is charged last, so that it sees only what the real rules admit. */
static long admit_each(u32 i, struct walk *walk)
{
    struct visit visit = visit_claim(walk, i);

    if (visit.dry_run)
        charge_visited(walk->work, &visit);
    if (visit.claim->as_known_client && !visit.claim->refused)
        charge_other_bucket(walk->work, visit.claim, &visit.quota->rate);
    struct cpu *cpu = cpu_of(walk->work);

    if (cpu)
        count_admitted(walk->work, cpu, visit.claim, visit.quota->rule);
    return false;
}

INLINE long count_each_refusal(u32 i, struct walk *walk)
{
    struct visit visit = visit_claim(walk, i);
    const struct workspace *work = walk->work;
    struct cpu *cpu = cpu_of(work);

    if (cpu && visit.claim->refused)
        count_verdict(cpu, visit.quota->rule, work->ruling.verdict, work->question.decisions,
                      work->question.bytes);
    return false;
}

static long strike_each(u32 i, struct walk *walk)
{
    struct visit visit = visit_claim(walk, i);

    if (visit.claim->refused && visit.rule->ban_seconds)
        add_strike(walk->work, visit.quota->rule);
    return false;
}

static long report_each(u32 i, struct walk *walk)
{
    struct visit visit = visit_claim(walk, i);

    if (!visit.dry_run)
        report_claim(walk->work, visit.claim, &visit.quota->rate);
    return false;
}

static long recognise_each(u32 i, struct walk *walk)
{
    struct visit visit = visit_claim(walk, i);

    if (guards_against_forgery(walk->work, visit.rule)) {
        /* As it was when the SYN was judged. */
        visit.claim->key ^= visit.claim->as_known_client * SALT_KNOWN_CLIENTS;
        charge_other_bucket(walk->work, visit.claim, &visit.quota->rate);
    }
    return false;
}

INLINE void visit_claims(struct workspace *work, const struct config *config,
                         long (*step)(u32, struct walk *))
{
    struct walk walk = {work, config};

    bpf_loop(work->ruling.claims, step, &walk, 0);
}

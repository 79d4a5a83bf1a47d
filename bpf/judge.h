/*
 * Puts a question to the rules of one stage. Every rule must admit, and what one refuses is
 * charged to none: all are checked, then all are charged, and a lost race is refunded.
 */
#pragma once

#include "bans.h"
#include "charge.h"
#include "claims.h"

INLINE void count_verdict(struct cpu *cpu, u32 slot, u32 verdict, u32 decisions, u32 bytes)
{
    struct rule_counters *counters = TESTED(&cpu->rules[within(slot, MAX_RULES)]);
    u64 index = __builtin_constant_p(verdict) ? verdict : opaque(verdict);

    if (index < VERDICTS) {
        counters->decisions[index] += decisions;
        counters->bytes[index] += bytes;
    }
}

/* Starts a question about the packet's sender. */
INLINE void ask_about_packet(struct workspace *work, enum stage stage)
{
    const struct packet *packet = &work->packet;
    struct question *question = &work->question;

    ZERO(*question);
    question->client = packet->ends.client;
    question->server = packet->ends.server;
    question->client_hash = packet->client_hash;
    question->cost = 1;
    question->decisions = stage == STAGE_PACKET ? packet->segments : 1;
    question->bytes = packet->bytes;
    question->service = packet->service;
    question->stage = stage;
}

INLINE void read_clock(struct workspace *work, const struct control *control)
{
    work->now = (struct instant){bpf_ktime_get_ns(), control->wall_offset_ns};
}

/* A packet costs one rule its size and another its number. */
INLINE void price_claim(struct workspace *work, const struct rule *rule)
{
    struct question *question = &work->question;

    if (question->stage == STAGE_PACKET)
        question->cost = rule->count == COUNT_BYTES ? question->bytes : question->decisions;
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

/* Adds the claim of the rule in `slot`, if it applies. */
STAGE int add_claim(struct workspace *work, u32 slot)
{
    if (!work)
        return 0;
    const struct control *control = the_control();
    const struct config *config = config_of(work);

    if (control && config && rule_applies(work, rule_at(config, slot)))
        stake_claim(work, control, config, slot,
                    &work->claims[within(work->ruling.claims++, MAX_RULES)]);
    return 0;
}

#define GATHER_BATCH 8 /* rules for each turn of the loop, which costs more than most of them */

struct gathering {
    struct workspace *work;
    const struct config *config;
    const struct service *service;
    u32 first;
    u32 end;
};

static long gather_batch(u32 batch, struct gathering *gathering)
{
#pragma unroll
    for (u32 i = 0; i < GATHER_BATCH; i++) {
        u32 at = gathering->first + batch * GATHER_BATCH + i;

        if (at >= gathering->end)
            return true;
        u32 slot = gathering->service->rules[within(at, MAX_RULES)];

        if (!misses_only_path(gathering->work, gathering->config, slot))
            add_claim(gathering->work, slot);
    }
    return false;
}

INLINE void clear_ruling(struct workspace *work)
{
    ZERO(work->ruling);
    work->ruling.quota = NO_QUOTA;
}

INLINE void gather_claims(struct workspace *work, const struct config *config)
{
    const struct service *service = service_at(config, work->question.service);
    u64 stage = within(work->question.stage, STAGES);
    struct gathering gathering = {work, config, service, service->stage_start[stage],
                                  service->stage_start[stage + 1]};

    clear_ruling(work);
    bpf_loop(divide_up(gathering.end - gathering.first, GATHER_BATCH), gather_batch, &gathering, 0);
}

INLINE bool settle_claims(struct workspace *work, const struct config *config)
{
    const struct ruling *ruling = &work->ruling;

    if (ruling->claims > 1 || work->question.only_looks)
        visit_claims(work, config, check_each);
    if (ruling->refused || work->question.only_looks)
        return !ruling->refused;
    visit_claims(work, config, charge_each);
    if (ruling->refused) {
        visit_claims(work, config, refund_each);
        return false;
    }
    visit_claims(work, config, admit_each);
    return true;
}

/*
 * Returns whether the workspace's question is admitted, and then has charged and counted it. A
 * refusal is counted by count_refusal(), once the caller knows what becomes of it.
 */
STAGE int judge_by_all(struct workspace *work)
{
    if (!work)
        return true;
    const struct control *control = the_control();
    const struct config *config = config_of(work);

    if (!control || !config)
        return true;
    gather_claims(work, config);
    read_clock(work, control);
    return settle_claims(work, config);
}

/* The same steps as judge_by_all(), with no loops, for the usual case of one rule. */
STAGE int judge_by_one(struct workspace *work, u32 slot)
{
    if (!work)
        return true;
    const struct control *control = the_control();
    const struct config *config = config_of(work);
    struct cpu *cpu = cpu_of(work);

    if (!control || !config || !cpu)
        return true;
    struct claim *claim = &work->claims[0];
    const struct rule *rule = rule_at(config, slot);

    clear_ruling(work);
    if (!rule_applies(work, rule))
        return true;
    work->ruling.claims = 1;
    stake_claim(work, control, config, slot, claim);
    price_claim(work, rule);
    const struct quota *quota = quota_at(config, claim->quota);

    /* A bucket that holds several ticks of refill loses nothing by being filled tick by tick. */
    if (quota->coarse)
        work->now = (struct instant){coarse_now(cpu), control->wall_offset_ns};
    else
        read_clock(work, control);
    if (!passes_as_stranger(work->now.now_ns, cpu, quota, claim))
        charge_claim(work, rule, &quota->rate, claim);
    if (work->ruling.refused)
        return false;
    if (UNLIKELY(claim->as_known_client) && !claim->refused)
        charge_other_bucket(work, claim, &quota->rate);
    count_admitted(work, cpu, claim, slot);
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

    count_refusal(work, verdict);
    if (config && (!work->question.service ||
                   service_at(config, work->question.service)->flags & SERVICE_BANS))
        visit_claims(work, config, strike_each);
}

/* The packet's sender has completed a handshake. */
STAGE int recognise_client(struct workspace *work, bool was_newcomer)
{
    if (!work)
        return 0;
    const struct control *control = the_control();
    const struct config *config = config_of(work);

    if (!control || !config)
        return 0;
    read_clock(work, control);
    remember_client(work);
    if (!was_newcomer)
        return 0;
    /* Its SYN has turned out to be real traffic. */
    ask_about_packet(work, STAGE_CONNECTION);
    gather_claims(work, config);
    visit_claims(work, config, recognise_each);
    return 0;
}

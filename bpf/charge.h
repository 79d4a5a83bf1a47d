/* Asks, charges and refunds one claim. */
#pragma once

#include "bucket_tables.h"
#include "events.h"
#include "fleet_queue.h"
#include "open_counts.h"

#define OPEN_RETRY_NS NS_PER_SECOND /* nobody knows when a connection will close */

/* Records that `claim` is refused, for the wait in the workspace's reading. */
STAGE int note_refusal(struct workspace *work, struct claim *claim, struct bucket *bucket)
{
    if (!work || !claim || !bucket)
        return false;
    const struct config *config = config_of(work);
    struct cpu *cpu = cpu_of(work);
    struct ruling *ruling = &work->ruling;

    if (!config || !cpu)
        return false;
    u32 slot = quota_at(config, claim->quota)->rule;
    const struct rule *rule = rule_at(config, slot);

    claim->refused = true;
    if (work->question.cost && bucket != &work->spare_bucket) {
        __sync_fetch_and_add(&bucket->refused, work->question.decisions);
        remember_spent(work, claim, bucket);
        note_limited(work, cpu, claim, bucket, slot);
    }
    if (rule->action == ACTION_LOG)
        return false;
    if (!ruling->refused || work->reading.wait_ns > ruling->reading.wait_ns) {
        ruling->reading = work->reading;
        ruling->quota = claim->quota;
        ruling->bucket = claim->key;
        ruling->table = claim->table;
    }
    ruling->refused = true;
    ruling->drops |= rule->action == ACTION_DROP;
    return false;
}

STAGE int peek_meter(struct workspace *work, const struct meter *meter, const struct meter_log *log,
                     const struct rate *rate)
{
    if (!work || !meter || !rate)
        return false;
    struct reading *reading = &work->reading;

    if (!meter_peek(meter, log, rate, work->question.cost, instant_from(&work->now), reading))
        return false;
    if (!reading->delay_ns || work->question.can_wait)
        return true;
    reading->wait_ns = reading->delay_ns;
    return false;
}

STAGE int take_slowly(struct workspace *work, struct meter *meter, struct meter_log *log,
                      const struct rate *rate)
{
    return work && meter && rate &&
           meter_take(meter, log, rate, work->question.cost, instant_from(&work->now),
                      &work->reading);
}

INLINE bool take_from_meter(struct workspace *work, struct meter *meter, struct meter_log *log,
                            const struct rate *rate)
{
    work->reading.delay_ns = 0;
    if (LIKELY(meter_take_tokens(meter, rate, work->question.cost, work->now.now_ns)))
        return true;
    /* When nothing can hold it, what would have waited is refused. */
    if (rate->algorithm == ALGORITHM_LEAKY_BUCKET && !work->question.can_wait &&
        !peek_meter(work, meter, log, rate))
        return false;
    return take_slowly(work, meter, log, rate);
}

/* Sets the remaining count and the reset in the workspace's reading. */
STAGE int read_meter(struct workspace *work, const struct meter *meter, const struct meter_log *log,
                     const struct rate *rate)
{
    if (work && meter && rate)
        meter_read(meter, log, rate, instant_from(&work->now), &work->reading);
    return 0;
}

/*
 * Forged sources can spend a global rule, so it keeps a second bucket that only real traffic
 * spends: that of clients which have completed a handshake. They may fall back on it.
 */
INLINE struct claim *known_clients_claim(struct workspace *work, const struct claim *claim)
{
    work->side_claim = *claim;
    work->side_claim.key ^= SALT_KNOWN_CLIENTS;
    return &work->side_claim;
}

INLINE bool guards_against_forgery(const struct workspace *work, const struct rule *rule)
{
    return rule->key == KEY_GLOBAL && work->question.stage < STAGE_OPEN;
}

INLINE bool is_known_client(const struct workspace *work)
{
    const u32 *seen = table_find(&known_clients, work->question.client_hash);

    return seen && work->now.now_ns / NS_PER_SECOND < *seen + KNOWN_FOR_SECONDS;
}

enum known_step {
    KNOWN_PEEK,
    KNOWN_TAKE,
    KNOWN_FORCE,
};

STAGE int use_known_share(struct workspace *work, const struct claim *claim,
                          const struct rate *rate, int step)
{
    /* What cannot wait its turn must not get round the queue. */
    if (!work || !claim || !rate ||
        (rate->algorithm == ALGORITHM_LEAKY_BUCKET && !work->question.can_wait))
        return false;
    if (!is_known_client(work)) {
        work->ruling.newcomer = true;
        return false;
    }
    struct claim *share = known_clients_claim(work, claim);
    struct bucket *bucket = bucket_of(work, share, step != KNOWN_PEEK);
    struct meter *meter = &bucket->meter;
    struct meter_log *log = log_of(work, share, rate, step != KNOWN_PEEK);
    u64 cost = work->question.cost;

    /* A refusal leaves its own wait, which forged sources cannot lengthen. */
    if (step == KNOWN_PEEK)
        return meter_peek(meter, log, rate, cost, instant_from(&work->now), &work->reading);
    if (step == KNOWN_FORCE
            ? !meter_force(meter, log, rate, cost, instant_from(&work->now), rate->capacity)
            : !meter_take(meter, log, rate, cost, instant_from(&work->now), &work->reading))
        return false;
    const struct config *config = config_of(work);

    if (config && is_fleet_claim(config, &work->side_claim))
        note_spent(work, &work->side_claim, bucket);
    return true;
}

INLINE int refuse_open(struct workspace *work, struct claim *claim)
{
    work->reading = (struct reading){.wait_ns = OPEN_RETRY_NS};
    return note_refusal(work, claim, bucket_of(work, claim, false));
}

/* Whether the claim would be admitted. Charges nothing. */
STAGE int check_claim(struct workspace *work, struct claim *claim)
{
    if (!work || !claim)
        return false;
    const struct config *config = config_of(work);

    if (!config)
        return false;
    const struct quota *quota = quota_at(config, claim->quota);
    const struct rate *rate = &quota->rate;
    struct bucket *bucket = bucket_of(work, claim, false);

    if (work->question.stage == STAGE_OPEN)
        return has_room(bucket->meter.state, rate) || work->question.is_already_open ||
               refuse_open(work, claim);
    if (peek_meter(work, &bucket->meter, log_of(work, claim, rate, false), rate))
        return true;
    if (guards_against_forgery(work, rule_at(config, quota->rule)) &&
        use_known_share(work, claim, rate, KNOWN_PEEK))
        return true;
    return note_refusal(work, claim, bucket);
}

INLINE bool charge_claim_in(struct workspace *work, const struct config *config,
                            struct claim *claim)
{
    const struct quota *quota = quota_at(config, claim->quota);
    const struct rule *rule = rule_at(config, quota->rule);
    const struct rate *rate = &quota->rate;

    if (UNLIKELY(work->question.stage == STAGE_OPEN))
        return count_open(work, claim, rate) || refuse_open(work, claim);
    struct bucket *bucket = bucket_of(work, claim, true);
    struct meter_log *log = log_of(work, claim, rate, bucket != &work->spare_bucket);

    if (UNLIKELY(claim->owes_first))
        take_slowly(work, &bucket->meter, log, rate);
    bool admitted = take_from_meter(work, &bucket->meter, log, rate);

    if (UNLIKELY(guards_against_forgery(work, rule))) {
        claim->as_known_client = !admitted;
        admitted |= use_known_share(work, claim, rate, admitted ? KNOWN_FORCE : KNOWN_TAKE) != 0;
    }
    if (UNLIKELY(!admitted))
        return note_refusal(work, claim, bucket);
    claim->taken = true;
    __sync_fetch_and_add(&bucket->passed, work->question.decisions);
    if (rule->fleet && !claim->as_known_client)
        note_spent(work, claim, bucket);
    if (UNLIKELY(work->reading.delay_ns > work->ruling.delay_ns) && rule->action != ACTION_LOG)
        work->ruling.delay_ns = work->reading.delay_ns;
    return true;
}

STAGE int charge_claim(struct workspace *work, struct claim *claim)
{
    if (!work || !claim)
        return false;
    const struct config *config = config_of(work);

    return config && charge_claim_in(work, config, claim);
}

/* For a claim that was charged before another rule lost a race and refused. */
STAGE int refund_claim(struct workspace *work, struct claim *claim)
{
    if (!work || !claim || !claim->taken)
        return 0;
    const struct config *config = config_of(work);

    claim->taken = false;
    if (!config)
        return 0;
    if (work->question.stage == STAGE_OPEN)
        return count_closed(claim->key);
    const struct rate *rate = &quota_at(config, claim->quota)->rate;
    struct bucket *bucket = bucket_of(work, claim, false);

    __sync_fetch_and_add(&bucket->passed, -(u64)work->question.decisions);
    if (claim->as_known_client)
        bucket = bucket_of(work, known_clients_claim(work, claim), false);
    if (is_fleet_claim(config, claim))
        note_refunded(work, bucket);
    meter_refund(&bucket->meter, NULL, rate, work->question.cost, instant_from(&work->now));
    return 0;
}

/* Asks, charges and refunds one claim. */
#pragma once

#include "bucket_tables.h"
#include "events.h"
#include "fleet_queue.h"
#include "open_counts.h"

#define OPEN_RETRY_NS NS_PER_SECOND /* nobody knows when a connection will close */

/*
 * CPUs that share a client's packets may lose a few from these counts, which only `top` and its
 * like show. A locked add would cost each packet a tenth more.
 */
INLINE void add_to_count(u64 *count, u32 decisions, bool are_packets)
{
    if (LIKELY(are_packets))
        *count += decisions;
    else
        __sync_fetch_and_add(count, 1);
}

INLINE void count_question(const struct workspace *work, u64 *count)
{
    add_to_count(count, work->question.decisions, work->question.stage == STAGE_PACKET);
}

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
    const struct quota *quota = quota_at(config, claim->quota);
    u32 slot = quota->rule;
    const struct rule *rule = rule_at(config, slot);

    claim->refused = true;
    if (work->question.cost && bucket != &work->spare_bucket) {
        count_question(work, &bucket->refused);
        /* The rest is done once a second. A forged flood takes longer than that to evict. */
        if (bucket->refused_at != larger(work->now.now_ns / NS_PER_SECOND, 1)) {
            if (claim->table == TABLE_PROVEN || quota->rate.window_ns > NS_PER_SECOND)
                remember_spent(work, claim, bucket);
            note_limited(work, cpu, claim, bucket, slot);
        }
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

INLINE bool peek_meter(struct workspace *work, const struct meter *meter,
                       const struct meter_log *log, const struct rate *rate)
{
    struct reading *reading = &work->reading;

    if (!meter_peek(meter, log, rate, work->question.cost, instant_from(&work->now), reading))
        return false;
    if (!reading->delay_ns || work->question.can_wait)
        return true;
    reading->wait_ns = reading->delay_ns;
    return false;
}

INLINE bool take_cost(struct workspace *work, struct meter *meter, struct meter_log *log,
                      const struct rate *rate)
{
    return meter_take(meter, log, rate, work->question.cost, instant_from(&work->now),
                      &work->reading);
}

INLINE bool take_from_meter(struct workspace *work, struct meter *meter, struct meter_log *log,
                            const struct rate *rate)
{
    /* When nothing can hold it, what would have waited is refused. */
    if (rate->algorithm == ALGORITHM_LEAKY_BUCKET && !work->question.can_wait &&
        !peek_meter(work, meter, log, rate))
        return false;
    return take_cost(work, meter, log, rate);
}

/* Sets the remaining count and the reset in the workspace's reading. */
STAGE int read_meter(struct workspace *work, const struct meter *meter, const struct meter_log *log,
                     const struct rate *rate)
{
    if (work && meter && rate)
        meter_read(meter, log, rate, instant_from(&work->now), &work->reading);
    return 0;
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
    const struct cpu *cpu = cpu_of(work);

    if (!config || !cpu)
        return false;
    const struct quota *quota = quota_at(config, claim->quota);
    const struct rate *rate = &quota->rate;
    const struct first_sighting *slot = churning_slot(work->now.now_ns, cpu, claim);

    if (slot && is_stranger(slot, work->now.now_ns, quota, claim))
        return true;
    struct bucket *bucket = bucket_of(work, claim, false);

    if (work->question.stage == STAGE_OPEN)
        return has_room(bucket->meter.state, rate) || work->question.is_already_open ||
               refuse_open(work, claim);
    if (peek_meter(work, &bucket->meter, log_of(work, claim, rate, false), rate))
        return true;
    return note_refusal(work, claim, bucket);
}

INLINE bool note_taken(struct workspace *work, const struct rule *rule, struct claim *claim,
                       struct bucket *bucket)
{
    claim->taken = true;
    count_question(work, &bucket->passed);
    if (UNLIKELY(rule->fleet))
        note_spent(work, claim, bucket);
    return true;
}

/* `bucket` is the claim's, or NULL. `looked` says that it has been looked for. */
STAGE int charge_in_full(struct workspace *work, struct claim *claim, struct bucket *bucket,
                         bool looked)
{
    const struct config *config = work ? config_of(work) : NULL;

    if (!config || !claim)
        return false;
    const struct quota *quota = quota_at(config, claim->quota);
    const struct rate *rate = &quota->rate;

    if (!looked)
        bucket = look_up_bucket(claim->table, claim->key);
    if (!bucket)
        bucket = new_bucket(work, claim, true);
    /* A fresh meter admits anything, and this one is not kept. */
    if (bucket == &work->spare_bucket && !bucket->meter.state && rate->capacity)
        return true;
    struct meter_log *log = log_of(work, claim, rate, true);

    if (UNLIKELY(claim->owes_first))
        meter_force(&bucket->meter, log, rate, work->question.cost, instant_from(&work->now), 0);
    bool admitted = take_from_meter(work, &bucket->meter, log, rate);

    /* Forged sources do repeat once by chance, often enough to mark every slot. */
    if (needs_marking(work->now.now_ns, claim, bucket) &&
        (!admitted || !claim->owes_first || bucket->passed))
        mark_in_use(work->now.now_ns, claim, quota, bucket);
    if (!admitted)
        return note_refusal(work, claim, bucket);
    const struct rule *rule = rule_at(config, quota->rule);

    if (rule->action != ACTION_LOG)
        work->ruling.delay_ns = larger(work->ruling.delay_ns, work->reading.delay_ns);
    return note_taken(work, rule, claim, bucket);
}

/* A token bucket that exists takes no call to charge. */
INLINE bool charge_claim(struct workspace *work, const struct rule *rule, const struct rate *rate,
                         struct claim *claim)
{
    struct bucket *bucket = look_up_bucket(claim->table, claim->key);

    if (UNLIKELY(!bucket || claim->owes_first || needs_marking(work->now.now_ns, claim, bucket)))
        return charge_in_full(work, claim, bucket, true);
    if (LIKELY(meter_take_tokens(&bucket->meter, rate, work->question.cost, work->now.now_ns)))
        return note_taken(work, rule, claim, bucket);
    if (meter_refuses_tokens(&bucket->meter, rate, work->question.cost, work->now.now_ns,
                             &work->reading))
        return note_refusal(work, claim, bucket);
    return charge_in_full(work, claim, bucket, true);
}

STAGE int charge_open(struct workspace *work, struct claim *claim, const struct rate *rate)
{
    return work && claim && rate && (count_open(work, claim, rate) || refuse_open(work, claim));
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
    if (is_fleet_claim(config, claim))
        note_refunded(work, bucket);
    meter_refund(&bucket->meter, NULL, rate, work->question.cost, instant_from(&work->now));
    return 0;
}

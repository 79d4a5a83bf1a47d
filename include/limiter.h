/*
 * The five algorithms behind one interface. Nothing here reads a clock or divides a signed number.
 *
 * - A meter changes by one compare-and-swap of its state, so CPUs that share it never admit too
 *   much. One that keeps losing the race refuses, with a wait of zero. A refusal charges nothing.
 * - The state is read before the stamp, and the stamp is STAMP_BUSY while a new rate takes the
 *   meter over. So a swap that succeeds was computed at the rate that the state was kept in.
 * - A cost above the capacity is admitted from a full meter, and the rest of it becomes debt.
 *
 * `log` is the meter's log under a sliding log. It may always be NULL.
 */
#pragma once

#include "limiter/handover.h"

#define METER_TRIES 8
#define METER_MAX_RACERS 1024

struct demand {
    u64 cost;
    struct instant at;
};

/* The room that `cost` asks for. */
INLINE u64 need_for(u64 cost, const struct rate *rate)
{
    return smaller(larger(cost, 1), rate->capacity);
}

INLINE u64 state_wait_ns(u64 state, const struct meter_log *log, const struct rate *rate, u64 need,
                         struct instant at)
{
    if (LIKELY(algorithm_is_bucket(rate->algorithm)))
        return bucket_wait_ns(state, rate, need, at.now_ns);
    if (rate->algorithm == ALGORITHM_SLIDING_LOG)
        return log_wait_ns(log_trimmed(state, log, rate->stamp, at.now_ns), log, rate, need,
                           at.now_ns);
    return window_wait_ns(window_at(state, rate->stamp, rate->limit, at), rate, need);
}

/* Charges the cost to a copy of the state, if it has room. */
INLINE bool state_take(u64 *state, const struct meter_log *log, const struct rate *rate,
                       const struct demand *demand)
{
    if (LIKELY(algorithm_is_bucket(rate->algorithm))) {
        if (bucket_shortfall(*state, rate, need_for(demand->cost, rate), demand->at.now_ns))
            return false;
        *state = bucket_charged(*state, rate, demand->cost, demand->at.now_ns);
    } else if (rate->algorithm == ALGORITHM_SLIDING_LOG) {
        *state = log_trimmed(*state, log, rate->stamp, demand->at.now_ns);
        if (!log_has_room(*state, rate, need_for(demand->cost, rate)))
            return false;
        *state = log_charged(*state, rate, demand->cost, demand->at.now_ns);
    } else {
        struct window window =
            window_at(*state, rate->stamp, rate->limit, instant_from(&demand->at));

        if (!window_has_room(&window, rate, need_for(demand->cost, rate)))
            return false;
        *state = window_charged(window, rate, demand->cost, rate->max_cost);
    }
    return true;
}

/* How long a leaky bucket holds what it admits in this state. */
INLINE u64 state_delay_ns(u64 state, const struct rate *rate, u64 now_ns)
{
    return rate->algorithm == ALGORITHM_LEAKY_BUCKET ? bucket_backlog_ns(state, rate, now_ns) : 0;
}

/* Clears the reading. A limit of zero refuses all, and tells the client to wait one window. */
INLINE bool rate_is_closed(const struct rate *rate, struct reading *reading)
{
    *reading = (struct reading){0};
    if (LIKELY(rate->capacity))
        return false;
    reading->wait_ns = reading->reset_ns = rate->window_ns;
    return true;
}

STAGE int meter_look(const struct meter *meter, const struct meter_log *log,
                     const struct rate *rate, const struct demand *demand, struct reading *reading)
{
    if (!meter || !rate || !demand || !reading)
        return false;

    struct instant at = instant_from(&demand->at);
    u64 state = meter_view(meter, rate, at);

    reading->delay_ns = state_delay_ns(state, rate, at.now_ns);
    reading->wait_ns = state_wait_ns(state, log, rate, need_for(demand->cost, rate), at);
    if (reading->wait_ns)
        reading->delay_ns = 0;
    return !reading->wait_ns;
}

/* Whether `cost` would be admitted. Writes nothing but the reading. A cost of 0 asks about 1. */
INLINE bool meter_peek(const struct meter *meter, const struct meter_log *log,
                       const struct rate *rate, u64 cost, struct instant at,
                       struct reading *reading)
{
    struct demand demand = {smaller(cost, rate->max_cost), at};

    return !rate_is_closed(rate, reading) && meter_look(meter, log, rate, &demand, reading);
}

enum attempt {
    ATTEMPT_REFUSED,
    ATTEMPT_ADMITTED,
    ATTEMPT_LOST,
};

/*
 * Among many CPUs a swap can lose every time. A token bucket that is in use and under half spent
 * can be charged by an addition, which cannot lose: what races with it is far from the limit too.
 */
INLINE bool meter_add_tokens(struct meter *meter, const struct rate *rate,
                             const struct demand *demand)
{
    u64 lead = bucket_lead(LOAD_ONCE(meter->state), demand->at.now_ns * rate->ticks_per_ns);
    u64 ticks = demand->cost * rate->interval;

    if (rate->algorithm != ALGORITHM_TOKEN_BUCKET || !lead || lead > rate->tolerance / 2 ||
        ticks > rate->tolerance / METER_MAX_RACERS || !stamp_fits(LOAD_ONCE(meter->stamp), rate))
        return false;
    __sync_fetch_and_add(&meter->state, ticks);
    return true;
}

/* Inlined in the loop that retries it, this cost the verifier of Linux 6.1 300,000 steps. */
STAGE int meter_attempt(struct meter *meter, struct meter_log *log, const struct rate *rate,
                        const struct demand *demand, struct reading *reading)
{
    if (!meter || !rate || !demand || !reading)
        return ATTEMPT_REFUSED;

    u64 state = LOAD_ONCE(meter->state);
    if (UNLIKELY(!stamp_fits(LOAD_ONCE(meter->stamp), rate)))
        return ATTEMPT_LOST;

    u64 next = state;

    reading->delay_ns = state_delay_ns(state, rate, demand->at.now_ns);
    if (!state_take(&next, log, rate, demand))
        return ATTEMPT_REFUSED;
    if (!swap_if(&meter->state, state, next))
        return meter_add_tokens(meter, rate, demand) ? ATTEMPT_ADMITTED : ATTEMPT_LOST;
    if (rate->algorithm == ALGORITHM_SLIDING_LOG)
        log_record(log, next, demand->cost, demand->at.now_ns);
    return ATTEMPT_ADMITTED;
}

/* The usual case, with no call and no division. False decides nothing. */
INLINE bool meter_has_tokens(const struct meter *meter, u64 state, const struct rate *rate,
                             u64 cost, u64 now_ns)
{
    return rate->algorithm == ALGORITHM_TOKEN_BUCKET && cost && cost <= rate->capacity &&
           stamp_is_current(LOAD_ONCE(meter->stamp), rate, now_ns) &&
           !bucket_shortfall(state, rate, cost, now_ns);
}

INLINE bool meter_take_tokens(struct meter *meter, const struct rate *rate, u64 cost, u64 now_ns)
{
    u64 state = LOAD_ONCE(meter->state);

    return meter_has_tokens(meter, state, rate, cost, now_ns) &&
           swap_if(&meter->state, state, bucket_charged(state, rate, cost, now_ns));
}

/*
 * The usual case under a window. The clock may be a tick behind: that only makes a sliding window
 * stricter, and the end of a window is left to meter_take(). False decides nothing.
 */
STAGE int meter_take_in_window(struct meter *meter, const struct rate *rate, u64 cost, u64 now_ns,
                               u64 wall_offset_ns)
{
    if (!meter || !rate)
        return false;
    u64 state = LOAD_ONCE(meter->state);

    if (!stamp_is_current(LOAD_ONCE(meter->stamp), rate, now_ns))
        return false;
    struct window window =
        window_at(state, rate->stamp, rate->limit, (struct instant){now_ns, wall_offset_ns});

    return window.left_ns > WINDOW_MAX_LAG_NS && window_has_room(&window, rate, cost) &&
           swap_if(&meter->state, state, window_charged(window, rate, cost, rate->max_cost));
}

/* The usual refusal, likewise without a call. False only means "ask meter_take()". */
INLINE bool meter_refuses_tokens(const struct meter *meter, const struct rate *rate, u64 cost,
                                 u64 now_ns, struct reading *reading)
{
    u64 state = LOAD_ONCE(meter->state);

    if (rate->algorithm != ALGORITHM_TOKEN_BUCKET || cost - 1 >= rate->capacity ||
        !stamp_is_current(LOAD_ONCE(meter->stamp), rate, now_ns))
        return false;
    *reading = (struct reading){.wait_ns = bucket_wait_ns(state, rate, cost, now_ns)};
    return reading->wait_ns;
}

/* Charges `cost` if it is admitted. Sets the reading's wait and delay. */
INLINE bool meter_take(struct meter *meter, struct meter_log *log, const struct rate *rate,
                       u64 cost, struct instant at, struct reading *reading)
{
    if (rate_is_closed(rate, reading))
        return false;
    if (LIKELY(meter_take_tokens(meter, rate, cost, at.now_ns)))
        return true;

    struct demand demand = {smaller(cost, rate->max_cost), at};
    int attempt = ATTEMPT_LOST;

    if (UNLIKELY(!cost))
        return meter_look(meter, log, rate, &demand, reading);
    meter_adopt(meter, rate, at);
    for (int i = 0; i < METER_TRIES && attempt == ATTEMPT_LOST; i++)
        attempt = meter_attempt(meter, log, rate, &demand, reading);
    /* The wait is worked out apart, or Linux 6.1 would not have the stack for it. */
    if (attempt == ATTEMPT_REFUSED)
        meter_look(meter, log, rate, &demand, reading);
    return attempt == ATTEMPT_ADMITTED;
}

/* Sets the reading's remaining count and reset, which only a reply needs, and leaves the rest. */
INLINE void meter_read(const struct meter *meter, const struct meter_log *log,
                       const struct rate *rate, struct instant at, struct reading *reading)
{
    if (!rate->capacity) {
        rate_is_closed(rate, reading);
        return;
    }

    u64 state = meter_view(meter, rate, at);
    if (algorithm_is_bucket(rate->algorithm)) {
        reading->remaining = bucket_remaining(state, rate, at.now_ns);
        reading->reset_ns = bucket_backlog_ns(state, rate, at.now_ns);
    } else if (rate->algorithm == ALGORITHM_SLIDING_LOG) {
        state = log_trimmed(state, log, rate->stamp, at.now_ns);
        reading->remaining = excess(rate->limit, log_count(state));
        reading->reset_ns = log_wait_ns(state, log, rate, rate->limit, at.now_ns);
    } else {
        struct window window = window_at(state, rate->stamp, rate->limit, at);

        reading->remaining = excess(rate->limit, window_used(&window, rate->stamp));
        reading->reset_ns = window_wait_ns(window, rate, rate->limit);
    }
}

/* Gives back what meter_take() charged at the same instant. */
INLINE void meter_refund(struct meter *meter, struct meter_log *log, const struct rate *rate,
                         u64 cost, struct instant at)
{
    (void)log; /* entries past the state's serial number are never read */
    cost = smaller(cost, rate->max_cost);

    for (int i = 0; i < METER_TRIES; i++) {
        u64 state = LOAD_ONCE(meter->state);
        u64 next;

        if (!state || !stamp_fits(LOAD_ONCE(meter->stamp), rate))
            return;
        if (algorithm_is_bucket(rate->algorithm))
            next = bucket_refunded(state, rate, cost, at.now_ns);
        else if (rate->algorithm == ALGORITHM_SLIDING_LOG)
            next = log_refunded(state, cost);
        else
            next = window_refunded(window_at(state, rate->stamp, rate->limit, at), rate, cost);
        if (swap_if(&meter->state, state, next))
            return;
    }
}

#define METER_ANY_DEBT (~0ULL)

/* Returns false after a lost race. */
STAGE int meter_attempt_force(struct meter *meter, struct meter_log *log, const struct rate *rate,
                              const struct demand *demand, u64 ceiling)
{
    if (!meter || !rate || !demand)
        return true;

    u64 state = LOAD_ONCE(meter->state);
    if (!stamp_fits(LOAD_ONCE(meter->stamp), rate))
        return false;

    u64 next = state_forced(state, log, rate, demand->cost, ceiling, instant_from(&demand->at));
    if (!swap_if(&meter->state, state, next))
        return false;
    if (rate->algorithm == ALGORITHM_SLIDING_LOG)
        log_record(log, next, demand->cost, demand->at.now_ns);
    return true;
}

/*
 * Charges `cost` whether it fits or not, leaving at most `max_debt` units owed: 0 only empties the
 * meter. A sliding log keeps no debt. Returns false after a lost race, having charged nothing.
 */
INLINE bool meter_force(struct meter *meter, struct meter_log *log, const struct rate *rate,
                        u64 cost, struct instant at, u64 max_debt)
{
    if (!rate->capacity || !cost)
        return true;
    u64 ceiling = rate->capacity + smaller(max_debt, rate->max_cost - rate->capacity);
    struct demand demand = {smaller(cost, rate->max_cost), at};

    meter_adopt(meter, rate, at);
    for (int i = 0; i < METER_TRIES; i++)
        if (meter_attempt_force(meter, log, rate, &demand, ceiling))
            return true;
    return false;
}

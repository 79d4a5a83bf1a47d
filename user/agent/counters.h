/* What the agent itself counts. It is kept in the instance, where any command can read it. */
#pragma once

#include "datapath/instance.h"

enum agent_counter {
    COUNTER_OPEN_PLAIN, /* these two are in the order of enum listener */
    COUNTER_OPEN_TLS,
    COUNTER_REPLIES,
    COUNTER_HANDSHAKES,
    COUNTER_TIMED_OUT,
    COUNTER_EVICTED,
    COUNTER_QUEUED_PACKETS,
    COUNTER_QUEUE_DROPS,
    COUNTER_ASKED_ADMITTED,
    COUNTER_ASKED_REFUSED,
    COUNTER_ASKED_INVALID,
    COUNTER_ASKED_FORBIDDEN,
    COUNTER_LINES_SKIPPED,
    COUNTER_FAILED_SCRAPES,
    COUNTER_WORKER_CRASHES,
    COUNTER_FLEET_UP,
    COUNTER_FLEET_HOSTS,
    COUNTER_FLEET_SENT,
    COUNTER_FLEET_FOLDED,
    COUNTER_FLEET_FAILURES,
    COUNTER_FLEET_MALFORMED,
    AGENT_COUNTERS,
};

_Static_assert(AGENT_COUNTERS <= LENGTH_OF(((struct control *)NULL)->agent_counters),
               "the instance has no room for another counter");

static inline void counter_step(const struct instance *instance, enum agent_counter counter)
{
    __atomic_add_fetch(&instance->control->agent_counters[counter], 1, __ATOMIC_RELAXED);
}

static inline void counter_set(const struct instance *instance, enum agent_counter counter,
                               u64 value)
{
    STORE_ONCE(instance->control->agent_counters[counter], value);
}

static inline u64 counter_read(const struct instance *instance, enum agent_counter counter)
{
    return LOAD_ONCE(instance->control->agent_counters[counter]);
}

/* Tells the agent's log who has started to be limited, and who is banned. */
#pragma once

#include "view.h"

#define EVENTS_PER_SECOND 10
#define EVENT_BURST 50
#define QUIET_AGE_SECONDS 60
#define QUIET_GAP_SECONDS 600

INLINE void send_event(struct workspace *work, struct cpu *cpu, const struct claim *claim,
                       enum event_kind kind, u32 seconds)
{
    /* Each kind has its own budget, so that a flood of one cannot crowd out the others. */
    u64 *budget = &cpu->event_budgets[within(kind, LENGTH_OF(cpu->event_budgets))];
    struct client_event *event = &work->event;

    event->client = claim->client;
    event->seconds = seconds;
    event->quota = claim->quota;
    event->kind = kind;
    if (!spend_budget(budget, work->now.now_ns, EVENTS_PER_SECOND, EVENT_BURST) ||
        bpf_ringbuf_output(&events, event, sizeof(*event), 0))
        cpu->tallies[TALLY_EVENT_SKIPPED]++;
}

INLINE void note_limited(struct workspace *work, struct cpu *cpu, const struct claim *claim,
                         struct bucket *bucket, u32 slot)
{
    u32 now = larger(work->now.now_ns / NS_PER_SECOND, 1);
    u32 last = bucket->refused_at;

    bucket->refused_at = now;
    if (last && (s32)(now - last) < LIMITED_FOR_SECONDS)
        return;
    struct rule_counters *counters = &cpu->rules[within(slot, MAX_RULES)];
    bool quiet = bucket->born && (s32)(now - bucket->born) >= QUIET_AGE_SECONDS &&
                 (!last || now - last >= QUIET_GAP_SECONDS);

    counters->newly_limited++;
    counters->quiet_limited += quiet;
    send_event(work, cpu, claim, quiet ? EVENT_QUIET_LIMITED : EVENT_LIMITED,
               divide_up(work->reading.wait_ns, NS_PER_SECOND));
}

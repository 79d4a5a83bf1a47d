/*
 * The responder's budgets. The kernel limits how fast each client may connect; this bounds how many
 * connections are open, and the time that goes into TLS handshakes. Past a budget it tells the
 * kernel, which then answers plain HTTP by itself and drops TLS.
 */
#pragma once

#include <sys/queue.h>

#include "agent/worker.h"

#define SEATS 512 /* for each listener */

/* One open connection. */
struct seat {
    TAILQ_ENTRY(seat) by_age;
    struct address client;
    enum listener listener;
};

void admission_start(const struct post *post);

/* From now on the kernel hears only from our successor. */
void admission_retire(void);

/* Always succeeds. Returns the older connection that must be closed to make room, or NULL. */
struct seat *admission_enter(struct seat *seat, enum listener listener,
                             const struct address *client);
void admission_leave(struct seat *seat);
bool admission_is_empty(void);

void admission_charge_handshake(u64 spent_ns);

/* The supervisor's part in a fleet: all that the fleet's worker lacks the privilege for. */
#pragma once

#include "agent/fleet_access.h"
#include "agent/fleet_ledger.h"

/* What the fleet's worker inherits. */
struct fleet_post {
    const char *password;
    int notes;
    int line; /* for fleet_access_dial */
};

/* All zero is one with no worker. */
struct liaison {
    struct fleet_access access;
    struct notes notes;
    int line;
    struct fleet_post post;
    struct ledger ledger;
    /* As they were when the ledger last looked. */
    u32 generation;
    u64 ban_count;
    u32 looked_at;
};

/* Makes sockets for a new worker, in place of the last one's. */
int liaison_open(struct liaison *liaison, const struct instance *instance);

/* Serves the worker. Call it several times a second. */
void liaison_tick(struct liaison *liaison, struct instance *instance,
                  const struct fleet_settings *settings);

/* For any other worker, and for the end. */
void liaison_free(struct liaison *liaison);

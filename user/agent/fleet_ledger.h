/*
 * The supervisor's record of the fleet's bans: for each client, the latest word from any host.
 *
 * - A ban or unban made here is found by comparing the datapath with what the ledger last saw
 *   there. The ledger is saved, so that holds for one made while no agent ran.
 * - Every host has the whole ledger, and puts right a server that knows less. So the server may
 *   lose everything.
 * - A ban that has ended is remembered for a week, or a host that was away would bring it back.
 */
#pragma once

#include "agent/fleet_notes.h"
#include "datapath/instance.h"

#define LEDGER_GRACE_SECONDS (7 * 86400LL)

struct ledger {
    void *tree;
    size_t count;
    bool unsaved;
    struct instance *instance; /* these three hold from ledger_begin to ledger_finish */
    struct notes *notes;
    s64 now;
};

void ledger_load(struct ledger *ledger, const struct instance *instance);
void ledger_free(struct ledger *ledger);

/* Under the command lock: announces in `notes` what has changed on this host. */
int ledger_begin(struct ledger *ledger, struct instance *instance, struct notes *notes);
void ledger_hear(struct ledger *ledger, const struct note *note);

/* Brings the datapath into line with what was heard. */
int ledger_finish(struct ledger *ledger);

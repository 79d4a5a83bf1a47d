/* Deletes what the datapath has learnt. instance_reset, of datapath/clients.h, is here too. */
#pragma once

#include "datapath/instance.h"

/* Lifts these clients' automatic bans, clears their strikes, and returns how many were banned. */
int forget_bans(struct instance *instance, const struct prefix *clients, size_t count);

/* Deletes the buckets that are never evicted, if their quota is gone. */
void forget_orphans(struct instance *instance);

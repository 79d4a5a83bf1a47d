/* Deletes what the datapath has learnt. */
#pragma once

#include "datapath/instance.h"

/* Refills every bucket that an address of `client` spends from alone, and returns how many. */
int instance_reset(struct instance *instance, const struct prefix *client);

/* Lifts these clients' automatic bans, clears their strikes, and returns how many were banned. */
int forget_bans(struct instance *instance, const struct prefix *clients, size_t count);

/* Deletes the buckets that are never evicted, if their quota is gone. */
void forget_orphans(struct instance *instance);

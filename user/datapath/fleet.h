/* What the agent asks of the datapath for a fleet: see include/fleet.h. */
#pragma once

#include <fleet.h>

#include "buckets.h"
#include "datapath/instance.h"

/* For one process at a time, which needs no privilege. It lasts as long as the process. */
struct exchange {
    struct fleet *shared;
    int program;
};

int exchange_open(const struct instance *instance, struct exchange *exchange);

/* Works on the first `shared->count` records. It reports nothing. */
int exchange_run(const struct exchange *exchange, enum fleet_step step);

/* Whether buckets wait to be taken. */
bool exchange_has_queue(const struct exchange *exchange);

/* Grows with every automatic ban that this host hands out. */
u64 instance_ban_count(const struct instance *instance);

/* Puts in force an automatic ban that another host handed out, or lifts it if `until` is 0. */
void instance_mirror_ban(struct instance *instance, const struct ban *ban);

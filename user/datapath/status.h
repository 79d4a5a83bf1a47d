/* How an instance is attached, what it has counted, and how full its tables are. */
#pragma once

#include <net/if.h>

#include "datapath/live.h"

enum guard {
    GUARD_ABSENT, /* there is no such interface */
    GUARD_NONE,   /* it exists, and our programs are not on it */
    GUARD_TC,
    GUARD_XDP,
    GUARD_UNKNOWN, /* the caller is in another network namespace */
};

/* "absent", "none", "tc", "xdp", "unknown". */
extern const char *const guard_names[];

struct interface_status {
    char name[IF_NAMESIZE];
    unsigned ifindex;
    enum guard guard; /* as the kernel tells it, whatever the rules asked for */
};

struct instance_status {
    struct interface_status interfaces[MAX_INTERFACES];
    size_t interface_count;
    bool agent_alive;
};

int instance_status(const struct instance *instance, const struct live_rules *live,
                    struct instance_status *status);

/* Summed over the CPUs. */
struct counters {
    struct rule_counters rules[MAX_RULES]; /* in the order of live->ruleset->rules */
    u64 tallies[TALLIES];
};

void instance_counters(const struct instance *instance, const struct live_rules *live,
                       struct counters *counters);

struct table_usage {
    const char *name; /* the map's, such as "proven_buckets" */
    u64 entries;
    u64 capacity;
};

#define USAGE_TABLES 8 /* the first BUCKET_TABLES are in the order of enum bucket_table */

/* It counts by walking. Pass the `occupancy` of a walk over the buckets to spare it a second. */
int instance_table_usage(const struct instance *instance, const u64 *occupancy,
                         struct table_usage usage[USAGE_TABLES]);

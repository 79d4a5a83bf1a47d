/* How spending under fleet rules leaves the datapath, and how the other hosts' enters it. */
#pragma once

#include "address.h"

/*
 * `bucket.unshared` is signed, and counts in twos. Above zero the bucket is in the queue, unless
 * this bit says that it was kept out.
 */
#define UNSHARED_HELD 1
#define UNSHARED_UNIT 2

#define FLEET_QUEUE_SIZE 65536
#define FLEET_RECORDS 1024

/* Spending that is older than this was held up by an outage, and not by the usual delay. */
#define FLEET_STALE_NS NS_PER_SECOND

/* What one client spent on one host. */
struct spending {
    u64 amount;
    u64 age_ns; /* of its first part */
};

/* How far a meter is from full. */
struct level {
    u64 current; /* a window's count, or the nanoseconds that a token bucket needs to fill */
    u64 previous;
};

struct fleet_record {
    struct address client;
    u64 salt; /* the quota's, with SALT_KNOWN_CLIENTS if it is that share */
    struct spending spending;
    struct level level;
    u16 quota;
};

/* The argument of the program `exchange`. */
enum fleet_step {
    FLEET_TAKE,    /* moves this host's spending into the records */
    FLEET_FOLD,    /* charges the records' spending */
    FLEET_MEASURE, /* fills in the records' levels */
    FLEET_RAISE,   /* brings meters up to the records' levels, as of `spending.age_ns` ago */
};

struct queued_bucket {
    u64 key; /* written last; 0 in a free slot */
    u32 since_ms;
    u8 table;
    bool doubtful; /* its source may be forged */
};

/* The one record in the map `fleet`. Every CPU adds to the queue, and one agent takes from it. */
struct fleet {
    u64 added;
    u64 taken;
    u64 lag_ns; /* how late spending has been arriving */
    u32 count;
    struct fleet_record records[FLEET_RECORDS];
    struct queued_bucket queue[FLEET_QUEUE_SIZE];
    /* A flood reads these, so they lie far from what the queue writes. */
    u64 doubt_budget;
    u64 crowded_until; /* seconds */
};

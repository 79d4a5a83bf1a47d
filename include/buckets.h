/* What the datapath keeps for each client. Keys come from bucket_key(). */
#pragma once

#include "address.h"
#include "limiter.h"

/* In the maps `unproven_buckets`, `proven_buckets` and `kept_buckets`. */
struct bucket {
    struct meter meter; /* for open connections, `meter.state` is their number */
    struct address client;
    u64 passed;
    u64 refused;    /* a cached verdict may hold some more */
    u64 unshared;   /* spent here and not yet told to the fleet */
    u32 born;       /* seconds of CLOCK_MONOTONIC */
    u32 refused_at; /* likewise; 0 for never */
    u16 quota;
    u8 marked_in;     /* the low bits of the period in which it last marked itself as in use */
    bool counts_open; /* it deletes itself when the last connection closes */
    u32 fleet_memory; /* see limiter/fold.h */
};

enum bucket_table {
    TABLE_UNPROVEN, /* packet, byte and connection rules: sources may be forged */
    TABLE_PROVEN,   /* request rules, and strikes toward a ban */
    TABLE_KEPT,     /* never evicted: global rules, plans and open connections */
    BUCKET_TABLES,
};

/* Folded into a rule's salt for the buckets that it keeps beside its clients' own. */
#define SALT_STRIKES 0x1ULL
#define SALT_KNOWN_CLIENTS 0x2ULL

#define KNOWN_FOR_SECONDS 3600 /* after a handshake */
#define LIMITED_FOR_SECONDS 60 /* a refusal after a gap this long starts a new spell */

/* In the map `bans`, which rules with ban-after fill. The key is that of the client's bucket. */
struct ban {
    struct address client;
    u32 until; /* seconds of CLOCK_MONOTONIC */
    u16 rule;
};

enum event_kind {
    EVENT_LIMITED,       /* refused, for the first time in a while */
    EVENT_QUIET_LIMITED, /* the same, for a client with a quiet history */
    EVENT_BANNED,
};

/* In the ring buffer `events`. */
struct client_event {
    struct address client;
    u32 seconds; /* until the client gets in again */
    u16 quota;
    u8 kind;
};

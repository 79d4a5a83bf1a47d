/*
 * What each CPU keeps for itself in the map `cpus`, which userspace maps and sums. The first
 * entries belong to the callers of the decision program.
 */
#pragma once

#include "base.h"
#include "vocabulary.h"

#define DECISION_CALLERS 1 /* the agent's workers take turns */

/* Things that happen to no rule in particular. */
enum tally {
    TALLY_DENIED,             /* packets and proxied requests refused by the deny list */
    TALLY_BANNED,             /* the same for `xdp429 ban` */
    TALLY_AUTO_BANNED,        /* the same for ban-after */
    TALLY_UNREADABLE,         /* packets dropped because they hide their ports or their payload */
    TALLY_BUCKET_INSERTED,    /* new buckets */
    TALLY_BUCKET_DEFERRED,    /* first sightings admitted with no bucket, under source churn */
    TALLY_BUCKET_FAILED,      /* a full table had no room for a bucket */
    TALLY_DIVERTED,           /* connections sent to the responder */
    TALLY_RESPONDER_OVERFLOW, /* connections that were past the responder's budgets */
    TALLY_KERNEL_REPLY,       /* HTTP refusals written by the kernel */
    TALLY_RESET,              /* connections refused with a reset */
    TALLY_SPLICED,            /* kernel replies that left the connection open */
    TALLY_WITHHELD,           /* segments held back for the client to send again */
    TALLY_BAD_FRAMING,        /* connections ended for ambiguous framing */
    TALLY_HTTP2,              /* cleartext HTTP/2 connections */
    TALLY_NOT_HTTP,           /* other protocols on an http port */
    TALLY_ONE_WAY, /* connections left unread, since the replies leave by an unguarded device */
    TALLY_FLOW_OVERFLOW, /* connections that found the flow table full */
    TALLY_EVENT_SKIPPED, /* events left out of the log */
    TALLIES,
};

struct rule_counters {
    u64 decisions[VERDICTS]; /* packets for a packet or byte rule */
    u64 bytes[VERDICTS];
    u64 newly_limited;
    u64 quiet_limited;
    u64 bans;
    u64 unused[3];
};

/* "Drop what this client sends to this service", good for a few ticks. */
struct cached_verdict {
    u64 tag;     /* see seal_tag() */
    u64 bucket;  /* the key of the bucket that refused; 0 for a list or a ban */
    u32 until;   /* jiffies */
    u32 pending; /* refusals not yet added to the bucket */
    u16 reason;  /* a rule's slot, or MAX_RULES plus a tally */
    u8 table;    /* enum bucket_table */
    u8 unused;
    u32 generation;
};

#define VERDICT_SET_BITS 12
#define VERDICT_SETS (1 << VERDICT_SET_BITS)
#define VERDICT_WAYS 2

/* The one record in the map `crowd`: the verdicts that the CPUs have no room for. */
#define CROWD_SET_BITS 16

struct crowd {
    struct cached_verdict verdicts[1 << CROWD_SET_BITS][VERDICT_WAYS];
};

struct cpu {
    struct cached_verdict verdicts[VERDICT_SETS][VERDICT_WAYS];
    struct rule_counters rules[MAX_RULES];
    u64 tallies[TALLIES];
    u64 clock_jiffies;
    u64 clock_ns;
    /* Budgets: each is the time at which it will be whole again. */
    u64 insert_budget;
    u64 answer_budget;
    u64 event_budgets[4]; /* by enum event_kind */
    u64 crowded_until;    /* jiffies: until then it also looks in the map `crowd` */
} __attribute__((aligned(64)));

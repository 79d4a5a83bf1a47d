/*
 * A question for the decision program, and its answer. The caller fills its own entry of the map
 * `decisions` and test-runs the program `decide` with that entry's index as the only argument.
 */
#pragma once

#include "address.h"
#include "reply.h"

#define DECISION_HEAD_MAX 65536

enum decision_kind {
    DECISION_REQUEST, /* judge `head` by the request rules of `port` */
    DECISION_NAMED,   /* charge `client`, an address or a digest, under `rule` */
};

enum decision_outcome {
    OUTCOME_ADMITTED, /* after `delay_ns`, under a leaky bucket */
    OUTCOME_LIMITED,
    OUTCOME_DENIED, /* by a list or a ban */
    OUTCOME_MALFORMED,
};

struct decision {
    /*
     * For a request, the peer of the proxy that asks. When that is a trusted proxy, the client is
     * taken from `head`. The program leaves here whom it judged.
     */
    struct address client;
    struct address server; /* zero when unknown, which matches every rule's `address` */
    u64 cost;              /* 0 only looks */
    u32 head_size;
    u16 port;
    u8 rule;
    u8 kind;

    u8 outcome;
    u16 quota; /* the one that refused, or the one with least left; NO_QUOTA if no rule matched */
    u64 delay_ns;
    struct reply_facts reply; /* for that quota's template */

    u8 head[DECISION_HEAD_MAX]; /* an HTTP/1.1 request head */
};

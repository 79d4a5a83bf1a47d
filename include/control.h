/* The one record in the map `control`: an instance's identity, and what changes between reloads. */
#pragma once

#include "hash.h"

/* The layout of everything that is pinned. */
#define STATE_VERSION 1

#define SPAN_KEY_WORDS 256

enum port_state {
    PORT_FOLLOWED = 1 << 0,  /* it has had a flow or a divert, which outlives its rule */
    PORT_ANSWERS = 1 << 1,   /* the server's packets have been seen to leave it */
    PORT_ONE_WAY = 1 << 2,   /* a probe of it got no answer that we could see */
    PORT_CALLS_OUT = 1 << 3, /* the host has begun a conversation from it, in any protocol */
};

struct control {
    u32 version; /* first in every version */
    /*
     * Its low bit names the live config. Any step voids the cached verdicts, so a step of two
     * does only that.
     */
    u32 generation;
    struct hash_seed seed;
    u64 tick_ns;        /* the length of a jiffy */
    u64 wall_offset_ns; /* CLOCK_REALTIME less CLOCK_MONOTONIC */
    u64 network_namespace;
    /* The host's end of the responder's veth, and the MAC address of the far end. */
    u32 responder_ifindex;
    u8 responder_mac[6];
    bool responder_full; /* set by the agent while it can take no more connections */
    bool responder_tls_full;
    bool detaching;               /* no new splice may begin */
    u64 flows;                    /* entries in the map `flows` */
    u64 bans_until;               /* when the last entry of `bans` ends, in seconds */
    u64 overflowed;               /* not 0 once `spare_flows` has been used */
    u8 ports[65536];              /* enum port_state */
    u64 span_key[SPAN_KEY_WORDS]; /* random */
    u64 agent_counters[32];       /* for other commands to read */
};

/* Values of skb->mark on packets that we send ourselves. */
enum mark {
    MARK_OURS = 0x42900001,    /* to be left alone */
    MARK_ABORT = 0x42900002,   /* sent by `detach` as if from the client: reset both ends */
    MARK_RELEASE = 0x42900003, /* a packet whose wait in the queue is over */
};

/* Slots of the sockmap `listeners`. An empty slot tells the datapath that the agent is gone. */
enum listener {
    LISTENER_PLAIN,
    LISTENER_TLS,
    LISTENERS,
};

/* The records that only the datapath reads. */
#pragma once

#include <linux/bpf.h>

#include "buckets.h"
#include "connections.h"
#include "http/reader.h"
#include "http/response.h"
#include "packet.h"
#include "vocabulary.h"

#define TCP_OPTIONS_MAX 40

struct tcp_options {
    u8 bytes[64 + 16]; /* room for a masked index and the longest read after it */
    u32 size;
    u32 at;
    /* Where each option starts in `bytes`, plus one; 0 when it is absent. */
    u8 mss;
    u8 window_scale;
    u8 timestamps;
    u8 sack;
    u8 multipath;
    bool face_client; /* as the packet did when they were read */
};

/* A segment to be written over the packet at hand. */
struct segment {
    u32 seq;
    u32 ack;
    u32 payload_size; /* taken from the workspace's reply */
    u16 window;
    u8 flags;
    bool faces_client;
};

/* What is being asked of the rules. */
struct question {
    struct address client;
    struct address server;
    u64 client_hash;
    u64 cost;
    u32 decisions; /* how many to count */
    u32 bytes;
    u16 service;
    u8 stage;
    bool only_looks;
    bool can_wait;        /* someone can hold it for a leaky bucket */
    bool has_request;     /* or else every rule applies, by address */
    bool is_already_open; /* the connection is counted, but not refused */
};

/* What one rule would charge. */
struct claim {
    struct address client;
    u64 key;
    u16 quota;
    u8 table;
    bool refused;
    bool taken;
    bool owes_first;      /* its first packet was admitted with no bucket */
    bool as_known_client; /* `key` is that of the bucket for known clients */
};

/* The rules' answer, and the claim that decided it. */
struct ruling {
    struct reading reading;
    u64 delay_ns;
    u64 bucket;
    u16 quota;
    u16 claims;
    u16 coarse_claims;
    u8 table;
    u8 verdict; /* enum verdict: the one that is being counted */
    bool refused;
    bool drops;        /* a rule that refused has `action = drop` */
    bool newcomer;     /* a global rule does not know this client yet */
    bool is_unusual;   /* a claim is a dry run, or not on a token bucket */
    bool is_uncounted; /* an open connection was admitted, but a rule has yet to count it */
};

enum halt {
    HALT_NONE,
    HALT_WITHHOLD, /* the rest of the segment must wait */
    HALT_REFUSED,
    HALT_DELAYED,
    HALT_RESET, /* refused, in a protocol that we cannot answer */
    HALT_ABORT,
};

/* How far the reading of one segment has come. Sequence numbers are the server's. */
struct progress {
    u32 start;
    u32 end;
    u32 window_seq;   /* of the window's first byte */
    u32 request_seq;  /* where the request being read begins, or this window if that is later */
    u32 passable_end; /* what lies before this may go up */
    u32 wire_size;    /* of each of the segments that were merged into this one */
    u8 halt;
    u8 standing; /* the sender's */
    bool can_wait;
    bool ack_is_news;
    bool window_open;
    bool in_forwarded;
    bool whole_head; /* the segment begins with the request being read */
};

/* Whom a proxy's request is from, as far as its head has been read. */
struct forwarding {
    struct address client;
    bool names_client;
};

enum sighting_kind {
    SIGHTING_NONE,
    SIGHTING_SYN,      /* an admitted SYN, so that its retransmissions go free */
    SIGHTING_INBOUND,  /* an admitted datagram, so that its answer is not taken for a call */
    SIGHTING_OUTBOUND, /* the host called out, so the replies go free */
};

/* A lossy note about a connection. Losing one costs a client at most one extra charge. */
struct sighting {
    u32 tag;
    u16 detail; /* for a SYN, a digest of its sequence number; else when it was seen, in seconds */
    u8 kind;
    u8 credits : 7;
    u8 newcomer : 1;
};

/* Budgets for answering one client: each is the time at which it will be whole again. */
struct allowance {
    u64 unanswered;
    u64 plain;
    u64 tls;
};

/* Shared by the buckets whose keys begin alike. */
struct first_sighting {
    u16 print;        /* of the last key that was admitted with no bucket */
    u16 marked_until; /* the period in which they will all be full again; 0 for never marked */
};

#define SIGHTING_BITS 16
#define FIRST_SIGHTING_BITS 18
#define ALLOWANCE_BITS 14

/* Direct-mapped tables, which a flood can overwrite but cannot make slow. */
struct sightings {
    struct sighting connections[1 << SIGHTING_BITS];
    struct first_sighting first_sightings[1 << FIRST_SIGHTING_BITS];
    struct allowance allowances[1 << ALLOWANCE_BITS];
};

/* For each first sighting's slot, the bits of the buckets that have marked it; 0 for anyone's. */
struct markers {
    u8 bits[1 << FIRST_SIGHTING_BITS];
};

/* A connection that the client has yet to prove its own. */
struct handshake {
    u32 first_ack; /* the client may acknowledge from here to `sent_seq` */
    u32 sent_seq;
    u32 acked_seq;
    u32 probed_at_ms;
    u16 window;
    u16 mss;
    bool probed_again;
    bool given_up;
    bool server_answered;
    bool server_spoke;
    bool adopted; /* it began before we looked */
    bool newcomer;
};

/* Bytes that were read but that the server has yet to acknowledge. */
struct span {
    u32 start;
    u32 end;
    u32 digest;
};

#define FLOW_SPANS 8 /* in the flow itself; the rest go to the map `span_blocks` */
#define BLOCK_SPANS 16

struct span_block {
    struct span spans[BLOCK_SPANS];
};

enum flow_mode {
    FLOW_UNREAD,  /* no rule asks for its requests */
    FLOW_HUNTING, /* for a request boundary */
    FLOW_HTTP,
    FLOW_OPAQUE, /* a tunnel, or not HTTP */
};

enum hold {
    HOLD_NONE,
    HOLD_REFUSED, /* the request just read is over its limit, and is asked about again */
    HOLD_DELAYED, /* it was admitted, from `release_at` */
};

/* The 429s that were written into a connection. */
struct splice {
    u32 swallowed; /* bytes of refused requests */
    u32 injected;  /* bytes of replies */
    u32 last_swallowed;
    u32 last_injected;
    /* Where the last reply went, in the server's numbers. */
    u32 client_seq;
    u32 server_seq;
    u32 injected_earlier; /* at other places than that */
    u16 quota;
    bool unacknowledged;
    struct reply_facts reply;
};

/*
 * A proven TCP connection. Sequence numbers are the server's. Ingress and egress may run at once,
 * so each field has one writer.
 */
struct flow {
    struct flow_identity identity;
    u64 seen_at;
    u64 open_buckets[MAX_OPEN_RULES];

    /* Written by egress. */
    u32 sent_seq;
    u32 acked_seq;
    u32 response_seq; /* responses have been followed up to here */
    u32 responses;
    u32 uncounted; /* responses seen while hunting */
    u16 window;
    bool server_spoke;
    bool server_closed;
    bool tunnel_accepted;
    bool responses_lost;
    bool response_endless;
    struct http_response_reader response;

    /* Written by ingress, and from `read_seq` on only under `busy`. */
    u32 counted_under; /* the generation that `open_buckets` belongs to */
    u32 server_syn;
    u32 client_ack;
    u32 client_end;
    u16 mss;
    bool client_closed;
    bool adopted;
    u64 busy;
    u32 read_seq;
    u32 requests;
    u32 sent_at_request; /* `sent_seq` when the last one was admitted */
    u64 head_requests;   /* bit `n % 64` is set if request n is a HEAD */
    u32 uncounted_paid;
    u32 held_seq;
    u64 release_at;
    u8 mode;
    u8 hold;
    u8 unverifiable; /* retransmissions in a row that could not be checked */
    bool pipelining;
    bool awaiting_tunnel;
    bool asked_connect;
    bool asked_h2c;
    bool said_http2;
    bool is_ending; /* its reader has seen bytes that must never go up */
    bool is_spare;
    bool has_rival; /* a refused SYN has come from the same port */
    struct forwarding forwarding;
    struct splice splice;
    u32 first_span;
    u32 next_span;
    u32 spans_end; /* where the last one ends */
    struct span spans[FLOW_SPANS];
    struct http_reader reader;
};

struct flow_entry {
    /* The kernel gives up looking for the timer if it meets a bit field, but it skips unions. */
    union {
        struct flow flow;
    };
    struct bpf_timer timer;
};

#define MAX_FRAME_HEADERS 128

/* Scratch for one run of a program. It lives in a map since the stack is too small. */
struct workspace {
    struct packet packet;
    u32 cpu; /* index into `cpus` and `workspaces` */
    u32 generation;
    struct question question;
    struct ruling ruling;
    u32 next_rule; /* of the service, while claims are gathered */
    struct claim claims[MAX_RULES];
    struct instant now;
    struct reading reading;
    struct range range;
    struct bucket spare_bucket;    /* stands in for a bucket that is not kept */
    struct meter_log empty_log;    /* never written */
    struct span_block empty_block; /* likewise */
    struct claim side_claim;       /* for a bucket that a rule keeps beside its clients' own */
    struct client_event event;
    struct ban ban;
    struct http_request request;
    struct progress progress;
    struct tcp_options options;
    struct segment segment;
    u32 window_used; /* the most bytes that it has held since it was wiped */
    struct http_window window;
    struct http_reader reader;
    u8 headers[MAX_FRAME_HEADERS] __attribute__((aligned(8)));
    struct reply_buffer reply;
    u64 reply_sum;
    u64 rendered_from; /* the generation and quota of `reply` */
    struct reply_facts rendered;
    struct divert divert;
    struct handshake handshake;
    struct forwarding forwarding;
    struct forwarding no_forwarding; /* never written */
    u64 tail_sum;
    struct flow_entry fresh;
} __attribute__((aligned(64)));

_Static_assert(offsetof(struct workspace, headers) + MAX_FRAME_HEADERS ==
                   offsetof(struct workspace, reply.text),
               "they make one frame");

/* What the datapath keeps for TCP connections. Keys come from connection_key(). */
#pragma once

#include "hash.h"
#include "reply.h"

/* As the client dials it. Ports are in host order. */
struct endpoints {
    struct address client;
    struct address server;
    u16 client_port;
    u16 server_port;
};

/* What all of a client's packets to one server address share. */
INLINE u64 pair_hash(u64 client_hash, const struct endpoints *ends)
{
    return client_hash + (ends->server.low + ends->server.high * client_hash) * HASH_MULTIPLIER;
}

INLINE u64 connection_key_from(u64 pair, const struct endpoints *ends)
{
    return pair ^ ((u64)ends->client_port << 16 | ends->server_port) * HASH_MULTIPLIER;
}

INLINE u64 connection_key(const struct hash_seed *seed, const struct endpoints *ends)
{
    return connection_key_from(pair_hash(hash_address(seed, &ends->client), ends), ends);
}

#define LOOPBACK_IFINDEX 1
#define MAX_VLAN_TAGS 2

/* The way back to a client. */
struct link {
    u32 ifindex;
    u8 server_mac[6];
    u8 client_mac[6];
    bool has_ethernet;
    u8 tag_count;
    struct vlan_tag {
        __be16 protocol;
        u16 control;
    } tags[MAX_VLAN_TAGS]; /* the outer one first */
};

enum divert_mode {
    DIVERT_PLAIN, /* to the responder */
    DIVERT_TLS,
    DIVERT_KERNEL,   /* answered by the datapath itself */
    DIVERT_SILENCED, /* over, and not answered */
    DIVERT_QUEUED,   /* its SYN waits until `admitted_at` */
};

/* In the map `diverts`: a refused connection, which the application must not see. */
struct divert {
    struct link link;
    u16 quota;       /* the rule or plan that refused; NO_QUOTA for a list */
    u64 admitted_at; /* when the client may come back, in nanoseconds of CLOCK_MONOTONIC */
    u64 deadline;    /* nothing is answered after this */
    u64 bytes;       /* received from the client */
    u32 client_syn;  /* the sequence number of its SYN */
    u32 reply_seq;   /* where the reply begins */
    u16 mss;
    u8 resent_syns;
    u8 mode;
    bool proven; /* the client completed the handshake */
    bool replied;
    struct reply_facts reply;
};

#define NO_QUOTA 0xffff

/* The start of every entry in the map `flows`; the rest is the datapath's own. */
struct flow_identity {
    struct endpoints ends;
    struct link link;
    bool spliced; /* its sequence numbers are shifted, so it cannot outlive the datapath */
};

/*
 * A packet that waits its turn goes down the responder's veth with this in place of its MAC
 * addresses. The agent sends it back unchanged when the wait is over.
 */
struct queue_ticket {
    u8 magic[4];
    u32 unused;
    u32 due_us; /* the low bits of CLOCK_MONOTONIC */
};

#define QUEUE_MAGIC "\x02que"

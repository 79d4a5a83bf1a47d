/*
 * The rules as the datapath reads them. The map `configs` holds two of these, and the low bit of
 * `control.generation` names the live one. A change fills the other and then steps the generation,
 * so rules, lists and plans change in one store.
 */
#pragma once

#include "http/request.h"
#include "limiter.h"
#include "ranges.h"
#include "reply.h"
#include "vocabulary.h"

#define MAX_QUOTAS 512 /* a rule's own has the index of the rule's slot; the plans' follow */
#define MAX_SERVICES 1024
#define MAX_DESTINATIONS 4096
#define MAX_PATTERNS 4096
#define MAX_BLOBS 16
#define PORTS 65536

#define PERIOD_SHIFT 33 /* a period is 8.6 s of CLOCK_MONOTONIC */
#define MAX_FILL_PERIODS 0x7000

/* A run of entries in one of the config's pools. An empty run matches everything. */
struct run {
    u16 first;
    u16 count;
};

/* How much a rule, or one of its plans, lets a client have. */
struct quota {
    struct rate rate; /* for open connections only `rate.limit` is read */
    u64 salt;         /* the same for as long as its buckets keep their meaning; 0 when unused */
    u16 rule;
    u16 fill_periods; /* more than any of its buckets takes to fill; 0 if too long, or never */
    bool shared;      /* one bucket, at address zero, for all: `key = global` or a shared plan */
    bool coarse; /* a packet or byte token bucket whose burst holds four kernel ticks of refill */
};

/* A rule keeps its slot, and so its counters, for as long as it keeps its name. */
struct rule {
    struct address ipv4_mask;
    struct address ipv6_mask;
    u8 count;      /* enum count */
    u8 key;        /* enum key */
    u8 key_source; /* for a header, cookie or query key: which of the request's digests */
    u8 action;     /* enum action */
    bool has_certificate;
    bool fleet;
    struct run destinations;
    struct run methods;
    struct run hosts;
    struct run paths;
    struct range_table members;
    u32 retry_jitter_seconds;
    u32 ban_seconds; /* 0 when the rule bans nobody */
    struct rate ban_after;
};

/* The moments at which rules are asked. */
enum stage {
    STAGE_PACKET, /* packets and bytes */
    STAGE_CONNECTION,
    STAGE_OPEN,
    STAGE_REQUEST,
    STAGES,
};

enum service_flag {
    /* A connection rule rejects or queues, or an open-connection rule rejects: TC judges SYNs. */
    SERVICE_ANSWERS = 1 << 0,
    /*
     * TC follows its connections. That takes TCP and: requests on http, open connections, or a
     * global packet, byte or connection rule.
     */
    SERVICE_TRACKED = 1 << 1,
    SERVICE_READ = 1 << 2,   /* http with a request rule */
    SERVICE_BANS = 1 << 3,   /* a rule has ban-after */
    SERVICE_QUEUES = 1 << 4, /* a rule is a leaky bucket */
    /* A request rule must see the request to judge it, or does more than reject it. */
    SERVICE_SELECTS = 1 << 5,
};

/* All ports that have the same rules and protocol. Service 0 has no rules. */
struct service {
    /* Its rules of stage s are rules[stage_start[s]] up to rules[stage_start[s + 1]]. */
    u16 stage_start[STAGES + 1];
    u8 protocol; /* enum protocol */
    u8 flags;
    u8 rules[MAX_RULES];
};

enum list_source {
    LIST_FILE,    /* allow, deny and trusted-proxies */
    LIST_COMMAND, /* `xdp429 allow` and `xdp429 ban` */
    LIST_SOURCES,
};

/* Bytes in a blob, which only userspace reads. */
struct document {
    u32 blob;
    u32 size;
};

enum document_kind {
    DOCUMENT_RULES,
    DOCUMENT_FILE_LISTS,
    DOCUMENT_COMMAND_LISTS,
    DOCUMENT_MEMBERS,
    DOCUMENT_KINDS,
};

struct config {
    struct range_table lists[LIST_SOURCES];
    bool has_lists;
    bool has_tcp_rules;
    bool has_udp_rules;
    u16 icmp_service;
    u16 other_service; /* what has no port and is not ICMP; only `any` names it */
    u16 first_ephemeral_port;
    u16 last_ephemeral_port;
    u16 tcp_services[PORTS];
    u16 udp_services[PORTS];
    struct service services[MAX_SERVICES];
    struct rule rules[MAX_RULES];
    struct quota quotas[MAX_QUOTAS];
    struct prefix destinations[MAX_DESTINATIONS];
    struct http_pattern patterns[MAX_PATTERNS];
    struct http_interest interest;
    struct reply_origins origins;
    struct reply_template replies[MAX_QUOTAS];
    struct reply_template denied_reply; /* the 403 for a listed client behind a proxy */
    struct document documents[DOCUMENT_KINDS];
};

/*
 * The rules as the operator wrote them, in plain structs. In a ruleset that rules/ruleset.h hands
 * out, every default is filled in and everything inherited is copied down, so a reader takes each
 * field as it stands. The ruleset owns all that it points to.
 */
#pragma once

#include "address.h"
#include "vocabulary.h"

#define NAME_LENGTH_MAX 48 /* of a rule or plan: letters, digits, '-', '_' and '.' */
#define MAX_INTERFACES 64
#define MAX_LIST_ENTRIES 4000000 /* in one list */
#define MAX_MEMBERS 1000000      /* in one plan */
#define MAX_SECTION_KEYS 40

/* For arithmetic that must be exact. */
typedef unsigned __int128 wide;

struct strings {
    const char **items;
    size_t count;
};

/* Host bits are clear. A key's digest is a /128 in DIGEST_SPACE. */
struct prefixes {
    struct prefix *items;
    size_t count;
};

/* Where a section and each of its keys were written. For rules/ alone. */
struct origin {
    unsigned line;
    bool given[MAX_SECTION_KEYS];
    unsigned lines[MAX_SECTION_KEYS];
};

struct clients {
    struct prefixes prefixes;
    struct strings keys; /* secret key values, until ruleset_digest_keys moves them to `prefixes` */
};

/* The allow list, deny list or trusted proxies, or a plan's members. Only members have keys. */
struct client_list {
    struct clients written; /* in the rules file itself */
    struct strings files;   /* absolute paths */
    struct clients read;    /* from `files`; empty until ruleset_read_lists */
};

struct port_range {
    u16 first;
    u16 last;
    enum protocol protocol; /* never PROTOCOL_OTHER */
};

/* `any` and `none` each stand alone. No port is both http and https, in any rules. */
struct ports {
    struct port_range *ranges;
    size_t count;
    bool icmp;
    bool any; /* all but settings.ssh_ports; only TCP if the rule counts connections of any kind */
    bool none;
};

/* `amount` per `window_ns`. Open connections have no window. Bits are already turned to bytes. */
struct limit {
    u64 amount;
    u64 window_ns;
    bool bytes;
    const char *noun; /* what it says it counts, as in "5 packets/s": one of count_names, or NULL */
};

struct key_spec {
    enum key kind;
    const char *name; /* of the header, cookie or query parameter; otherwise NULL */
};

enum retry_after_form {
    RETRY_AFTER_SECONDS,
    RETRY_AFTER_DATE,
};

enum quota_headers {
    QUOTA_HEADERS_RATELIMIT,   /* RateLimit-Limit, -Remaining and -Reset */
    QUOTA_HEADERS_X_RATELIMIT, /* X-RateLimit-Limit, -Remaining and -Reset */
    QUOTA_HEADERS_IETF,        /* RateLimit and RateLimit-Policy */
    QUOTA_HEADERS_NONE,
};

struct reply_options {
    enum retry_after_form retry_after;
    u32 retry_jitter_seconds;
    enum quota_headers quota_headers;
    u32 status;                  /* 429, 503 or 402; in `settings`, 0 when each rule chooses */
    const char *message;         /* UTF-8 on one line, or NULL for the standard one */
    struct strings headers;      /* each "Name: value": a token, and no control characters */
    struct strings cors_origins; /* each "https://host[:port]" in lower case, or the one "*" */
};

enum scope {
    SCOPE_HOST,
    SCOPE_FLEET,
};

struct rule_spec {
    const char *name;
    struct ports ports;
    struct prefixes addresses; /* empty for all, as are `methods`, `hosts` and `paths` */
    enum count count;
    struct limit limit;
    u64 burst;
    enum algorithm algorithm;
    struct key_spec key;
    u32 ipv4_prefix; /* 0 to 32 */
    u32 ipv6_prefix;
    struct strings methods; /* in upper case */
    struct strings hosts;
    struct strings paths;
    enum action action;       /* never ACTION_REJECT for packets and bytes */
    struct strings tls_certs; /* absolute paths; the nth goes with the nth of `tls_keys` */
    struct strings tls_keys;
    struct limit ban_after;
    u32 ban_seconds; /* 0 when the rule bans nobody */
    enum scope scope;
    struct reply_options reply;
    struct origin origin;
};

struct plan_spec {
    const char *name;
    const char *rule_name;
    size_t rule; /* its index in ruleset.rules, whose algorithm the plan uses */
    struct client_list members;
    bool shared;
    struct limit limit;
    u64 burst;
    struct reply_options reply; /* the rule's, with the plan's own status and message */
    struct origin origin;
};

enum attach_mode {
    MODE_AUTO,
    MODE_XDP,
    MODE_TC,
};

enum log_format {
    LOG_FORMAT_TEXT,
    LOG_FORMAT_JSON,
};

enum endpoint_kind {
    ENDPOINT_OFF,
    ENDPOINT_TCP,
    ENDPOINT_UNIX,
};

/* Where the agent listens. */
struct endpoint {
    enum endpoint_kind kind;
    struct address address;
    u16 port;
    const char *path; /* absolute, and short enough for a sockaddr_un */
};

/* redis://HOST[:PORT][/DATABASE], rediss://..., or unix:///PATH[?db=DATABASE]. */
struct fleet_server {
    enum endpoint_kind kind;
    const char *url;  /* as written; never holds a password */
    const char *host; /* a name, an address without brackets, or the socket's path */
    u16 port;
    u32 database;
    bool tls;
};

struct fleet_settings {
    struct fleet_server server;
    const char *user; /* NULL when not set, as are the files */
    const char *password_file;
    const char *ca_file;
    const char *prefix; /* "xdp429" unless set */
};

/* The [global] section. */
struct settings {
    struct strings interfaces;
    enum attach_mode mode;
    struct endpoint metrics;
    struct endpoint decisions;
    struct client_list allow;
    struct client_list deny;
    struct client_list trusted_proxies;
    const char *client_header;
    u32 max_clients; /* in each table */
    u32 max_connections;
    struct ports ssh_ports; /* only `ranges`, which may be empty */
    enum log_format log_format;
    const char *user; /* whom the agent runs as; NULL when not set */
    struct fleet_settings fleet;
    struct reply_options reply;
    struct origin origin;
};

struct ruleset {
    struct settings settings;
    struct rule_spec rules[MAX_RULES];
    size_t rule_count;
    struct plan_spec plans[MAX_PLANS];
    size_t plan_count;
    const char *source; /* what messages call it: the file's name as given, or NULL */
    struct pool *pool;  /* owns the strings and arrays */
};

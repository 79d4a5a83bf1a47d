/*
 * What the rules need to know of a request, and how they match it.
 *
 * Methods, hosts and paths are compared by hashes that have no secret. That is safe because every
 * spelling of a thing has the same hash: a crafted collision only brings a request under one more
 * rule. Keys and origins are compared by keyed digests.
 */
#pragma once

#include "base.h"

#define HTTP_KEY_SOURCES 8
#define HTTP_NAME_MAX 72     /* bytes in the name of a header, cookie or query parameter */
#define HTTP_PATH_DEPTH 8    /* segments in a path pattern; a request may have any number */
#define HTTP_SUFFIX_LABELS 4 /* labels after the star in `*.example.org` */
#define HTTP_OPENINGS 64

#define HTTP_METHOD_GET 0x746567ULL    /* "get" */
#define HTTP_METHOD_HEAD 0x64616568ULL /* "head" */

enum http_request_flag {
    HTTP_IS_HEAD = 1 << 0,
    HTTP_IS_CONNECT = 1 << 1,
    HTTP_IS_UPGRADE = 1 << 2,
    HTTP_IS_H2C_UPGRADE = 1 << 3, /* comes with HTTP_IS_UPGRADE */
    HTTP_IS_1_0 = 1 << 4,
    HTTP_IS_0_9 = 1 << 5, /* comes with HTTP_IS_1_0 */
    HTTP_WILL_CLOSE = 1 << 6,
    HTTP_HAS_BODY = 1 << 7,
    HTTP_IS_CHUNKED = 1 << 8, /* comes with HTTP_HAS_BODY */
    HTTP_PREFERS_HTML = 1 << 9,
    HTTP_IS_PREFLIGHT = 1 << 10,
    /* Servers disagree about what the request names, so it matches every pattern. */
    HTTP_ANY_HOST = 1 << 11,
    HTTP_ANY_PATH = 1 << 12,
};

struct http_request {
    u64 method;
    u64 host;
    u64 origin; /* 0 for none */
    u64 keys[HTTP_KEY_SOURCES];
    u64 path[HTTP_PATH_DEPTH];             /* path[n] covers the first n + 1 segments */
    u32 host_suffixes[HTTP_SUFFIX_LABELS]; /* host_suffixes[n] covers the last n + 1 labels */
    u32 path_depth;
    u16 flags;
    u8 host_labels;
    u8 keys_present; /* bit n is set when keys[n] holds a digest */
};

struct http_pattern {
    u64 hash;
    u32 depth; /* a path's segments, or the labels after a host's star */
};

enum http_want {
    HTTP_WANT_HOST = 1 << 0,
    HTTP_WANT_PATH = 1 << 1,
    HTTP_WANT_ORIGIN = 1 << 2,
};

enum http_place {
    HTTP_IN_HEADER,
    HTTP_IN_COOKIE,
    HTTP_IN_QUERY,
    HTTP_PLACES,
};

struct http_digest_key {
    u64 words[2];
};

/* In lower case, and padded with zeros. */
struct http_name {
    u64 words[HTTP_NAME_MAX / 8];
    u32 size;
};

/* A header line is worth reading if its first eight bytes, folded and masked, equal `value`. */
struct http_opening {
    u64 mask;
    u64 value;
};

/* What to look for in requests. user/rules/patterns.h builds it. */
struct http_interest {
    struct http_digest_key digest_key;
    u8 wants;
    u8 sources_in[HTTP_PLACES]; /* bit n is set when key source n is found in that place */
    u8 host_source;             /* one more than the source that is the Host header; 0 for none */
    bool client_header_is_rfc7239;
    struct http_opening openings[HTTP_OPENINGS];
    struct http_name client_header;
    struct http_name sources[HTTP_KEY_SOURCES];
};

/* Frameworks answer HEAD by running the route for GET. */
INLINE bool http_method_matches(const struct http_request *request,
                                const struct http_pattern *pattern)
{
    return request->method == pattern->hash ||
           (request->method == HTTP_METHOD_HEAD && pattern->hash == HTTP_METHOD_GET);
}

INLINE bool http_host_matches(const struct http_request *request,
                              const struct http_pattern *pattern)
{
    if (request->flags & HTTP_ANY_HOST)
        return true;
    if (!pattern->depth)
        return request->host == pattern->hash;
    return request->host_labels > pattern->depth &&
           request->host_suffixes[within(pattern->depth - 1, HTTP_SUFFIX_LABELS)] == pattern->hash;
}

INLINE bool http_path_matches(const struct http_request *request,
                              const struct http_pattern *pattern)
{
    if (request->flags & HTTP_ANY_PATH || !pattern->depth)
        return true;
    return request->path_depth >= pattern->depth &&
           request->path[within(pattern->depth - 1, HTTP_PATH_DEPTH)] == pattern->hash;
}

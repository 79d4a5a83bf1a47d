/*
 * Turns the operator's text into what the HTTP reader compares. It runs the reader itself over the
 * text, so the two cannot disagree. Each function that can fail reports why and returns -EINVAL.
 */
#pragma once

#include "http/request.h"

int pattern_compile_method(const char *text, struct http_pattern *pattern);
/* `example.org`, `*.example.org`, or an address. */
int pattern_compile_host(const char *text, struct http_pattern *pattern);
int pattern_compile_path(const char *text, struct http_pattern *pattern);

/* Starts an interest in nothing but what every request needs. */
void interest_init(struct http_interest *interest, const struct http_digest_key *key);

/* `wants` are bits of enum http_want: set those that any rule has a pattern, or CORS, for. */
void interest_want(struct http_interest *interest, unsigned wants);

/* Returns the source's index into a request's keys. Asking again gives the same index. */
int interest_add_source(struct http_interest *interest, enum http_place place, const char *name);

int interest_set_client_header(struct http_interest *interest, const char *name);

/* What a request's `origin` holds when its Origin header is `origin`. */
u64 pattern_origin_hash(const struct http_digest_key *key, const char *origin);

/*
 * What a request's `keys` hold for this value, which is given as the application sees it: with no
 * percent-encoding or cookie quotes. A leading `Bearer` makes no difference.
 */
u64 pattern_key_digest(const struct http_digest_key *key, const char *value);

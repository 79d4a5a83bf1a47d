/* The words of each reply, compiled into the templates that reply.h renders. */
#pragma once

#include "http/request.h"
#include "reply.h"
#include "rules/model.h"

/*
 * The template of `plan`, or of `rule` itself when `plan` is NULL. Its CORS origins are added to
 * `origins`, which starts zeroed and serves all templates; `key` hashes them. Reports a reply that
 * is too long or a header that may not be set, and returns -EINVAL.
 */
int reply_compile(struct reply_template *template, struct reply_origins *origins,
                  const struct http_digest_key *key, const struct rule_spec *rule,
                  const struct plan_spec *plan);

/* The 403 for a listed client behind a proxy. Of the global options it takes the CORS origins. */
int reply_compile_denied(struct reply_template *template, struct reply_origins *origins,
                         const struct http_digest_key *key, const struct reply_options *options);

#define REPLY_MAX_HEADERS 48

/* A reply taken apart for an HTTP server. The headers include Date and Content-Length. */
struct reply_parts {
    unsigned status;
    size_t header_count;
    struct reply_header {
        const char *name;
        const char *value;
    } headers[REPLY_MAX_HEADERS];
    const char *body;
    size_t body_size;
};

/* Cuts up the rendered reply in place. The parts point into `buffer`. */
void reply_split(struct reply_buffer *buffer, struct reply_parts *parts);

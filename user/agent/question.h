/*
 * Turns a call to the decision endpoint into a question for the kernel. Proxies copy the client's
 * headers, and some its query, so whatever a client must not choose comes from the path, or from a
 * header that the proxy overwrites.
 *
 * Each function returns NULL, or a sentence that tells the caller what is wrong.
 */
#pragma once

#include "agent/http.h"
#include "datapath/live.h"

/* A proxy asks about a request. `target` is PORT or PORT/ADDRESS, as the client dialled them. */
const char *question_about_request(const struct http_call *call, const char *target,
                                   struct decision *decision);

/* An application spends from the rule in this slot. The query has `key` or `client`, and `cost`. */
const char *question_about_rule(const struct http_call *call, const struct instance *instance,
                                const struct rule_spec *rule, u16 slot, struct decision *decision);

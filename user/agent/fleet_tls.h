/* TLS to the fleet's server. hiredis has it from version 1.0, and then the build defines it in. */
#pragma once

#include "rules/model.h"

struct redisContext;

/* Whether this binary can reach a rediss:// server with these settings. */
int fleet_tls_check(const struct fleet_settings *settings);

/* Shakes hands, and checks the certificate's name. Returns NULL, or what went wrong. */
const char *fleet_tls_start(struct redisContext *context, const struct fleet_settings *settings);

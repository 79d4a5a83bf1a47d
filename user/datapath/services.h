/* Groups ports into services: the ports that have the same rules and protocol. */
#pragma once

#include "config.h"
#include "rules/model.h"

/* `config` has no services yet. ruleset->rules[i] is in slot `slots[i]`. */
int services_compile(const struct ruleset *ruleset, const u16 *slots, struct config *config);

/* Keeps an operator from cutting off the SSH session that they are typing in, short of --force. */
#pragma once

#include "cli/command.h"
#include "datapath/instance.h"

/* Makes the handle refuse a change of the lists that would deny the session's client. */
void ssh_guard_lists(const struct invocation *invocation, struct instance *instance);

/* Refuses `rules` if they would choke the session. With `keeps_lists`, the live lists will stay. */
int ssh_guard_rules(const struct invocation *invocation, const struct instance *instance,
                    const struct ruleset *rules, bool keeps_lists);

/* Refuses to take `clients` off the allow list if only that keeps the session from being choked. */
int ssh_guard_unallow(const struct invocation *invocation, const struct instance *instance,
                      const struct prefixes *clients);

/* The clients that a command names. */
#pragma once

#include "cli/command.h"
#include "datapath/instance.h"

struct named_clients {
    struct clients clients;
    struct pool *pool;
};

#define AUTO_NAMED_CLIENTS CLEANUP(named_clients_free)

/*
 * Reads the operands from `first` on, and --from; there is at least one client. Call it before
 * taking the command lock, since it may wait for standard input.
 */
int named_clients_read(const struct invocation *invocation, size_t first, bool file_has_keys,
                       struct named_clients *named);

/* Turns their key values to digests, and returns them all. */
const struct prefixes *named_clients_resolve(struct named_clients *named,
                                             const struct instance *instance);

void named_clients_free(struct named_clients *named);

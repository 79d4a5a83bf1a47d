/* The steps of opening an instance, for attach and detach, which meet it half made. */
#pragma once

#include "datapath/instance.h"

/* A handle on the instance's directory, locked, made if need be, and with nothing mapped. */
int handle_open_directory(const char *name, struct instance **instance);

/*
 * Opens and maps what is pinned. Unreported, it returns -ENOENT if some of that is missing, and
 * -EPROTO if it has another version's layout.
 */
int handle_map(struct instance *instance);
void handle_unmap(struct instance *instance);

/* Whether the caller is in the network namespace that the instance's interfaces are in. */
bool handle_is_at_home(const struct instance *instance);

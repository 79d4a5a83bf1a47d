/* The allow list, deny list and trusted proxies that a rules file gives. */
#pragma once

#include "datapath/entries.h"
#include "datapath/instance.h"
#include "rules/model.h"

/*
 * Public blocklists carry the private ranges, so a deny file's entries that hold one of this host's
 * own addresses are left out, with a warning.
 */
int file_lists_gather(const struct settings *settings, struct entries *entries);

/* Does the same for addresses that came later, as DHCP's may at boot. It needs the lock. */
int file_lists_follow_addresses(struct instance *instance);

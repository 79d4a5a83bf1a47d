/* Tells callers on this machine, containers included, from those on the network. */
#pragma once

#include "address.h"

/*
 * True for an address of this host, and for a neighbour on a bridge that has nothing but
 * containers and virtual machines on it.
 */
bool caller_is_local(const struct address *caller);

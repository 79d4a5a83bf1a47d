/* The datapath's side of the responder: where refused connections go, and why each was refused. */
#pragma once

#include "connections.h"
#include "datapath/instance.h"

/*
 * Hands every port of the responder's namespace to its listeners, for as long as `*link` is open.
 * If it is already open, the new program takes over from the old.
 */
int responder_steer(const struct instance *instance, int namespace, int *link);

/* Begins diverting down the veth that has this end on the host, and `mac` at the other. */
int responder_publish(const struct instance *instance, u32 ifindex, const u8 mac[6],
                      const int listeners[LISTENERS]);

/* Leaves the kernel to answer by itself. */
void responder_withdraw(const struct instance *instance);

/* While a listener is full, the kernel diverts nothing more to it. */
void responder_set_full(const struct instance *instance, enum listener listener, bool full);

/* -ENOENT, unreported, for a connection that is not diverted. */
int responder_find_divert(const struct instance *instance, const struct endpoints *ends,
                          struct divert *divert);

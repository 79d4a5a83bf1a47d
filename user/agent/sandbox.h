/*
 * The responder's private network namespace. Its one link is a veth from the host, every address
 * is local in it, and the datapath hands every port to its listeners. The host's firewall and NAT
 * never see these connections. It lasts only as long as the agent's descriptors.
 */
#pragma once

#include "datapath/instance.h"

struct sandbox {
    int namespace;
    u32 host_ifindex; /* 0 until the veth exists */
    int listeners[LISTENERS];
    int queue;    /* a packet socket for what waits under a leaky bucket */
    int steering; /* keeps the program that picks a listener attached */
};

#define SANDBOX_CLOSED ((struct sandbox){-1, 0, {-1, -1}, -1, -1})

int sandbox_open(struct sandbox *sandbox, const char *instance_name);

/* Has the datapath divert to it. Call it again when the instance has new programs. */
int sandbox_connect(struct sandbox *sandbox, const struct instance *instance);

/* False if someone has deleted the veth. */
bool sandbox_is_linked(const struct sandbox *sandbox);

void sandbox_close(struct sandbox *sandbox);

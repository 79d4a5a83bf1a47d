/* What the kernel says about interfaces and their filters. It needs no privilege. */
#pragma once

#include <net/if.h>

#include "base.h"

struct device {
    char name[IF_NAMESIZE];
    char kind[16]; /* "veth", "vlan"; empty for hardware and lo */
    unsigned ifindex;
    unsigned parent; /* of a VLAN or the like, if it is in this namespace */
    unsigned master; /* the bond or bridge that it is a member of */
    u16 type;        /* ARPHRD_* */
    bool has_native_xdp;
};

/* Returns -ENODEV, unreported, if there is none. */
int device_find(const char *name, struct device *device);

/* Whether it is a bridge with nothing but containers and virtual machines on it. */
bool device_is_inner_bridge(unsigned ifindex);

enum ingress_qdisc {
    QDISC_NONE,
    QDISC_CLSACT,
    QDISC_LEGACY, /* `ingress`, which has no egress hook */
};

int device_ingress_qdisc(unsigned ifindex, enum ingress_qdisc *qdisc);

/* The filters on one hook of an interface. */
struct filters {
    bool any;
    /* Of the BPF filter that has the handle asked about; `priority` is 0 if there is none. */
    u16 priority;
    u32 program_id;
    char program_name[32];
};

int device_filters(unsigned ifindex, bool egress, u32 handle, struct filters *filters);

/* Tells network namespaces apart, and is never reused. 0 if the kernel will not say. */
u64 network_namespace(void);

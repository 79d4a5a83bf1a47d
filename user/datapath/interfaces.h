/* The set of interfaces that an instance guards. */
#pragma once

#include "datapath/instance.h"
#include "datapath/netlink.h"
#include "rules/model.h"

struct devices {
    struct device items[MAX_INTERFACES];
    size_t count;
};

/* Those of `names` that exist. */
int interfaces_find(const struct strings *names, struct devices *devices);

/*
 * Fails if a packet would cross two of `devices`, and so be charged twice, or if one of `names` is
 * neither among them nor among `awaited`.
 */
int interfaces_check(const struct strings *names, const struct devices *devices,
                     const struct strings *awaited);

/* Fails if the caller is in another network namespace than the instance's interfaces. */
int interfaces_check_namespace(const struct instance *instance);

int interfaces_guard(const struct instance *instance, const struct pins *programs,
                     const struct devices *devices, enum attach_mode mode);

/* Releases each interface that the instance has touched, but for those in `kept`. */
int interfaces_release_others(const struct instance *instance, const struct devices *kept);

/* Forgets the interfaces that no longer exist. */
void interfaces_forget_gone(const struct instance *instance);

/* Releases those whose pins are lost, too. Returns how many of those it found. */
int interfaces_release_all(const struct instance *instance);

/* Adds the interfaces that the instance has touched, that exist, and that are not there yet. */
void interfaces_add_touched(const struct instance *instance, struct devices *devices);

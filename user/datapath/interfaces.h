/* The set of interfaces that an instance guards. */
#pragma once

#include "datapath/device.h"
#include "datapath/instance.h"
#include "rules/model.h"

struct devices {
    struct device items[MAX_INTERFACES];
    size_t count;
};

/* Those of `names` that exist. */
int interfaces_find(const struct strings *names, struct devices *devices);

/*
 * A packet that crosses two guarded devices would be charged twice. So of a VLAN and its parent, or
 * a member and its bond or bridge, only the one that sees all the traffic is guarded. This returns
 * the one of `devices` that stands guard for `device`, which is usually itself.
 */
const struct device *interfaces_sentry(const struct devices *devices, const struct device *device);

/* Fails if one of `names` is neither among `devices` nor among `awaited`. */
int interfaces_check(const struct strings *names, const struct devices *devices,
                     const struct strings *awaited);

/* Fails if the caller is in another network namespace than the instance's interfaces. */
int interfaces_check_namespace(const struct instance *instance);

int interfaces_guard(const struct instance *instance, const struct pins *programs,
                     const struct devices *devices, enum attach_mode mode);

/* Releases each interface that the instance has touched, but for the sentries of `kept`. */
int interfaces_release_others(const struct instance *instance, const struct devices *kept);

/* Releases those whose pins are lost, too. Returns how many of those it found. */
int interfaces_release_all(const struct instance *instance);

/* Adds the interfaces that the instance has touched, that exist, and that are not there yet. */
void interfaces_add_touched(const struct instance *instance, struct devices *devices);

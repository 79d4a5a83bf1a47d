/*
 * Our programs on one interface. An interface is never left unguarded on the way from one state to
 * another: egress comes before ingress, and of XDP and tc_gate the new arrives before the old goes.
 * For that instant both judge a packet, which may be charged twice.
 */
#pragma once

#include "datapath/device.h"
#include "datapath/status.h"

/* From whatever state the interface is in. After a failure, release it or guard it again. */
int hooks_guard(const struct instance *instance, const struct pins *programs,
                const struct device *device, enum attach_mode mode);

/* The interface need not exist any more, and the instance need not be mapped. */
int hooks_release(const struct instance *instance, unsigned ifindex);

/* Whether any filter of ours is on it. */
bool hooks_are_present(const struct instance *instance, unsigned ifindex);

/* GUARD_NONE unless the hooks are whole. */
enum guard hooks_guard_of(const struct instance *instance, const struct device *device);

/* Whether a change between XDP and TC was cut short, so that both are judging. */
bool hooks_overlap(const struct instance *instance, const struct device *device);

bool hooks_want_xdp(const struct device *device, enum attach_mode mode);

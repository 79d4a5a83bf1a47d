/* Tells an instance whose network namespace is gone from one that is at work in another. */
#pragma once

#include "datapath/instance.h"

/*
 * Whether it belongs to another namespace, and no interface or agent uses it. It needs the lock,
 * and may take a second. After a yes, the instance is fit only to be removed.
 */
bool instance_is_abandoned(struct instance *instance);

/* Notices list files that have changed since they were loaded. */
#pragma once

#include "datapath/instance.h"
#include "rules/model.h"

/* Whether the live lists or members differ from those of a ruleset that is read and digested. */
bool instance_lists_are_stale(const struct instance *instance, const struct ruleset *ruleset);

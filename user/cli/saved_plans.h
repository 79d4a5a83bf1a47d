/* Plans that `xdp429 plan` made. Unlike tuning, they outlast a reload and a reboot. */
#pragma once

#include "datapath/instance.h"
#include "rules/section.h"

/* Saves `plan` if it is new, or was saved before. A plan of the file's stays the file's. */
void saved_plans_update(const struct instance *instance, const struct section *plan, bool is_new);
bool saved_plans_remove(const struct instance *instance, const char *name);

/* Adds them to a valid ruleset. One that does not fit it is left out, with a warning. */
void saved_plans_restore(const struct instance *instance, struct ruleset *ruleset);

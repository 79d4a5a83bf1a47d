/* Loads the BPF code that is inside this binary. */
#pragma once

#include "datapath/instance.h"
#include "datapath/interfaces.h"
#include "rules/model.h"

/*
 * The programs use the maps that the instance has pinned, and those it lacks are made and pinned.
 * The programs themselves are left to the caller to attach and publish.
 */
int load_programs(struct instance *instance, const struct ruleset *ruleset,
                  const struct devices *devices, struct pins *programs);

/* Only the programs that are needed get loaded, so a reload may find some missing. */
bool programs_suffice(const struct pins *programs, const struct settings *settings,
                      const struct devices *devices);

/* The first sliding-log rule needs a larger table of logs, which takes new programs. */
bool logs_suffice(const struct instance *instance, const struct ruleset *ruleset);

/* Fails if `settings` ask for other sizes than an attached instance's tables have. */
int check_table_sizes(const struct instance *instance, const struct settings *settings);

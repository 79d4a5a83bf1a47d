/* Where a command's rules come from: a file, flags, or both. */
#pragma once

#include "cli/command.h"
#include "datapath/live.h"
#include "rules/ruleset.h"

struct source {
    struct ruleset *ruleset;
    char *path; /* absolute; NULL if no file was read */
};

#define AUTO_SOURCE CLEANUP(source_free)

void source_free(struct source *source);

/* Whether -c or a rule's flags say where the rules come from. */
bool source_is_named(const struct invocation *invocation);

/*
 * Loads the rules that the arguments name; failing that, those that `live` came from, if it is not
 * NULL; failing that, the default file. Then applies the arguments, reads the lists, and vets it
 * all.
 */
int source_load(const struct invocation *invocation, const struct live_rules *live,
                struct source *source);

/* The same for one file. */
int source_load_file(const struct invocation *invocation, const char *file, struct source *source);

/* Validates `ruleset`, and makes sure that the datapath has room for it. */
int source_vet(struct ruleset *ruleset);

/* Checks that a rule's certificates go with their keys. One that cannot be read only warns. */
int source_check_certificates(const struct ruleset *ruleset, const struct rule_spec *rule);

/* Adds to a file's rules what a reload keeps: the live interfaces, if the file names none. */
void source_keep_interfaces(struct ruleset *ruleset, const struct live_rules *live);

/* Such as "rule web, plan paid": the sections in which two rulesets differ. "" if none does. */
char *source_differences(const struct ruleset *one, const struct ruleset *other);

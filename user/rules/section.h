/* Changing a ruleset key by key, as the file and the flags both do. Validate it afterwards. */
#pragma once

#include "rules/keys.h"
#include "rules/report.h"

/* A view of the settings, one rule or one plan. */
struct section {
    struct ruleset *ruleset;
    enum section_kind kind;
    const char *name; /* NULL for the settings */
    void *fields;
    struct origin *origin;
};

struct section section_of_settings(const struct ruleset *ruleset);
struct section section_of_rule(const struct ruleset *ruleset, const struct rule_spec *rule);
struct section section_of_plan(const struct ruleset *ruleset, const struct plan_spec *plan);

/* Finds a rule or plan, and reports nothing. */
bool section_find(const struct ruleset *ruleset, enum section_kind kind, const char *name,
                  struct section *section);

/* Appends a rule or plan, whose name must be new. */
int section_add(struct ruleset *ruleset, enum section_kind kind, const char *name,
                struct section *section);
void section_remove(const struct section *section);

/*
 * Sets a key, or adds to it if it repeats. `directory` is where relative paths start, and `line` is
 * 0 for a flag.
 */
int section_set(const struct section *section, const struct key_definition *key, const char *value,
                const char *directory, unsigned line);

/* Puts a key back to its default. */
void section_clear(const struct section *section, const struct key_definition *key);

/* Gives `to` the value that `from` was given for a key, if it was given one. */
void section_copy_key(const struct section *from, const struct section *to,
                      const struct key_definition *key);

bool section_has(const struct section *section, const char *key_name);

/* The line of a key, or of the section if the key was not given. */
unsigned section_line(const struct section *section, const char *key_name);

/* Each item of a key's value in turn, as a new string; NULL past the last. */
char *section_item(const struct section *section, const struct key_definition *key, size_t index);

/* Its part of ruleset_print, as a new string. */
char *section_print(const struct section *section);

/* Reports a fault at a key's line, naming the section, and returns -EINVAL. */
int section_error(const struct section *section, const char *key_name, const char *format, ...)
    PRINTF_LIKE(3);

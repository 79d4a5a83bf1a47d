/* Reports as JSON: building them, reading them back, and printing them. */
#pragma once

#include <jansson.h>

#include "rules/section.h"

#define AUTO_JSON CLEANUP(json_decrefp)

/* Takes the reference. */
void print_json(json_t *value);

/* Bytes that are not UTF-8, as a file's name may have, are escaped. NULL gives null. */
json_t *json_text(const char *text);

/* FOREVER gives null. */
json_t *json_seconds(u32 seconds);

/* A member of an object; NULL or 0 if it is missing, or of another type. */
const char *string_in(const json_t *object, const char *key);
json_int_t number_in(const json_t *object, const char *key);

/* Every key with the value in force, defaults included. */
json_t *json_section(struct section section);

/* {"global": {...}, "rules": [...], "plans": [...]} */
json_t *json_ruleset(const struct ruleset *ruleset);

/* Allocations that are all freed together. Running out of memory ends the program. */
#pragma once

#include "rules/model.h"

struct pool *pool_new(void);
void pool_free(struct pool *pool);

char *pool_copy(struct pool *pool, const char *text);

/* Makes room for one more in an array that only this function has sized, or NULL. */
void *pool_grow(struct pool *pool, void *items, size_t count, size_t item_size);

void strings_add(struct pool *pool, struct strings *strings, const char *text);
void prefixes_add(struct pool *pool, struct prefixes *prefixes, struct prefix prefix);

bool strings_hold(const struct strings *strings, const char *text);

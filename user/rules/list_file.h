/* Lists of clients, as public blocklists are published and as people keep their own. */
#pragma once

#include "rules/text.h"

/* Adds an address, a prefix, a digest, or a range such as 192.0.2.5-192.0.2.9. */
int list_add(struct pool *pool, struct prefixes *list, const char *item);

/* Whether `word` is one of those, or a slip for one, and so is no key value. */
bool is_meant_as_address(const char *word);

/* Like list_add, but what is none of those is a key value. */
int members_add(struct pool *pool, struct clients *members, const char *item);

/* Adds every line. `name` is for messages. Only with `takes_keys` may a line be a key value. */
int list_parse(struct pool *pool, struct text *text, const char *name, bool takes_keys,
               struct clients *clients);

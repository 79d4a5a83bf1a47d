/* Small tools over the descriptors of maps and programs. */
#pragma once

#include <bpf/bpf.h>

#include "base.h"

/* Zeros for a descriptor that is not valid. */
struct bpf_map_info map_info(int map);
u32 program_id(int program);

/* It may delete the entry that it is shown. */
typedef void (*map_visitor)(void *context, u64 key, const void *value);

/*
 * Walks a hash map in batches, which neither start over when an entry goes nor warm an LRU entry.
 * Returns the number of entries. `visit` may be NULL.
 */
s64 map_walk(int map, map_visitor visit, void *context);

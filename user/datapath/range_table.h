/* Builds and searches the tables that include/ranges.h describes. It touches no kernel. */
#pragma once

#include "datapath/entries.h"

/* What a blob will hold. */
struct image {
    union cell *cells;
    size_t count;
    size_t capacity;
};

#define AUTO_IMAGE CLEANUP(image_free)

/* Adds enough zeroed cells for `size` bytes. They move when the image next grows. */
void *image_extend(struct image *image, size_t size);
void image_free(struct image *image);

/*
 * Each adds a table to `image`, from sorted entries, and leaves the table's `blob` to the caller.
 * In a list, a range has the latest expiry of all the entries that cover it. Among members the
 * longest prefix wins, then the last; entry.plan is the plan's quota.
 */
int range_table_of_list(struct image *image, const struct entries *list, struct range_table *table);
int range_table_of_members(struct image *image, const struct entries *members,
                           struct range_table *table);

/* The range that holds `address`, or a blank one, as the datapath would find it. */
struct range range_table_find(const union cell *cells, const struct range_table *table,
                              const struct address *address);

/* Who is in which plan. It touches no kernel. */
#pragma once

#include "datapath/compile.h"
#include "datapath/range_table.h"

/* Members that commands added outlast their plan, and count again when it comes back. */
struct members {
    struct member_plan {
        char name[NAME_LENGTH_MAX + 2];
        u16 quota; /* 0 when no live plan has this name */
        u16 rule;  /* its slot */
    } plans[2 * MAX_PLANS];
    size_t plan_count;
    struct entries entries; /* entry.plan indexes `plans` */
};

#define AUTO_MEMBERS CLEANUP(members_free)

void members_free(struct members *members);

/* An index into `plans`, or -ENOENT, unreported. */
int members_find_plan(const struct members *members, const char *name);

void members_add_all(struct entries *entries, const struct prefixes *clients, size_t plan,
                     enum member_source source);

/*
 * The members of a new ruleset: its own, and those in `previous` that commands added. With
 * `keep_read`, what was read from files comes from `previous` too.
 */
int members_of_ruleset(const struct ruleset *ruleset, const struct placement *placement,
                       const struct members *previous, bool keep_read, struct members *members);

/* Stores them at the start of `image`, and returns the size of that. */
size_t members_pack(const struct members *members, struct image *image);

/* Returns -EBADMSG, unreported, for bytes that members_pack cannot have made. None are no members.
 */
int members_unpack(const void *bytes, size_t size, struct members *members);

/* Adds to `image` a table for each rule slot. The entries are sorted. */
int members_build_tables(const struct members *members, struct image *image,
                         struct range_table tables[MAX_RULES]);

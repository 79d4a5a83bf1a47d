/* The entries of lists and of plans, as they are stored. */
#pragma once

#include "ranges.h"
#include "rules/report.h"

enum list_kind {
    LIST_ALLOW,
    LIST_DENY, /* from a command, a ban */
    LIST_TRUSTED_PROXY,
    LIST_KINDS,
};

enum member_source {
    MEMBER_WRITTEN, /* in the rules file */
    MEMBER_READ,    /* in a members file */
    MEMBER_COMMAND,
};

/* It has no padding, so entries compare as bytes. */
struct entry {
    struct address address;
    u32 until; /* seconds of CLOCK_MONOTONIC, or FOREVER */
    u16 plan;  /* of a member */
    u8 length;
    u8 kind; /* enum list_kind; of a member, enum member_source */
};

struct entries {
    struct entry *items;
    size_t count;
    size_t capacity;
};

#define AUTO_ENTRIES CLEANUP(entries_free)

void entries_add(struct entries *entries, struct entry entry);
void entries_free(struct entries *entries);

static inline struct entry entry_of(const struct prefix *client, u8 kind, u32 until)
{
    return (struct entry){client->address, until, 0, client->length, kind};
}

static inline struct prefix entry_client(const struct entry *entry)
{
    return (struct prefix){entry->address, entry->length};
}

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

/* Whether an entry from outside has a length and a kind that exist, and no host bits. */
bool entry_is_sound(const struct entry *entry);

/* By address, then the wider first, so that a prefix comes just before those inside it. */
int entry_compare(const void *a, const void *b);
void entries_sort(struct entries *entries);

/* IPv4, IPv6 and digests share one space of numbers, but a prefix holds only its own family. */
enum family {
    FAMILY_IPV6,
    FAMILY_IPV4,
    FAMILY_DIGEST,
};

enum family prefix_family(const struct prefix *prefix);
bool prefix_covers(const struct prefix *outer, const struct prefix *inner);

/* Prefixes, arranged to tell quickly whether one of them covers a client. */
struct cover {
    struct entries outermost[FAMILY_DIGEST + 1];
};

#define AUTO_COVER CLEANUP(cover_free)

struct cover cover_of(const struct prefix *prefixes, size_t count);
bool cover_holds(const struct cover *cover, const struct prefix *client);
void cover_free(struct cover *cover);

/* The index of the first of these sorted entries that starts at or after `address`. */
size_t entries_search(const struct entries *entries, const struct address *address);

static inline struct entry entry_of(const struct prefix *client, u8 kind, u32 until)
{
    return (struct entry){client->address, until, 0, client->length, kind};
}

static inline struct prefix entry_client(const struct entry *entry)
{
    return (struct prefix){entry->address, entry->length};
}

static inline struct prefix single_client(const struct address *address)
{
    return (struct prefix){*address, ADDRESS_BITS};
}

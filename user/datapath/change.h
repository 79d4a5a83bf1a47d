/*
 * A change to the rules, lists or members, made under the command lock.
 *
 * - Nothing that the live config names is written: new blobs go into spare slots, and the new
 *   config into the spare entry. So a command that dies before the generation steps has changed
 *   nothing, and one that dies after has changed everything.
 * - A program may still be reading the spare config from before the last step. Storing a blob
 *   waits for it, and every change stores one before it writes the config.
 * - Likewise, old blobs are discarded only after a wait, or a list could seem empty to a packet.
 */
#pragma once

#include "datapath/blobs.h"
#include "datapath/members.h"

struct change {
    struct instance *instance;
    struct config *config; /* what will be live; it starts as a copy of what is */
    struct image images[DOCUMENT_KINDS];
    bool replaced[DOCUMENT_KINDS];
    bool newly_taken[MAX_RULES]; /* slots whose counters start again */
};

/* Freeing a change that was not finished abandons it. */
#define AUTO_CHANGE CLEANUP(change_free)

struct change change_begin(struct instance *instance);
void change_free(struct change *change);

/* The document fills the first `size` bytes of images[kind]. */
void change_document(struct change *change, enum document_kind kind, size_t size);

/* Each sorts what it is given, and keeps the live blob if that already says the same. */
int change_lists(struct change *change, enum list_source source, struct entries *entries);
int change_members(struct change *change, struct members *members);

/* Does all that can fail. */
int change_stage(struct change *change);
void change_finish(struct change *change);

/* Both of those. */
int change_commit(struct change *change);

/*
 * Blobs: arrays that are written once. Each holds one document, followed by the range tables made
 * from it. A kind of document alternates between two slots of the map `blobs`.
 */
#pragma once

#include "datapath/instance.h"
#include "datapath/range_table.h"

/* It returns only when every program that was running has finished. */
int blob_store(const struct instance *instance, u32 slot, const struct image *image);
void blob_discard(const struct instance *instance, u32 slot);

/* Waits likewise, by storing again what the slot holds. */
void blob_wait_for_programs(const struct instance *instance, u32 slot);

/* The live config's tables and documents at one moment. They stay readable whatever changes. */
struct snapshot {
    u32 generation;
    struct range_table lists[LIST_SOURCES];
    struct range_table members[MAX_RULES];
    struct quota quotas[MAX_QUOTAS];
    struct blob {
        const union cell *cells; /* NULL when it was not asked for, or there is none yet */
        size_t size;             /* of the document */
        size_t mapped_size;
    } blobs[DOCUMENT_KINDS];
};

#define AUTO_SNAPSHOT CLEANUP(snapshot_free)

/* `kinds` has the bit 1 << kind for each document to map. `snapshot` starts as zeros. */
int snapshot_take(const struct instance *instance, unsigned kinds, struct snapshot *snapshot);
void snapshot_free(struct snapshot *snapshot);

static inline enum document_kind list_document(enum list_source source)
{
    return source == LIST_FILE ? DOCUMENT_FILE_LISTS : DOCUMENT_COMMAND_LISTS;
}

/* What the datapath has learnt about clients: their buckets, and the bans that they earned. */
#pragma once

#include "buckets.h"
#include "datapath/instance.h"

struct bucket_view {
    u64 key;
    enum bucket_table table;
    u8 aside;             /* 0 for a client's own; else SALT_STRIKES or SALT_KNOWN_CLIENTS */
    struct bucket bucket; /* `refused` includes what cached verdicts still hold */
};

typedef void (*bucket_visitor)(void *context, const struct bucket_view *view);

/*
 * Visits every bucket of a live quota. If `occupancy` is not NULL it gets the number of entries in
 * each table, those of quotas that are gone included.
 */
int instance_walk_buckets(const struct instance *instance, bucket_visitor visit, void *context,
                          u64 occupancy[BUCKET_TABLES]);

/*
 * The bucket that `quota` would charge for this address or digest, whatever its prefix and whether
 * or not it is shared. Returns -ENOENT, unreported, when there is none, which is as good as full.
 */
int instance_find_bucket(const struct instance *instance, u16 quota, const struct address *client,
                         struct bucket_view *view);

/*
 * What a client's own bucket has left, and how long its next unit must wait; not for open
 * connections. It costs a system call under a sliding log, and none otherwise.
 */
struct reading instance_read_meter(const struct instance *instance, const struct bucket_view *view);

typedef void (*ban_visitor)(void *context, const struct ban *ban);

/* Visits the automatic bans that are in force. */
int instance_walk_bans(const struct instance *instance, ban_visitor visit, void *context);

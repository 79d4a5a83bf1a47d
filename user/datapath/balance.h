/* A bucket in an operator's terms: what it has left, and how long its client must wait. */
#pragma once

#include "datapath/clients.h"
#include "ranges.h"

struct balance {
    u64 capacity;     /* the most that is admitted at once, or held open */
    u64 remaining;    /* of that */
    u32 wait_seconds; /* rounded up; 0 when the next is admitted, FOREVER under a limit of zero */
    u32 full_seconds;
    u64 queue_ns; /* how long a leaky bucket would hold the next */
};

struct balance balance_of(const struct instance *instance, const struct bucket_view *view);

/*
 * The balance that would judge this address or digest under `quota`. `view` gets its bucket, which
 * has `born` 0 if there is none.
 */
struct balance balance_find(const struct instance *instance, u16 quota,
                            const struct address *client, struct bucket_view *view);

/* The wait for the end of a ban or a list's entry, rounded up; FOREVER if it has none. */
u32 seconds_to_wait(u32 until);

/* The wait for the end of the ban that the rule in `slot` has put on this address, or 0. */
u32 balance_ban_wait(const struct instance *instance, u16 slot, const struct address *client);

/* How many more refusals that rule's ban-after tolerates from it now. */
u64 balance_strikes_left(const struct instance *instance, u16 slot, const struct address *client);

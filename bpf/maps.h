/* Every map. The loader pins all but `workspaces`, and sets the sizes that are 1 here. */
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "buckets.h"
#include "config.h"
#include "connections.h"
#include "control.h"
#include "cpu.h"
#include "decision.h"
#include "fleet.h"
#include "records.h"

#define ARRAY_MAP(name, value_type, entries)    \
    struct {                                    \
        __uint(type, BPF_MAP_TYPE_ARRAY);       \
        __uint(map_flags, BPF_F_MMAPABLE);      \
        __uint(max_entries, entries);           \
        __uint(key_size, sizeof(u32));          \
        __uint(value_size, sizeof(value_type)); \
    } name SEC(".maps")

#define HASH_MAP(name, kind, flags, value_type, entries) \
    struct {                                             \
        __uint(type, kind);                              \
        __uint(map_flags, flags);                        \
        __uint(max_entries, entries);                    \
        __type(key, u64);                                \
        __type(value, value_type);                       \
    } name SEC(".maps")

#define LRU_MAP(name, value_type, entries) \
    HASH_MAP(name, BPF_MAP_TYPE_LRU_HASH, 0, value_type, entries)
#define GROWING_MAP(name, value_type, entries) \
    HASH_MAP(name, BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC, value_type, entries)

ARRAY_MAP(control, struct control, 1);
ARRAY_MAP(configs, struct config, 2);
ARRAY_MAP(cpus, struct cpu, 1);             /* possible CPUs + DECISION_CALLERS */
ARRAY_MAP(workspaces, struct workspace, 1); /* likewise */
ARRAY_MAP(crowd, struct crowd, 1);
ARRAY_MAP(decisions, struct decision, DECISION_CALLERS);
ARRAY_MAP(sightings, struct sightings, 1);
ARRAY_MAP(markers, struct markers, 1);
ARRAY_MAP(fleet, struct fleet, 1);

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, MAX_BLOBS);
    __type(key, u32);
    __array(
        values, struct {
            __uint(type, BPF_MAP_TYPE_ARRAY);
            __uint(map_flags, BPF_F_MMAPABLE | BPF_F_INNER_MAP);
            __uint(max_entries, 1);
            __uint(key_size, sizeof(u32));
            __uint(value_size, sizeof(union cell));
        });
} blobs SEC(".maps");

LRU_MAP(unproven_buckets, struct bucket, 1); /* max-clients */
LRU_MAP(proven_buckets, struct bucket, 1);   /* max-clients */
GROWING_MAP(kept_buckets, struct bucket, 262144);
/* Copies of the meters that have refused, which outlast a flood of new keys. */
LRU_MAP(spent_meters, struct meter, 32768);
LRU_MAP(meter_logs, struct meter_log, 8192);
LRU_MAP(bans, struct ban, 32768);
/* When each client last completed a handshake, in seconds. */
LRU_MAP(known_clients, u32, 32768);

LRU_MAP(handshakes, struct handshake, 32768);
LRU_MAP(diverts, struct divert, 16384);
GROWING_MAP(flows, struct flow_entry, 1); /* max-connections */
LRU_MAP(span_blocks, struct span_block, 8192);
LRU_MAP(spare_flows, struct flow, 2048);

struct {
    __uint(type, BPF_MAP_TYPE_SOCKMAP);
    __uint(max_entries, LISTENERS);
    __type(key, u32);
    __type(value, u64);
} listeners SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 65536);
} events SEC(".maps");

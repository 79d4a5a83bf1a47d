/*
 * The baseline: a per-source token bucket as tutorials write it. It reads the clock, looks the
 * source up in an LRU map and inserts it on a miss. It has one rule, no lists and no lock, and the
 * cheapest key that the kernel hashes.
 */
#pragma once

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "traffic.h"

struct textbook_bucket {
    u64 credit_ns;
    u64 filled_at;
};

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 131072); /* as many as xdp429 has by default */
    __type(key, u64);
    __type(value, struct textbook_bucket);
} buckets SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, struct textbook_counters);
} counters SEC(".maps");

struct textbook_rule rule SEC(".data.rule");

/* False for a packet that the rule does not name. */
INLINE bool textbook_parse(const void *data, const void *end, u64 *source)
{
    const struct ethhdr *ethernet = data;
    const struct iphdr *ipv4 = (const void *)(ethernet + 1);
    const struct ipv6hdr *ipv6 = (const void *)(ethernet + 1);
    const struct udphdr *ports;
    u8 protocol;

    if ((const void *)(ipv4 + 1) > end)
        return false;
    if (ethernet->h_proto == bpf_htons(ETH_P_IP)) {
        *source = ipv4->saddr;
        protocol = ipv4->protocol;
        ports = (const void *)((const u32 *)ipv4 + ipv4->ihl);
    } else if (ethernet->h_proto == bpf_htons(ETH_P_IPV6) && (const void *)(ipv6 + 1) <= end) {
        *source = *(const u64 *)&ipv6->saddr;
        protocol = ipv6->nexthdr;
        ports = (const void *)(ipv6 + 1);
    } else {
        return false;
    }
    return protocol == IPPROTO_TCP && (const void *)(ports + 1) <= end &&
           ports->dest == bpf_htons(rule.port);
}

INLINE bool textbook_take(u64 source)
{
    u64 now = bpf_ktime_get_ns();
    u64 full = rule.burst * rule.ns_per_token;
    struct textbook_bucket *bucket = bpf_map_lookup_elem(&buckets, &source);

    if (!bucket) {
        struct textbook_bucket fresh = {full - rule.ns_per_token, now};

        bpf_map_update_elem(&buckets, &source, &fresh, BPF_ANY);
        return true;
    }
    s64 elapsed = now - bucket->filled_at; /* negative if another CPU came between */
    u64 credit = smaller(bucket->credit_ns + (elapsed > 0 ? elapsed : 0), full);
    bool admitted = credit >= rule.ns_per_token;

    bucket->credit_ns = admitted ? credit - rule.ns_per_token : credit;
    bucket->filled_at = now;
    return admitted;
}

INLINE bool textbook_passes(const void *data, const void *end)
{
    u64 source;

    if (!textbook_parse(data, end, &source))
        return true;
    bool admitted = textbook_take(source);
    struct textbook_counters *counted = bpf_map_lookup_elem(&counters, &(u32){0});

    if (counted)
        ++*(admitted ? &counted->passed : &counted->dropped);
    return admitted;
}

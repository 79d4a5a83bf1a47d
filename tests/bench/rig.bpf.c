/* For each hook: a source that varies the sender and tail-calls a subject, and two subjects. */

#include <linux/pkt_cls.h>

#include "textbook.h"

#define START(context) ((void *)(long)(context)->data)
#define END(context) ((void *)(long)(context)->data_end)

#define SUBJECT_MAP(name)                      \
    struct {                                   \
        __uint(type, BPF_MAP_TYPE_PROG_ARRAY); \
        __uint(max_entries, 1);                \
        __type(key, u32);                      \
        __type(value, u32);                    \
    } name SEC(".maps")

char LICENSE[] SEC("license") = "Dual MIT/GPL";

SUBJECT_MAP(xdp_subject);
SUBJECT_MAP(tc_subject);

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, u64);
} packets_sent SEC(".maps");

struct traffic traffic SEC(".data.traffic");

INLINE bool next_packet(u64 *frame, const void *end)
{
    u64 *sent = bpf_map_lookup_elem(&packets_sent, &(u32){0});

    if (!sent || (void *)(frame + FRAME_WORDS) > end)
        return false;
    struct sender sender = sender_of(&traffic, ++*sent);
    const u64 *blank = sender.ipv6 ? traffic.frames[1] : traffic.frames[0];

    /* The family has changed, or the subject has turned the last packet into its answer. */
    if (frame[0] != blank[0])
        for (int i = 0; i < FRAME_WORDS; i++)
            frame[i] = blank[i];
    put_sender((u8 *)frame, &sender);
    return true;
}

SEC("xdp.frags")
int xdp_source(struct xdp_md *xdp)
{
    if (next_packet(START(xdp), END(xdp)))
        bpf_tail_call(xdp, &xdp_subject, 0);
    return XDP_ABORTED;
}

SEC("tc")
int tc_source(struct __sk_buff *skb)
{
    skb->mark = 0;
    if (skb->len != sizeof(traffic.frames[0]))
        bpf_skb_change_tail(skb, sizeof(traffic.frames[0]), 0);
    if (next_packet(START(skb), END(skb)))
        bpf_tail_call(skb, &tc_subject, 0);
    return TC_ACT_TRAP;
}

SEC("xdp.frags")
int xdp_drop(void)
{
    return XDP_DROP;
}

SEC("tc")
int tc_drop(void)
{
    return TC_ACT_SHOT;
}

SEC("xdp.frags")
int xdp_textbook(struct xdp_md *xdp)
{
    return textbook_passes(START(xdp), END(xdp)) ? XDP_PASS : XDP_DROP;
}

SEC("tc")
int tc_textbook(struct __sk_buff *skb)
{
    return textbook_passes(START(skb), END(skb)) ? TC_ACT_UNSPEC : TC_ACT_SHOT;
}

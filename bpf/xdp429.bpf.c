/* The entry points. Each parses, hands over to the stages, and speaks its hook's verdicts. */

#include "decide.h"
#include "fleet_exchange.h"
#include "glance.h"
#include "inbound.h"
#include "outbound.h"
#include "syn.h"

#define FAMILY_IPV4 2

char LICENSE[] SEC("license") = "Dual MIT/GPL";

SEC("xdp.frags")
int xdp_gate(struct xdp_md *xdp)
{
    struct scene scene;

    if (!open_scene(&scene))
        return XDP_PASS;
    enum outlook outlook = glance(xdp_cursor(xdp), &scene, AT_XDP);

    if (outlook == OUTLOOK_DROP)
        return XDP_DROP;
    struct workspace *work = outlook == OUTLOOK_DONE ? NULL : begin_run_in(&scene);

    if (!work)
        return XDP_PASS;
    parse_frame(xdp, &work->packet);
    identify_packet(&work->packet, &scene);
    return gate_admits(&scene, work, outlook) ? XDP_PASS : XDP_DROP;
}

/* For a TCP packet that is not a SYN, to a followed port. */
INLINE int meet_inbound(struct __sk_buff *skb, struct workspace *work,
                        const struct control *control)
{
    const struct packet *packet = &work->packet;
    struct flow *flow = find_flow(control, packet);

    if (UNLIKELY(!flow || flow->has_rival)) {
        struct divert *divert = table_find(&diverts, packet->key);

        if (divert && claims_packet(divert, packet)) {
            if (flow && !(packet->flags & TCP_RST))
                end_flow(flow, packet->key);
            return serve_divert(skb, work, divert);
        }
    }
    if (UNLIKELY(!flow)) {
        if (!(packet->service_flags & SERVICE_TRACKED))
            return TC_PASS;
        struct handshake *handshake = table_find(&handshakes, packet->key);

        if (!handshake || !completes(handshake, packet))
            return packet->payload_size ? adopt_connection(skb, work, handshake) : TC_PASS;
        int verdict = open_flow(skb, work, handshake);

        if (verdict != FLOW_OPENED)
            return verdict;
        flow = find_flow(control, packet);
    }
    return follow_inbound(skb, work, flow);
}

/* For a TCP packet to a followed port. */
INLINE int meet_followed(struct __sk_buff *skb, struct workspace *work, const struct scene *scene,
                         enum hook hook)
{
    const struct control *control = scene->control;
    struct packet *packet = &work->packet;

    if (UNLIKELY(skb->mark == MARK_ABORT)) {
        skb->mark = 0;
        return abort_flow(skb, work, find_flow(control, packet));
    }
    /* We would read only its first part. */
    if (UNLIKELY(packet->fragmented) && packet->service_flags & SERVICE_READ) {
        tally(work, TALLY_UNREADABLE);
        return TC_DROP;
    }
    if (UNLIKELY(skb->mark == MARK_RELEASE))
        skb->mark = 0;
    else if (hook == AT_TC_AFTER_XDP && is_syn(packet) && dropped_by_cache(scene, packet))
        return TC_DROP; /* packet steering has moved it to another CPU's cache than XDP's */
    if (is_syn(packet) && opens_plainly(scene, packet))
        return TC_PASS;
    int verdict = is_syn(packet) ? meet_syn(skb, work) : meet_inbound(skb, work, control);

    forget_payload(work);
    return verdict;
}

INLINE bool is_our_mark(u32 mark)
{
    return mark - MARK_OURS <= MARK_RELEASE - MARK_OURS;
}

INLINE int tc_ingress(struct __sk_buff *skb, enum hook hook)
{
    struct scene scene;
    enum outlook outlook = OUTLOOK_ADMITTED;

    if (!open_scene(&scene))
        return TC_PASS;
    if (LIKELY(!is_our_mark(skb->mark))) {
        outlook = glance_at_skb(skb, &scene, hook);
    } else if (skb->mark == MARK_OURS) {
        skb->mark = 0;
        return TC_PASS;
    }
    if (outlook == OUTLOOK_DROP)
        return TC_DROP;
    struct workspace *work = outlook == OUTLOOK_DONE ? NULL : begin_run_in(&scene);

    if (!work)
        return TC_PASS;
    struct packet *packet = &work->packet;

    parse_skb(skb, packet, false);
    identify_packet(packet, &scene);
    if (!gate_admits(&scene, work, outlook))
        return TC_DROP;
    if (packet->kind != PACKET_TCP) {
        if (UNLIKELY(packet->kind == PACKET_TOO_BIG))
            shift_too_big(skb, work);
        return TC_PASS;
    }
    packet->service_flags = service_at(scene.config, packet->service)->flags;
    if (LIKELY(!is_followed(scene.control, packet, packet->service_flags)))
        return TC_PASS;
    return meet_followed(skb, work, &scene, hook);
}

SEC("tc")
int tc_gate(struct __sk_buff *skb)
{
    return tc_ingress(skb, AT_TC);
}

SEC("tc")
int tc_after_xdp(struct __sk_buff *skb)
{
    return tc_ingress(skb, AT_TC_AFTER_XDP);
}

SEC("tc")
int tc_egress(struct __sk_buff *skb)
{
    /* Ingress may be in the middle of its run, so this must not touch the workspace. */
    if (skb->mark == MARK_OURS)
        return TC_PASS;
    if (UNLIKELY(skb->mark == MARK_ABORT))
        return skb->ifindex == LOOPBACK_IFINDEX ? TC_PASS
                                                : bpf_redirect(skb->ifindex, BPF_F_INGRESS);
    const struct control *control = the_control();
    struct workspace *work = control ? begin_run(control) : NULL;
    const struct config *config = work ? config_of(work) : NULL;

    if (!config)
        return TC_PASS;
    struct packet *packet = &work->packet;

    parse_skb(skb, packet, true);
    const struct service *service = service_at(config, service_for(config, packet));
    bool has_packet_rules =
        service_has_stage(service, STAGE_PACKET) && packet->kind != PACKET_OTHER;
    bool followed = packet->kind == PACKET_TCP && is_followed(control, packet, service->flags);

    if (!has_packet_rules && !followed)
        return TC_PASS;
    hash_packet(packet, &control->seed);
    if (has_packet_rules)
        note_outbound(skb, work);
    if (!followed || is_syn(packet))
        return TC_PASS;
    int verdict = meet_outbound(skb, work, control, service->flags & SERVICE_TRACKED);

    forget_payload(work);
    return verdict;
}

/* On the host's end of the responder's veth. Nothing from there may reach the host's stack. */
SEC("tc")
int tc_responder(struct __sk_buff *skb)
{
    const struct control *control = the_control();
    struct workspace *work = control ? begin_run(control) : NULL;
    u32 magic;

    if (!work || bpf_skb_load_bytes(skb, 0, &magic, sizeof(magic)))
        return TC_DROP;
    struct packet *packet = &work->packet;
    bool has_waited = magic == *(const u32 *)QUEUE_MAGIC;

    parse_skb(skb, packet, !has_waited);
    if (packet->kind != PACKET_TCP)
        return TC_DROP;
    hash_packet(packet, &control->seed);
    const struct flow *flow = has_waited && !is_syn(packet) ? find_flow(control, packet) : NULL;
    struct divert *divert = table_find(&diverts, packet->key);

    if (flow)
        return send_over_link(skb, &flow->identity.link, false);
    if (!divert || (has_waited ? divert->mode != DIVERT_QUEUED : !goes_to_responder(divert)))
        return TC_DROP;
    if (!has_waited && packet->flags & TCP_SYN)
        divert->reply_seq = packet->seq + 1;
    return send_over_link(skb, &divert->link, !has_waited);
}

INLINE u64 join_words(__be32 high, __be32 low)
{
    return (u64)bpf_ntohl(high) << 32 | bpf_ntohl(low);
}

/* Inside the responder's namespace: every port leads to one of two listeners. */
SEC("sk_lookup")
int pick_listener(struct bpf_sk_lookup *lookup)
{
    const struct control *control = the_control();
    struct endpoints ends = {
        {join_words(lookup->remote_ip6[0], lookup->remote_ip6[1]),
         join_words(lookup->remote_ip6[2], lookup->remote_ip6[3])},
        {join_words(lookup->local_ip6[0], lookup->local_ip6[1]),
         join_words(lookup->local_ip6[2], lookup->local_ip6[3])},
        bpf_ntohs(lookup->remote_port),
        lookup->local_port,
    };

    if (!control)
        return SK_DROP;
    if (lookup->family == FAMILY_IPV4) {
        ends.client = address_from_ipv4(bpf_ntohl(lookup->remote_ip4));
        ends.server = address_from_ipv4(bpf_ntohl(lookup->local_ip4));
    }
    u64 key = connection_key(&control->seed, &ends);
    const struct divert *divert = table_find(&diverts, key);
    struct bpf_sock *listener =
        divert ? bpf_map_lookup_elem(&listeners, &(u32){listener_for(divert)}) : NULL;

    if (!listener)
        return SK_DROP;
    bpf_sk_assign(lookup, listener, 0);
    bpf_sk_release(listener);
    return SK_PASS;
}

SEC("raw_tp")
int decide(struct bpf_raw_tracepoint_args *call)
{
    return answer_caller(call->args[0]);
}

SEC("raw_tp")
int exchange(struct bpf_raw_tracepoint_args *call)
{
    return exchange_spending(call->args[0]);
}

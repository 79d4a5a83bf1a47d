/* Carries frames to the responder's veth and back, with their MAC addresses and VLAN tags. */
#pragma once

#include "hooks.h"

/* For a frame that came in from the client. */
STAGE int read_link(struct __sk_buff *skb, const struct packet *packet, struct link *link)
{
    if (!packet || !link)
        return 0;
    struct {
        u8 macs[2][ETH_ALEN];
        __be16 inner_tag[2];
    } frame;

    *link = (struct link){skb->ifindex, .has_ethernet = packet->network > 0};
    if (!packet->network || bpf_skb_load_bytes(skb, 0, &frame, sizeof(frame)))
        return 0;
    __builtin_memcpy(link->server_mac, frame.macs[0], ETH_ALEN);
    __builtin_memcpy(link->client_mac, frame.macs[1], ETH_ALEN);
    /* The stack has taken the outer tag off already. */
    if (!skb->vlan_present)
        return 0;
    link->tags[0] = (struct vlan_tag){skb->vlan_proto, skb->vlan_tci};
    link->tags[1] = (struct vlan_tag){frame.inner_tag[0], bpf_ntohs(frame.inner_tag[1])};
    link->tag_count = packet->network > ETH_HLEN ? 2 : 1;
    return 0;
}

/* Sends the frame down the veth, untagged, with these twelve bytes for MAC addresses. */
INLINE int send_down_veth(struct __sk_buff *skb, const struct packet *packet,
                          const struct control *control, const void *macs)
{
    __be16 protocol = bpf_htons(packet->ipv6 ? ETH_P_IPV6 : ETH_P_IP);

    if (!packet->network && (bpf_skb_change_head(skb, ETH_HLEN, 0) ||
                             bpf_skb_store_bytes(skb, offsetof(struct ethhdr, h_proto), &protocol,
                                                 sizeof(protocol), 0)))
        return TC_DROP;
    for (int i = 0; i < MAX_VLAN_TAGS && skb->vlan_present; i++)
        bpf_skb_vlan_pop(skb);
    if (bpf_skb_store_bytes(skb, 0, macs, 2 * ETH_ALEN, 0))
        return TC_DROP;
    return bpf_redirect(control->responder_ifindex, 0);
}

STAGE int send_to_responder(struct __sk_buff *skb, const struct packet *packet)
{
    const struct control *control = the_control();
    u8 macs[2][ETH_ALEN] = {0};

    if (!packet || !control)
        return TC_DROP;
    __builtin_memcpy(macs[0], control->responder_mac, ETH_ALEN);
    return send_down_veth(skb, packet, control, macs);
}

/* BPF cannot hold a packet, so the agent does, and sends it back at `due_ns`. */
STAGE int send_to_queue(struct __sk_buff *skb, const struct packet *packet, u64 due_ns)
{
    const struct control *control = the_control();
    struct queue_ticket ticket = {QUEUE_MAGIC, .due_us = divide_up(due_ns, 1000)};

    if (!packet || !control)
        return TC_DROP;
    return send_down_veth(skb, packet, control, &ticket);
}

/* For a frame that came up the veth. Returns the hook's verdict. */
INLINE int send_over_link(struct __sk_buff *skb, const struct link *link, bool faces_client)
{
    /* A redirect to a device with no Ethernet header takes ours off. */
    if (bpf_skb_store_bytes(skb, faces_client ? 0 : ETH_ALEN, link->client_mac, ETH_ALEN, 0) ||
        bpf_skb_store_bytes(skb, faces_client ? ETH_ALEN : 0, link->server_mac, ETH_ALEN, 0))
        return TC_DROP;
    for (int i = MAX_VLAN_TAGS - 1; i >= 0; i--)
        if (i < link->tag_count &&
            bpf_skb_vlan_push(skb, link->tags[i].protocol, link->tags[i].control))
            return TC_DROP;
    skb->mark = faces_client ? MARK_OURS : MARK_RELEASE;
    return bpf_redirect(link->ifindex, faces_client ? 0 : BPF_F_INGRESS);
}

/* The agent's sockets leave the sockmap the moment it dies. Loopback cannot cross a veth. */
INLINE bool reaches_agent(const struct __sk_buff *skb, enum listener which)
{
    if (skb->ifindex == LOOPBACK_IFINDEX)
        return false;
    struct bpf_sock *listener = bpf_map_lookup_elem(&listeners, &(u32){which});

    if (!listener)
        return false;
    bpf_sk_release(listener);
    return true;
}

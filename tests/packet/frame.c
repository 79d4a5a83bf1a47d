#include "frame.h"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <string.h>

static void put_number(struct frame *frame, u32 value, size_t size)
{
    while (size--)
        frame->bytes[frame->size++] = value >> 8 * size;
}

static void put_addresses(struct frame *frame, int family, const char *from, const char *to)
{
    size_t size = family == AF_INET6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);

    inet_pton(family, from, frame->bytes + frame->size);
    inet_pton(family, to, frame->bytes + frame->size + size);
    frame->size += 2 * size;
}

static void put_ipv4(struct frame *frame, const struct description *what, size_t transport_size)
{
    size_t words = 5 + what->extensions;

    put_number(frame, 0x4000 | words << 8, 2);
    put_number(frame, 4 * words + transport_size, 2);
    put_number(frame, what->more_fragments << 13 | what->fragment_offset, 4);
    put_number(frame, 64 << 24 | what->protocol << 16, 4);
    put_addresses(frame, AF_INET, what->from, what->to ? what->to : "198.51.100.1");
    frame->size += 4 * (size_t)what->extensions;
}

static void put_ipv6(struct frame *frame, const struct description *what, size_t transport_size)
{
    bool is_fragment = what->more_fragments || what->fragment_offset;
    u8 after_options = is_fragment ? IPPROTO_FRAGMENT : what->protocol;

    put_number(frame, 6 << 28, 4);
    put_number(frame, 8 * (size_t)(what->extensions + is_fragment) + transport_size, 2);
    put_number(frame, (what->extensions ? IPPROTO_DSTOPTS : after_options) << 8 | 64, 2);
    put_addresses(frame, AF_INET6, what->from, what->to ? what->to : "2001:db8:ffff::1");
    for (int left = what->extensions; left--; frame->size += 7)
        put_number(frame, left ? IPPROTO_DSTOPTS : after_options, 1);
    if (is_fragment) {
        put_number(frame, what->protocol << 24 | what->fragment_offset << 3 | what->more_fragments,
                   4);
        frame->size += 4;
    }
}

static void put_transport(struct frame *frame, const struct description *what)
{
    if (what->protocol == IPPROTO_ICMP || what->protocol == IPPROTO_ICMPV6) {
        put_number(frame, what->flags << 8 | what->icmp_code, 2);
        return;
    }
    put_number(frame, (u32)what->from_port << 16 | what->to_port, 4);
    if (what->protocol == IPPROTO_UDP) {
        put_number(frame, 8 + what->payload_size, 2);
        return;
    }
    put_number(frame, what->seq, 4);
    put_number(frame, 0, 4);
    put_number(frame, 5 << 28 | what->flags << 16 | 0xffff, 4);
}

struct frame frame_build(const struct description *what)
{
    struct frame frame = {{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2}, 2 * (size_t)ETH_ALEN};
    bool ipv6 = strchr(what->from, ':');
    size_t transport_size =
        (what->protocol == IPPROTO_TCP ? 20 : 8) + what->payload_size - what->cut;

    for (int left = what->tags; left--;)
        put_number(&frame, (u32)(left ? ETH_P_8021AD : ETH_P_8021Q) << 16 | 100, 4);
    put_number(&frame, ipv6 ? ETH_P_IPV6 : ETH_P_IP, 2);
    (ipv6 ? put_ipv6 : put_ipv4)(&frame, what, transport_size);
    size_t end = frame.size + transport_size;

    put_transport(&frame, what);
    frame.size = end;
    return frame;
}

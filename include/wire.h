/* Headers and numbers as they are on the wire. */
#pragma once

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include <bpf/bpf_endian.h>

#include "base.h"

enum tcp_flag {
    TCP_FIN = 0x01,
    TCP_SYN = 0x02,
    TCP_RST = 0x04,
    TCP_PSH = 0x08,
    TCP_ACK = 0x10,
    TCP_URG = 0x20,
};

struct tcp_header {
    __be16 source;
    __be16 destination;
    __be32 seq;
    __be32 ack;
    u8 words; /* the header's length, in the high four bits */
    u8 flags;
    __be16 window;
    __sum16 checksum;
    __be16 urgent;
};

struct udp_header {
    __be16 source;
    __be16 destination;
    __be16 length;
    __sum16 checksum;
};

struct icmp_header {
    u8 type;
    u8 code;
    __sum16 checksum;
    __be16 identifier;
    __be16 sequence;
};

struct vlan_header {
    __be16 control;
    __be16 protocol;
};

struct extension_header {
    u8 next;
    u8 length;
    __be16 fragment; /* in a fragment header */
    u32 rest;
};

enum {
    IPV4_MORE_FRAGMENTS = 0x2000,
    IPV4_DONT_FRAGMENT = 0x4000,
    IPV4_FRAGMENT_OFFSET = 0x1fff,
    IPV6_MORE_FRAGMENTS = 0x0001,
    IPV6_FRAGMENT_OFFSET = 0xfff8,
};

enum {
    ICMP4_UNREACHABLE = 3,
    ICMP4_FRAGMENTATION_NEEDED = 4, /* a code of the above */
    ICMP4_ECHO = 8,
    ICMP6_TOO_BIG = 2,
    ICMP6_ECHO = 128,
    ICMP6_FIRST_DISCOVERY = 130, /* multicast listeners, routers, neighbours, redirects */
    ICMP6_LAST_DISCOVERY = 137,
    ICMP6_LISTENER_REPORT = 143,
};

enum {
    DHCP4_SERVER = 67,
    DHCP6_CLIENT = 546,
};

/* Builds an Ethernet frame from a description in which zero is the usual choice. */
#pragma once

#include <netinet/in.h>

#include "base.h"

enum {
    FLAG_SYN = 0x02,
    FLAG_ACK = 0x10,
};

struct description {
    const char *from; /* an IPv4 or IPv6 address */
    const char *to;   /* the server's, of the same family */
    u8 protocol;
    u16 from_port;
    u16 to_port;
    u8 flags; /* TCP's, or the ICMP type */
    u8 icmp_code;
    u32 seq;
    u16 payload_size;
    u8 tags;       /* VLAN tags */
    u8 extensions; /* IPv6 destination options headers, or words of IPv4 options */
    bool more_fragments;
    u16 fragment_offset; /* in units of eight bytes */
    u8 cut;              /* bytes left off the end of the transport header */
};

struct frame {
    u8 bytes[2048];
    size_t size;
};

struct frame frame_build(const struct description *what);

/* Addresses to and from the network's byte order. */
#pragma once

#include <endian.h>
#include <netinet/in.h>
#include <string.h>

#include "address.h"

static inline struct address address_from_in6(const struct in6_addr *bytes)
{
    u64 halves[2];

    memcpy(halves, bytes, sizeof(halves));
    return (struct address){be64toh(halves[0]), be64toh(halves[1])};
}

/* An IPv4 address is in the last four bytes. */
static inline struct in6_addr address_to_in6(const struct address *address)
{
    u64 halves[2] = {htobe64(address->high), htobe64(address->low)};
    struct in6_addr bytes;

    memcpy(&bytes, halves, sizeof(bytes));
    return bytes;
}

/* For either IP family. */
static inline struct address address_of_socket(const struct sockaddr *socket)
{
    if (socket->sa_family == AF_INET)
        return address_from_ipv4(ntohl(((const struct sockaddr_in *)socket)->sin_addr.s_addr));
    return address_from_in6(&((const struct sockaddr_in6 *)socket)->sin6_addr);
}

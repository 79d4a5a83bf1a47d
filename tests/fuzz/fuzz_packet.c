/* The frame parser never reads outside a frame, and its short way agrees with its long one. */

#include <assert.h>
#include <string.h>

/* Headers follow Ethernet's fourteen bytes, so they are never aligned. */
#pragma clang attribute push(__attribute__((no_sanitize("alignment"))), apply_to = function)
#include "packet.h"
#pragma clang attribute pop

static struct cursor cursor_over(const u8 *data, size_t size)
{
    return (struct cursor){(void *)data, (void *)(data + size), .frame_size = size};
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
    struct cursor cursor = cursor_over(data, size);
    int version = plain_version(&cursor);
    struct packet packet;
    struct packet plain;

    memset(&packet, 0, sizeof(packet));
    packet.kind = parse_from_network(&packet, &cursor, parse_ethernet(&cursor));
    if (packet.kind == PACKET_TCP)
        assert(packet.payload + packet.payload_size <= size);
    if (!version)
        return 0;
    memset(&plain, 0, sizeof(plain));
    cursor = cursor_over(data, size);
    parse_plain(&plain, &cursor, version);
    assert(plain.kind == packet.kind && plain.bytes == packet.bytes);
    assert(plain.payload == packet.payload && plain.payload_size == packet.payload_size);
    assert(address_equal(&plain.ends.client, &packet.ends.client));
    assert(plain.ends.server_port == packet.ends.server_port);
    return 0;
}

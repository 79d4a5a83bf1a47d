/* Finds the TCP options that we read or rewrite. */
#pragma once

#include "view.h"

enum {
    OPTION_END = 0,
    OPTION_PAD = 1,
    OPTION_MSS = 2,
    OPTION_WINDOW_SCALE = 3,
    OPTION_SACK = 5,
    OPTION_TIMESTAMPS = 8,
    OPTION_MULTIPATH = 30,
    OPTION_EXPERIMENT = 253, /* which the stack ignores */
};

#define TIMESTAMPS_OPENING (OPTION_PAD << 24 | OPTION_PAD << 16 | OPTION_TIMESTAMPS << 8 | 10)
#define TIMESTAMPS_SIZE 12
#define MSS_SIZE 4
#define MSS_OPENING ((OPTION_MSS << 8 | MSS_SIZE) << 16)
#define DEFAULT_MSS 536
#define SAFE_MSS 1220 /* fits the least MTU that IPv6 allows */

INLINE u32 option_word(const struct tcp_options *options, u32 at)
{
    return bpf_ntohl((u32)word_load(options->bytes + within(at, 64)));
}

static long read_option(u32 i, struct tcp_options **context)
{
    struct tcp_options *options = *context;
    u32 at = options->at;
    u8 kind = options->bytes[within(at, 64)];
    u8 size = options->bytes[within(at + 1, 64)];

    (void)i;
    if (at >= options->size || kind == OPTION_END)
        return true;
    if (kind == OPTION_PAD)
        size = 1;
    else if (size < 2 || at + size > options->size)
        return true;
    if (kind == OPTION_MSS && size == MSS_SIZE)
        options->mss = at + 1;
    else if (kind == OPTION_WINDOW_SCALE && size == 3)
        options->window_scale = at + 1;
    else if (kind == OPTION_TIMESTAMPS && size == 10)
        options->timestamps = at + 1;
    else if (kind == OPTION_SACK)
        options->sack = at + 1;
    else if (kind == OPTION_MULTIPATH)
        options->multipath = at + 1;
    options->at = at + size;
    return false;
}

STAGE int read_any_options(struct __sk_buff *skb, struct workspace *work)
{
    if (!work)
        return 0;
    struct tcp_options *options = &work->options;
    u32 start = work->packet.transport + sizeof(struct tcp_header);
    u64 size = opaque(work->packet.payload - start);

    if (size < 4 || size > TCP_OPTIONS_MAX || bpf_skb_load_bytes(skb, start, options->bytes, size))
        return 0;
    options->size = size;
    options->at = 0;
    bpf_loop(TCP_OPTIONS_MAX, read_option, &options, 0);
    return 0;
}

/* Most segments have only timestamps, which cost no call. */
INLINE void read_tcp_options(struct __sk_buff *skb, struct workspace *work)
{
    const struct packet *packet = &work->packet;
    struct tcp_options *options = &work->options;
    u32 start = packet->transport + sizeof(struct tcp_header);
    const u8 *bytes = (const u8 *)(long)skb->data + within(start, 2 * MAX_HEADER_BYTES);

    options->mss = options->window_scale = options->timestamps = options->sack =
        options->multipath = 0;
    options->face_client = packet->faces_client;
    if (packet->payload - start == TIMESTAMPS_SIZE &&
        bytes + TIMESTAMPS_SIZE <= (const u8 *)(long)skb->data_end &&
        (u32)word_load(bytes) == bpf_htonl(TIMESTAMPS_OPENING)) {
        word_store(options->bytes + 4, word_load(bytes + 4));
        options->timestamps = 3;
    } else {
        read_any_options(skb, work);
    }
}

INLINE u16 option_mss(const struct tcp_options *options)
{
    return options->mss ? option_word(options, options->mss - 1) : DEFAULT_MSS;
}

INLINE u8 option_window_scale(const struct tcp_options *options)
{
    return options->window_scale ? options->bytes[within(options->window_scale + 1, 64)] & 15 : 0;
}

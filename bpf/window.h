/* Copies payload into the workspace for the HTTP readers. */
#pragma once

#include "view.h"

/* Returns how many bytes it copied, from `offset` in the payload: at most `wanted`. */
INLINE u32 load_window(struct __sk_buff *skb, struct workspace *work, u32 offset, u32 wanted)
{
    struct http_window *window = &work->window;
    u64 size = size_within(smaller(wanted, HTTP_WINDOW_SIZE), HTTP_WINDOW_SIZE);

    window->at = 0;
    window->size = size;
    work->window_used = larger(work->window_used, size);
    if (!wanted || bpf_skb_load_bytes(skb, work->packet.payload + offset, window->bytes, size))
        window->size = 0;
    return window->size;
}

/* Clang 14 cannot clear a large record inline, and BPF has no memset() to call. */
#define CLEAR(record)                                                           \
    _Pragma("unroll") for (u32 word_ = 0; word_ < sizeof(record) / sizeof(u64); \
                           word_++)((volatile u64 *)&(record))[word_] = 0

#define WIPED_AT_ONCE 256

STAGE int wipe_window(struct workspace *work)
{
    if (!work)
        return 0;
#pragma nounroll
    for (u32 at = 0; at < HTTP_WINDOW_SIZE && at < work->window_used; at += WIPED_AT_ONCE) {
        u8 *bytes = work->window.bytes + within(at, HTTP_WINDOW_SIZE);

#pragma unroll
        for (u32 i = 0; i < WIPED_AT_ONCE; i += WORD_SIZE)
            word_store(bytes + i, 0);
    }
    work->window_used = 0;
    return 0;
}

/* Key values are secrets, and the workspace is a map that can be dumped. */
INLINE void forget_payload(struct workspace *work)
{
    const struct config *config = work->window_used ? config_of(work) : NULL;

    if (config && reads_keys(config))
        wipe_window(work);
}

STAGE int restart_reader(struct http_reader *reader)
{
    if (reader)
        CLEAR(*reader);
    return 0;
}

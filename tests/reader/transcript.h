/* Runs a reader over a stream that is cut into windows, and writes down its events. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "http/reader.h"
#include "http/response.h"

#define TRANSCRIPT_ENTRIES 64

struct entry {
    u64 event;
    u64 offset; /* in the stream; 0 for a failure, which a cut may put off by a byte */
    u64 skip;
    u64 detail; /* a response's status, or whether `forwarded` is an address */
    struct address forwarded;
    struct http_request request;
};

struct transcript {
    /* Set by the test. With no interest, responses are read. */
    const struct http_interest *interest;
    struct http_reader reader;
    struct http_response_reader response;

    u64 offset;
    size_t count;
    bool ended;
    struct entry entries[TRANSCRIPT_ENTRIES];
};

static inline void transcript_note(struct transcript *transcript, int event, u64 offset, u64 skip)
{
    const struct http_reader *reader = &transcript->reader;
    struct entry *entry = &transcript->entries[transcript->count++];
    bool failed = event == HTTP_FOREIGN || event == HTTP_INVALID || event == HTTP_LOST;

    *entry = (struct entry){.event = event, .offset = failed ? 0 : offset, .skip = skip};
    if (event == HTTP_REQUEST)
        entry->request = reader->request;
    if (event == HTTP_RESPONSE || event == HTTP_TUNNEL)
        entry->detail = transcript->response.status;
    if (event == HTTP_FORWARDED && reader->forwarded_is_address) {
        entry->detail = true;
        entry->forwarded = reader->forwarded;
    }
    transcript->ended = failed || event == HTTP_TUNNEL || transcript->count == TRANSCRIPT_ENTRIES;
}

static inline void transcript_read_window(struct transcript *transcript, struct http_window *window)
{
    u64 *skip = transcript->interest ? &transcript->reader.skip : &transcript->response.skip;

    while (!transcript->ended) {
        u64 passed = smaller(*skip, window->size - window->at);

        *skip -= passed;
        window->at += passed;
        if (window->at == window->size)
            return;

        int event = transcript->interest
                        ? http_read(&transcript->reader, window, transcript->interest)
                        : http_read_response(&transcript->response, window);

        if (event == HTTP_STEP || window->at > window->size ||
            (event == HTTP_MORE && window->at != window->size))
            abort();
        if (event != HTTP_MORE)
            transcript_note(transcript, event, transcript->offset + window->at, *skip);
    }
}

/* One segment. What lies past it in the window is made to look like more of a head. */
static inline void transcript_feed(struct transcript *transcript, const void *data, size_t size)
{
    static const char bait[] = "\n\r\n: a1\r\n\r\n/%2f;=&,";
    static struct http_window window;

    for (size_t done = 0; done < size; done += window.size) {
        const u8 *piece = (const u8 *)data + done;

        window.at = 0;
        window.size = smaller(size - done, HTTP_WINDOW_SIZE);
        memcpy(window.bytes, piece, window.size);
        memcpy(window.bytes + window.size, bait, sizeof(bait));
        transcript_read_window(transcript, &window);
        if (memcmp(window.bytes, piece, window.size) != 0)
            abort();
        transcript->offset += window.size;
    }
}

/* A first segment of `first` bytes, then segments of `rest`. */
static inline void transcript_feed_cut(struct transcript *transcript, const void *data, size_t size,
                                       size_t first, size_t rest)
{
    size_t done = smaller(first, size);

    transcript_feed(transcript, data, done);
    for (; done < size; done += rest)
        transcript_feed(transcript, (const u8 *)data + done, smaller(rest, size - done));
}

static inline bool transcripts_agree(const struct transcript *a, const struct transcript *b)
{
    return a->count == b->count &&
           !memcmp(a->entries, b->entries, a->count * sizeof(a->entries[0])) &&
           http_at_boundary(&a->reader) == http_at_boundary(&b->reader) &&
           http_response_at_boundary(&a->response) == http_response_at_boundary(&b->response);
}

/* What the unit tests of the readers share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#include "transcript.h"

/* A literal that may hold zeros. */
struct text {
    const char *bytes;
    size_t size;
};

#define TEXT(literal)                \
    {                                \
        literal, sizeof(literal) - 1 \
    }

#define EVERY_CUT_MAX 1000

/* Reads from where `start` stands, and checks that no way to cut the stream changes the result. */
static inline const struct transcript *read_every_way(const struct transcript *start,
                                                      struct text stream)
{
    static struct transcript whole, cut;

    whole = *start;
    transcript_feed(&whole, stream.bytes, stream.size);
    for (size_t first = 0; first < smaller(stream.size, EVERY_CUT_MAX); first++) {
        cut = *start;
        transcript_feed_cut(&cut, stream.bytes, stream.size, first, first ? stream.size : 1);
        if (!transcripts_agree(&whole, &cut))
            fail_msg("a cut at %zu changes the reading of: %.200s", first, stream.bytes);
    }
    return &whole;
}

/* Its events in words, each with the status it has and the bytes it skips: "response200+5". */
static inline const char *events_in_words(const struct transcript *transcript)
{
    static const char *const names[] = {
        [HTTP_SKIP] = "skip",         [HTTP_REQUEST] = "request",  [HTTP_FORWARDED] = "forwarded",
        [HTTP_STREAM] = "stream",     [HTTP_FOREIGN] = "foreign",  [HTTP_INVALID] = "invalid",
        [HTTP_RESPONSE] = "response", [HTTP_RESPONSE_END] = "end", [HTTP_TUNNEL] = "tunnel",
        [HTTP_LOST] = "lost",
    };
    static char words[TRANSCRIPT_ENTRIES * 48];
    bool at_boundary = transcript->interest ? http_at_boundary(&transcript->reader)
                                            : http_response_at_boundary(&transcript->response);
    FILE *stream = fmemopen(words, sizeof(words), "w");

    for (size_t i = 0; i < transcript->count; i++) {
        const struct entry *entry = &transcript->entries[i];

        fprintf(stream, "%s%s", i ? " " : "", names[entry->event]);
        if (!transcript->interest && entry->detail)
            fprintf(stream, "%llu", entry->detail);
        if (entry->skip)
            fprintf(stream, "+%llu", entry->skip);
    }
    fprintf(stream, "%s%c", at_boundary || transcript->ended ? "" : "...", '\0');
    fclose(stream);
    return words;
}

struct story {
    struct text stream;
    const char *events; /* ending in "..." if the stream stops short of a boundary */
};

static inline void check_stories(const struct transcript *start, const struct story *stories,
                                 size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *events = events_in_words(read_every_way(start, stories[i].stream));

        if (strcmp(events, stories[i].events) != 0)
            fail_msg("'%s', not '%s', for: %s", events, stories[i].events, stories[i].stream.bytes);
    }
}

#define CHECK_STORIES(start, ...)                          \
    do {                                                   \
        const struct story stories[] = {__VA_ARGS__};      \
        check_stories(start, stories, LENGTH_OF(stories)); \
    } while (0)

#define UNUSED __attribute__((unused))

/*
 * Tells what the reader makes of streams. Each argument is a question, such as path=/login or
 * cookie=VALUE. Each line of input is a stream, as segments in hex with spaces between. Each line
 * of output has a word for every request, in which digit n answers question n, and then the state
 * that the stream ended in.
 */
#include "rules/patterns.h"
#include "rules/report.h"
#include "transcript.h"

static const struct http_digest_key digest_key = {{1, 2}};
static const char *const place_names[HTTP_PLACES] = {"header", "cookie", "query"};

static bool answer(const struct http_request *request, const char *question)
{
    const char *text = strchr(question, '=') + 1;
    AUTO_FREE char *kind = must(strndup(question, text - 1 - question));
    struct http_pattern pattern;

    if (!strcmp(kind, "method") && !pattern_compile_method(text, &pattern))
        return http_method_matches(request, &pattern);
    if (!strcmp(kind, "host") && !pattern_compile_host(text, &pattern))
        return http_host_matches(request, &pattern);
    if (!strcmp(kind, "path") && !pattern_compile_path(text, &pattern))
        return http_path_matches(request, &pattern);
    for (int place = 0; place < HTTP_PLACES; place++)
        if (!strcmp(kind, place_names[place]))
            return request->keys_present & 1 << place &&
                   request->keys[place] == pattern_key_digest(&digest_key, text);
    exit(2);
}

static void feed_hex(struct transcript *transcript, char *segment)
{
    size_t size = strlen(segment) / 2;

    for (size_t i = 0; i < size; i++)
        segment[i] = (char)(hex_value(segment[2 * i]) << 4 | hex_value(segment[2 * i + 1]));
    transcript_feed(transcript, segment, size);
}

static void print_transcript(const struct transcript *transcript, char **questions)
{
    const char *end = http_at_boundary(&transcript->reader) ? "boundary" : "inside";

    for (size_t i = 0; i < transcript->count; i++) {
        const struct entry *entry = &transcript->entries[i];

        if (entry->event == HTTP_INVALID || entry->event == HTTP_FOREIGN)
            end = entry->event == HTTP_INVALID ? "invalid" : "foreign";
        if (entry->event != HTTP_REQUEST)
            continue;
        for (char **question = questions; *question; question++)
            putchar(answer(&entry->request, *question) ? '1' : '0');
        putchar(' ');
    }
    puts(end);
}

int main(int argc __attribute__((unused)), char **argv)
{
    static struct http_interest interest;
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;

    interest_init(&interest, &digest_key);
    interest_want(&interest, HTTP_WANT_HOST | HTTP_WANT_PATH);
    for (int place = 0; place < HTTP_PLACES; place++)
        if (interest_add_source(&interest, place, "key") != place)
            return 2;

    while (getline(&line, &capacity, stdin) > 0) {
        struct transcript transcript = {.interest = &interest};

        for (char *segment = strtok(line, " \n"); segment; segment = strtok(NULL, " \n"))
            feed_hex(&transcript, segment);
        print_transcript(&transcript, argv + 1);
    }
    return 0;
}

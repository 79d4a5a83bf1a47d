/* Messages for the operator. */
#pragma once

#include <errno.h>
#include <stdbool.h>

#include "rules/cleanup.h"

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/*
 * Each writes one line to standard error. Control characters and broken UTF-8 are escaped, so
 * anything may be quoted. `code` is an errno of either sign, and comes back negative:
 *
 *     return report_error(ENOENT, "no rule is named '%s'", name);
 *
 * report_errno appends what the code means.
 */
int report_error(int code, const char *format, ...) PRINTF_LIKE(2);
int report_errno(int code, const char *format, ...) PRINTF_LIKE(2);
void report_warning(const char *format, ...) PRINTF_LIKE(1);
void report_note(const char *format, ...) PRINTF_LIKE(1);

/* Puts "PLACE:LINE: " before this thread's messages, until the scope ends. Line 0 is left out. */
#define REPORT_AT(place, line) \
    CLEANUP(report_leave) struct report_place report_outer = report_enter(place, line)

struct report_place {
    const char *name;
    unsigned line;
};

struct report_place report_enter(const char *name, unsigned line);
void report_leave(const struct report_place *outer);

/* Holds back this thread's messages until the scope ends. */
#define REPORT_NOTHING CLEANUP(report_unmute) bool report_was_muted = report_mute()

bool report_mute(void);
void report_unmute(const bool *was_muted);

/* Sends messages to `stream` instead; NULL is standard error again. */
void report_to(FILE *stream);

/* Writes `text` with the same escapes as a message has. */
void print_escaped(FILE *stream, const char *text);

/* Returns the result of an allocation, or ends the program if it failed. */
void *must(void *allocation) __attribute__((returns_nonnull));

/* A new string, which the caller frees. */
char *text_format(const char *format, ...) PRINTF_LIKE(1) __attribute__((returns_nonnull));

/*
 * Clients, durations, limits and keywords, to and from text. A parser that fails has reported the
 * value and what would be accepted, and returns -EINVAL.
 */
#pragma once

#include "rules/model.h"
#include "rules/report.h"

/* Returned by value, so `format_client(&client).text` can be an argument. */
struct short_text {
    char text[64];
};

struct short_text short_format(const char *format, ...) PRINTF_LIKE(1);

#define DIGEST_MARK "key:" /* a digest is shown as this and 16 hexadecimal digits */

/* An address, a prefix (host bits are cleared) or a digest. scan_client reports nothing. */
bool scan_client(const char *text, struct prefix *client);
int parse_client(const char *text, struct prefix *client);

/* One IP address: no prefix and no digest. It reports nothing. */
bool scan_address(const char *text, struct address *address);

/* Whether text that is no client was surely meant as an address, and so is no secret. */
bool resembles_address(const char *text);

/* A single address has no "/32" or "/128". */
struct short_text format_client(const struct prefix *client);
struct short_text format_address(const struct address *address);

/* "90s", "10m", "1h30m", "2 days", "500ms"; a bare number is seconds. */
int parse_duration(const char *text, u64 *ns);
int parse_seconds(const char *text, u32 *seconds);

/* Exact, in the largest unit that divides it: "1m", "90s", "1d", "500ms". */
struct short_text format_duration(u64 ns);

/* "100/min", "20/10s", "10MB/s", "100 per minute", or a plain number. */
int parse_limit(const char *text, struct limit *limit);
struct short_text format_limit(const struct limit *limit);

/* A whole number, which may be written 1,000,000 or 1M. */
int parse_number(const char *text, u64 least, u64 most, u64 *number);

/* A number, or a size such as 64kB or 1MiB, in which case `bytes` is set. */
int parse_amount(const char *text, u64 *amount, bool *bytes);
struct short_text format_amount(u64 amount, bool bytes);

/* Compares without regard to letter case, and takes '_' and ' ' for '-'. */
bool same_keyword(const char *text, const char *keyword);

/* Finds `text` among `words`, which end with NULL. */
int parse_keyword(const char *text, const char *const *words, u32 *index);

/* "a, b or c", which the caller frees. */
char *format_keywords(const char *const *words);

/* The words of the file, indexed by their enums. Each list ends with NULL. */
extern const char *const protocol_names[];
extern const char *const count_names[];
extern const char *const algorithm_names[];
extern const char *const key_kind_names[];
extern const char *const action_names[];
extern const char *const verdict_names[];
extern const char *const scope_names[];
extern const char *const mode_names[];
extern const char *const retry_after_names[];
extern const char *const quota_headers_names[];
extern const char *const log_format_names[];

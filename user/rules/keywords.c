/* The words of the file. */
#include "rules/values.h"

#include <ctype.h>
#include <stdarg.h>

const char *const protocol_names[] = {"http", "https", "tcp", "udp", "other", NULL};
const char *const count_names[] = {"requests", "connections", "open-connections",
                                   "packets",  "bytes",       NULL};
const char *const algorithm_names[] = {"token-bucket", "fixed-window", "sliding-window",
                                       "sliding-log",  "leaky-bucket", NULL};
const char *const key_kind_names[] = {"ip", "global", "header", "cookie", "query", NULL};
const char *const action_names[] = {"reject", "drop", "log", NULL};
const char *const verdict_names[] = {"pass", "reject", "drop", "delay", "would_limit", NULL};
const char *const scope_names[] = {"host", "fleet", NULL};
const char *const mode_names[] = {"auto", "xdp", "tc", NULL};
const char *const retry_after_names[] = {"seconds", "date", NULL};
const char *const quota_headers_names[] = {"ratelimit", "x-ratelimit", "ietf", "none", NULL};
const char *const log_format_names[] = {"text", "json", NULL};

struct short_text short_format(const char *format, ...)
{
    struct short_text result;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(result.text, sizeof(result.text), format, arguments);
    va_end(arguments);
    return result;
}

bool same_keyword(const char *text, const char *keyword)
{
    for (; *text && *keyword; text++, keyword++)
        if ((strchr("_ ", *text) ? '-' : tolower((unsigned char)*text)) != *keyword)
            return false;
    return *text == *keyword;
}

char *format_keywords(const char *const *words)
{
    char *text;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));

    for (size_t i = 0; words[i]; i++)
        fprintf(out, "%s%s", !i ? "" : words[i + 1] ? ", " : " or ", words[i]);
    return must(fclose(out) ? NULL : text);
}

int parse_keyword(const char *text, const char *const *words, u32 *index)
{
    for (u32 i = 0; words[i]; i++) {
        if (same_keyword(text, words[i])) {
            *index = i;
            return 0;
        }
    }
    AUTO_FREE char *accepted = format_keywords(words);

    return report_error(EINVAL, "'%.80s' is not one of %s", text, accepted);
}

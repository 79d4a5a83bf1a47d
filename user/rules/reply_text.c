#include "rules/reply_text.h"

#include <ctype.h>
#include <jansson.h>

#include "rules/patterns.h"
#include "rules/reply_writer.h"
#include "rules/values.h"

#define MAX_EXTRA_HEADERS 16
#define STATUS_FORBIDDEN 403

/* What a reply is about. `rule` and `limit` are NULL in the 403, which has no wait to tell. */
struct subject {
    const struct reply_options *options;
    const struct rule_spec *rule;
    const struct plan_spec *plan;
    const struct limit *limit;
};

struct wording {
    u32 status;
    const char *reason;
    const char *message;
};

static const struct wording *wording_of(const struct subject *subject)
{
    static const struct wording wordings[] = {
        {429, "Too Many Requests", "Too many requests."},
        {503, "Service Unavailable", "The server is busy."},
        {402, "Payment Required", "The quota is used up."},
        {STATUS_FORBIDDEN, "Forbidden", "Access is denied."},
    };

    for (size_t i = 0; i < LENGTH_OF(wordings); i++)
        if (wordings[i].status == subject->options->status)
            return &wordings[i];
    return wordings;
}

static const char *scope_of(const struct subject *subject)
{
    if (subject->plan && subject->plan->shared)
        return "per-plan";
    if (subject->rule->key.kind == KEY_GLOBAL)
        return "global";
    return subject->rule->key.kind == KEY_IP ? "per-ip" : "per-key";
}

static void write_header(struct reply_writer *writer, const char *name, enum reply_field value)
{
    write_text(writer, "%s: ", name);
    write_field(writer, value);
    write_text(writer, "\r\n");
}

static void write_status(struct reply_writer *writer, u32 status, const char *reason)
{
    write_text(writer, "HTTP/1.1 %u %s\r\n", status, reason);
    write_header(writer, "Date", REPLY_FIELD_DATE);
}

static void write_refusal(struct reply_writer *writer, const struct subject *subject)
{
    const struct wording *wording = wording_of(subject);

    write_status(writer, wording->status, wording->reason);
    if (subject->rule)
        write_header(writer, "Retry-After",
                     writer->template->retry_as_date ? REPLY_FIELD_RETRY_DATE
                                                     : REPLY_FIELD_RETRY_SECONDS);
}

static void write_ietf_quota(struct reply_writer *writer, const struct subject *subject)
{
    /* The draft renamed r and t to a and w. Each revision ignores the other's names. */
    static const char names[] = "rtaw";
    const char *policy = subject->plan ? subject->plan->name : subject->rule->name;
    u64 window_ns = subject->limit->window_ns;

    write_text(writer, "RateLimit: \"%s\"", policy);
    for (size_t i = 0; names[i]; i++) {
        write_text(writer, ";%c=", names[i]);
        write_field(writer, i % 2 ? REPLY_FIELD_RESET : REPLY_FIELD_REMAINING);
    }
    write_text(writer, "\r\nRateLimit-Policy: \"%s\";q=%llu", policy, subject->limit->amount);
    if (!window_ns)
        write_text(writer, ";qu=\"concurrent-requests\"");
    else if (window_ns % NS_PER_SECOND == 0)
        write_text(writer, ";w=%llu", window_ns / NS_PER_SECOND);
    write_text(writer, "\r\n");
}

static void write_quota(struct reply_writer *writer, const struct subject *subject)
{
    enum quota_headers style = subject->options->quota_headers;
    const char *x = style == QUOTA_HEADERS_X_RATELIMIT ? "X-" : "";

    if (!subject->rule || style == QUOTA_HEADERS_NONE)
        return;
    if (style == QUOTA_HEADERS_IETF) {
        write_ietf_quota(writer, subject);
    } else {
        write_text(writer, "%sRateLimit-Limit: %llu\r\n%s", x, subject->limit->amount, x);
        write_header(writer, "RateLimit-Remaining", REPLY_FIELD_REMAINING);
        write_text(writer, "%s", x);
        write_header(writer, "RateLimit-Reset", REPLY_FIELD_RESET);
    }
}

/* With credentials a browser takes no wildcard, so each header is named. */
static void write_exposed(struct reply_writer *writer, const struct reply_options *options)
{
    static const char *const quota_names[] = {
        [QUOTA_HEADERS_RATELIMIT] = ", RateLimit-Limit, RateLimit-Remaining, RateLimit-Reset",
        [QUOTA_HEADERS_X_RATELIMIT] =
            ", X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset",
        [QUOTA_HEADERS_IETF] = ", RateLimit, RateLimit-Policy",
        [QUOTA_HEADERS_NONE] = "",
    };

    write_text(writer, "Access-Control-Expose-Headers: Date, Retry-After%s",
               quota_names[options->quota_headers]);
    for (size_t i = 0; i < options->headers.count; i++) {
        const char *header = options->headers.items[i];

        write_text(writer, ", %.*s", (int)strcspn(header, ":"), header);
    }
    write_text(writer, "\r\n");
}

static void write_allowed_origin(struct reply_writer *writer)
{
    if (writer->template->any_origin) {
        write_text(writer, "Access-Control-Allow-Origin: *\r\n");
        return;
    }
    write_header(writer, "Access-Control-Allow-Origin", REPLY_FIELD_ORIGIN);
    write_text(writer, "Access-Control-Allow-Credentials: true\r\nVary: Origin\r\n");
}

static void write_cors(struct reply_writer *writer, const struct subject *subject)
{
    if (!subject->options->cors_origins.count)
        return;

    u32 skip = write_jump(writer, REPLY_FOREIGN_ORIGIN);
    write_allowed_origin(writer);
    write_exposed(writer, subject->options);
    land_jump(writer, skip);
}

static void write_wait(struct reply_writer *writer)
{
    write_text(writer, "Retry in ");
    write_field(writer, REPLY_FIELD_RETRY_SECONDS);
    write_text(writer, " s.");
}

static void write_json(struct reply_writer *writer, const struct subject *subject)
{
    const struct limit *limit = subject->limit;

    if (!subject->rule) {
        write_text(writer, "{\"code\":\"FORBIDDEN\",\"message\":\"%s\"}",
                   wording_of(subject)->message);
        return;
    }
    write_text(writer, "{\"code\":\"RATE_LIMITED\",\"message\":");
    if (subject->options->message) {
        json_auto_t *message = must(json_string(subject->options->message));
        AUTO_FREE char *quoted = must(json_dumps(message, JSON_ENCODE_ANY));

        write_text(writer, "%s", quoted);
    } else {
        write_text(writer, "\"%s ", wording_of(subject)->message);
        write_wait(writer);
        write_text(writer, "\"");
    }
    /* Names hold nothing that JSON or a header would need escaped. */
    write_text(writer, ",\"rule\":\"%s\"", subject->rule->name);
    if (subject->plan)
        write_text(writer, ",\"plan\":\"%s\"", subject->plan->name);
    write_text(writer, ",\"scope\":\"%s\",\"limit\":%llu", scope_of(subject), limit->amount);
    if (limit->window_ns)
        write_text(writer, ",\"window\":\"%s\"", format_duration(limit->window_ns).text);
    write_text(writer, ",\"retry_after\":");
    write_field(writer, REPLY_FIELD_RETRY_SECONDS);
    write_text(writer, "}");
}

static void write_html(struct reply_writer *writer, const struct subject *subject)
{
    const struct wording *wording = wording_of(subject);
    const char *message = subject->options->message ?: wording->message;

    write_text(writer,
               "<!doctype html><html lang=en><meta name=viewport content=width=device-width>"
               "<title>%u %s</title><body style=\"font-family:system-ui;max-width:36em;"
               "margin:4em auto;padding:1em\"><h1>%s</h1><p>",
               wording->status, wording->reason, wording->reason);
    for (; *message; message++)
        if (strchr("<>&", *message))
            write_text(writer, "&#%d;", *message);
        else
            write_text(writer, "%c", *message);
    if (subject->rule) {
        write_text(writer, "<p>");
        write_wait(writer);
    }
    write_text(writer, "\n");
}

static void write_content(struct reply_writer *writer, const struct subject *subject, bool html)
{
    write_text(writer, "Content-Type: %s\r\n",
               html ? "text/html; charset=utf-8" : "application/json");
    write_header(writer, "Content-Length", REPLY_FIELD_BODY_SIZE);
    write_text(writer, "\r\n");
    write_jump(writer, REPLY_HEAD);

    struct reply_writer before = *writer;
    (html ? write_html : write_json)(writer, subject);
    writer->template->body_sizes[html] = writer->text_size - before.text_size;
    writer->template->body_waits[html] = writer->waits - before.waits;
    write_jump(writer, REPLY_ALWAYS);
}

static void write_full(struct reply_writer *writer, const struct subject *subject)
{
    const struct strings *headers = &subject->options->headers;

    write_refusal(writer, subject);
    write_quota(writer, subject);
    write_text(writer, "Cache-Control: no-store\r\n");
    for (size_t i = 0; i < headers->count; i++)
        write_text(writer, "%s\r\n", headers->items[i]);
    write_cors(writer, subject);
    write_field(writer, REPLY_FIELD_CONNECTION);

    u32 to_html = write_jump(writer, REPLY_HTML);
    write_content(writer, subject, false);
    land_jump(writer, to_html);
    write_content(writer, subject, true);
}

static void write_end(struct reply_writer *writer, const char *last_headers)
{
    write_field(writer, REPLY_FIELD_CONNECTION);
    write_text(writer, "%s\r\n", last_headers);
    write_jump(writer, REPLY_ALWAYS);
}

/*
 * Lets the browser go on to the request, whose refusal the script can then read. It must not be
 * remembered, or it would stand in for the application's own answer once the client is admitted.
 */
static void write_preflight(struct reply_writer *writer, const struct subject *subject)
{
    write_status(writer, 204, "No Content");
    write_allowed_origin(writer);
    write_text(writer, "Access-Control-Allow-Methods: *, PUT, PATCH, DELETE\r\n"
                       "Access-Control-Allow-Headers: *, Authorization, Content-Type, "
                       "Cache-Control, Idempotency-Key, If-Match, If-None-Match, X-API-Key, "
                       "X-CSRF-Token, X-XSRF-Token, X-Request-ID, X-Requested-With");
    if (subject->rule && subject->rule->key.kind == KEY_HEADER)
        write_text(writer, ", %s", subject->rule->key.name);
    write_text(writer, "\r\nAccess-Control-Max-Age: 0\r\n");
    write_end(writer, "");
}

static void write_forms(struct reply_writer *writer, const struct subject *subject)
{
    begin_form(writer, FORM_FULL);
    write_full(writer, subject);

    begin_form(writer, FORM_MINIMAL);
    write_refusal(writer, subject);
    write_end(writer, "Cache-Control: no-store\r\nContent-Length: 0\r\n");

    begin_form(writer, FORM_ADMITTED);
    write_status(writer, 200, "OK");
    write_quota(writer, subject);
    write_end(writer, "Content-Length: 0\r\n");

    if (subject->options->cors_origins.count) {
        begin_form(writer, FORM_PREFLIGHT);
        write_preflight(writer, subject);
    }
}

static int add_origin(struct reply_template *template, struct reply_origins *origins,
                      const struct http_digest_key *key, const char *origin)
{
    size_t size = strlen(origin);

    if (!strcmp(origin, "*")) {
        template->any_origin = true;
        return 0;
    }
    if (size > REPLY_ORIGIN_SIZE)
        return report_error(EINVAL, "the origin '%.80s...' is longer than %d characters", origin,
                            REPLY_ORIGIN_SIZE);

    u64 hash = pattern_origin_hash(key, origin);
    for (u32 i = 0; i < REPLY_MAX_ORIGINS; i++) {
        if (origins->sizes[i] && origins->hashes[i] != hash)
            continue;
        origins->hashes[i] = hash;
        origins->sizes[i] = size;
        memcpy(origins->texts[i], origin, size);
        template->origins |= 1U << i;
        return 0;
    }
    return report_error(EINVAL, "'%s' is one origin too many: all rules together may name %d",
                        origin, REPLY_MAX_ORIGINS);
}

static int check_header(const char *header)
{
    static const char *const own[] = {"Date:",
                                      "Retry-After:",
                                      "Cache-Control:",
                                      "Connection:",
                                      "Content-Type:",
                                      "Content-Length:",
                                      "Content-Encoding:",
                                      "Keep-Alive:",
                                      "Transfer-Encoding:",
                                      "Upgrade:",
                                      "Access-Control-"};
    size_t name_size = strcspn(header, ":");

    for (const char *c = header; *c; c++)
        if (iscntrl((unsigned char)*c) && *c != '\t')
            return report_error(EINVAL, "the header '%.80s' has a control character", header);
    for (size_t i = 0; i < LENGTH_OF(own); i++)
        if (!strncasecmp(header, own[i], strlen(own[i])))
            return report_error(EINVAL, "the header '%.*s' is xdp429's to set%s", (int)name_size,
                                header, strchr(own[i], ':') ? "" : ": use cors-origins");
    return 0;
}

static int check_headers(const struct reply_options *options)
{
    if (options->headers.count > MAX_EXTRA_HEADERS)
        return report_error(EINVAL, "a reply takes up to %d extra headers, not %zu",
                            MAX_EXTRA_HEADERS, options->headers.count);
    for (size_t i = 0; i < options->headers.count; i++)
        if (check_header(options->headers.items[i]))
            return -EINVAL;
    return 0;
}

/* Renders the longest reply of each kind, to each origin. */
static bool always_fits(const struct reply_template *template, const struct reply_origins *origins)
{
    static const u8 kinds[] = {0, REPLY_HTML, REPLY_PREFLIGHT};
    struct reply_facts facts = {~0ULL, ~0U, ~0U, ~0U, 0, 0};
    struct reply_buffer buffer = {0};

    for (; facts.origin <= REPLY_MAX_ORIGINS; facts.origin++) {
        for (size_t i = 0; i < LENGTH_OF(kinds); i++) {
            facts.flags = kinds[i] | REPLY_KEEP_ALIVE;
            reply_render(&buffer, template, origins, &facts);
            if (buffer.piece < REPLY_MAX_STEPS || buffer.size > REPLY_MAX_SIZE)
                return false;
        }
    }
    return true;
}

static int compile(struct reply_template *template, struct reply_origins *origins,
                   const struct http_digest_key *key, const struct subject *subject)
{
    const struct reply_options *options = subject->options;
    struct reply_writer writer = {.template = template};

    memset(template, 0, sizeof(*template));
    template->retry_as_date = options->retry_after == RETRY_AFTER_DATE;
    template->reset_as_time = options->quota_headers == QUOTA_HEADERS_X_RATELIMIT;
    if (check_headers(options))
        return -EINVAL;
    for (size_t i = 0; i < options->cors_origins.count; i++)
        if (add_origin(template, origins, key, options->cors_origins.items[i]))
            return -EINVAL;

    write_forms(&writer, subject);
    if (writer.overflowed || !always_fits(template, origins))
        return report_error(EINVAL,
                            "the reply would not fit one packet of %d bytes: shorten the message "
                            "or the extra headers",
                            REPLY_MAX_SIZE);
    return 0;
}

int reply_compile(struct reply_template *template, struct reply_origins *origins,
                  const struct http_digest_key *key, const struct rule_spec *rule,
                  const struct plan_spec *plan)
{
    struct subject subject = {plan ? &plan->reply : &rule->reply, rule, plan,
                              plan ? &plan->limit : &rule->limit};

    return compile(template, origins, key, &subject);
}

int reply_compile_denied(struct reply_template *template, struct reply_origins *origins,
                         const struct http_digest_key *key, const struct reply_options *options)
{
    struct reply_options denied = {
        .status = STATUS_FORBIDDEN,
        .quota_headers = QUOTA_HEADERS_NONE,
        .cors_origins = options->cors_origins,
    };

    return compile(template, origins, key, &(struct subject){.options = &denied});
}

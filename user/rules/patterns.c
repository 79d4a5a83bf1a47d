#include "rules/patterns.h"

#include <arpa/inet.h>
#include <strings.h>

#include "http/reader.h"
#include "rules/report.h"

#define METHOD_MAX 16
#define HOST_MAX 253
#define LABEL_MAX 63
#define PATH_TEXT_MAX 1024

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define TOKEN_BYTES ALPHANUMERIC "!#$%&'*+-.^_`|~"

/* Headers that the reader needs for itself. */
static const char *const reserved_headers[] = {
    "connection", "content-length", "transfer-encoding", "upgrade", "cookie",
};

static bool consists_of(const char *text, const char *allowed)
{
    return *text && !text[strspn(text, allowed)];
}

/* Reads a head whose parts have been checked, so that it is valid and fits one window. */
static struct http_request read_request(const char *method, const char *path, const char *host)
{
    static const struct http_interest interest = {.wants = HTTP_WANT_HOST | HTTP_WANT_PATH};
    struct http_reader reader = {.spoke_http = true};
    struct http_window window = {0};

    window.size = snprintf((char *)window.bytes, HTTP_WINDOW_SIZE,
                           "%s %s HTTP/1.1\r\nHost: %s\r\n\r\n", method, path, host);
    http_read(&reader, &window, &interest);
    return reader.request;
}

int pattern_compile_method(const char *text, struct http_pattern *pattern)
{
    if (!consists_of(text, ALPHANUMERIC "-_") || strlen(text) > METHOD_MAX)
        return report_error(EINVAL, "'%s' is not a method; write one such as GET or POST", text);
    *pattern = (struct http_pattern){.hash = read_request(text, "/", "").method};
    return 0;
}

/* The length of the longest piece between separators. */
static size_t longest_piece(const char *text, const char *separators)
{
    size_t longest = 0;

    while (*text) {
        size_t size = strcspn(text, separators);

        longest = larger(longest, size);
        text += size + (text[size] != '\0');
    }
    return longest;
}

static bool is_host_name(const char *text)
{
    return consists_of(text, ALPHANUMERIC "-_.") && *text != '.' && !strstr(text, "..") &&
           strlen(text) <= HOST_MAX && longest_piece(text, ".") <= LABEL_MAX;
}

/* Gives an IPv6 address, with or without brackets, as clients write it in a Host header. */
static bool spell_ipv6_host(const char *text, char host[INET6_ADDRSTRLEN + 2])
{
    size_t size = strlen(text);
    bool bracketed = size > 2 && text[0] == '[' && text[size - 1] == ']';
    AUTO_FREE char *bare = must(bracketed ? strndup(text + 1, size - 2) : strdup(text));
    char shortest[INET6_ADDRSTRLEN];
    struct in6_addr address;

    if (inet_pton(AF_INET6, bare, &address) != 1)
        return false;
    inet_ntop(AF_INET6, &address, shortest, sizeof(shortest));
    snprintf(host, INET6_ADDRSTRLEN + 2, "[%s]", shortest);
    return true;
}

int pattern_compile_host(const char *text, struct http_pattern *pattern)
{
    bool starred = !strncmp(text, "*.", 2);
    const char *name = starred ? text + 2 : text;
    char ipv6[INET6_ADDRSTRLEN + 2];

    if (spell_ipv6_host(text, ipv6))
        name = ipv6;
    else if (!is_host_name(name))
        return report_error(EINVAL,
                            "'%s' is not a host; write one such as example.org or *.example.org, "
                            "in ASCII, with no scheme, port or path",
                            text);

    struct http_request request = read_request("GET", "/", name);

    if (!starred) {
        *pattern = (struct http_pattern){.hash = request.host};
        return 0;
    }
    if (request.host_labels > HTTP_SUFFIX_LABELS)
        return report_error(EINVAL, "host '%s' has more than %d labels after its star", text,
                            HTTP_SUFFIX_LABELS);
    *pattern =
        (struct http_pattern){request.host_suffixes[request.host_labels - 1], request.host_labels};
    return 0;
}

/* Says what is wrong with the text of a path, if anything. */
static const char *path_fault(const char *text)
{
    if (*text != '/')
        return "must begin with a slash, as in /login";
    if (strchr(text, '*'))
        return "cannot have a star: a path already matches all that lies below it";
    if (strpbrk(text, "?#;"))
        return "cannot have a query, a fragment or parameters: requests are matched without them";
    if (strlen(text) > PATH_TEXT_MAX)
        return "is too long";
    for (const char *at = text; *at; at++)
        if ((u8)*at <= ' ')
            return "cannot have blanks or control characters; write a space as %20";
    return NULL;
}

int pattern_compile_path(const char *text, struct http_pattern *pattern)
{
    const char *fault = path_fault(text);

    if (fault)
        return report_error(EINVAL, "path '%s' %s", text, fault);

    struct http_request request = read_request("GET", text, "");
    u32 depth = request.path_depth;

    if (request.flags & HTTP_ANY_PATH)
        return report_error(EINVAL, "servers disagree about path '%s'; write it without '..'",
                            text);
    if (depth > HTTP_PATH_DEPTH)
        return report_error(EINVAL, "path '%s' has more than %d segments", text, HTTP_PATH_DEPTH);
    for (u32 i = 0; i < depth; i++)
        if (request.path[i] == hash_chain(i ? request.path[i - 1] : 0, HTTP_CUT_TOKEN_HASH))
            return report_error(EINVAL, "path '%s' has a segment of more than %d bytes", text,
                                HTTP_NAME_MAX);
    *pattern = (struct http_pattern){depth ? request.path[depth - 1] : 0, depth};
    return 0;
}

/* No line begins like this. */
static const struct http_opening no_opening = {.mask = 0, .value = 1};

/* Keeps only what the two have in common, so that it lets the lines of both through. */
static void widen_opening(struct http_opening *opening, struct http_opening other)
{
    if (opening->mask == no_opening.mask && opening->value == no_opening.value)
        *opening = other;
    opening->mask &= other.mask & ~(opening->value ^ other.value);
    opening->value &= opening->mask;
}

/* Makes the reader stop at lines with this name. */
static void watch_header(struct http_interest *interest, const char *name)
{
    char start[WORD_SIZE + 1] = {0};
    size_t size = snprintf(start, sizeof(start), "%s:", name);
    u64 mask = size < WORD_SIZE ? word_head(~0ULL, size) : ~0ULL;
    struct http_opening opening = {mask, (word_load((u8 *)start) | CASE_BITS) & mask};

    /* After a very short name, the value has a part in the index. */
    for (u64 i = 0; i < HTTP_OPENINGS; i++)
        if (size < HTTP_OPENING_INDEX_BYTES || i == opening_index(opening.value))
            widen_opening(&interest->openings[i], opening);
}

void interest_init(struct http_interest *interest, const struct http_digest_key *key)
{
    *interest = (struct http_interest){.digest_key = *key};
    for (size_t i = 0; i < HTTP_OPENINGS; i++)
        interest->openings[i] = no_opening;
    watch_header(interest, "content-length");
    watch_header(interest, "transfer-encoding");
    watch_header(interest, "connection");
    watch_header(interest, "upgrade");
    watch_header(interest, "accept");
}

void interest_want(struct http_interest *interest, unsigned wants)
{
    interest->wants |= wants;
    if (wants & HTTP_WANT_HOST)
        watch_header(interest, "host");
    if (wants & HTTP_WANT_ORIGIN)
        watch_header(interest, "origin");
}

static int compile_name(enum http_place place, const char *text, struct http_name *name)
{
    static const char *const kinds[] = {"header", "cookie", "query parameter"};
    const char *allowed = place == HTTP_IN_HEADER ? TOKEN_BYTES : ALPHANUMERIC "!$*-.^_|~[]:@/";

    if (!consists_of(text, allowed))
        return report_error(EINVAL, "'%s' is not the name of a %s", text, kinds[place]);
    if (strlen(text) > HTTP_NAME_MAX)
        return report_error(EINVAL, "the name '%s' is longer than %d bytes", text, HTTP_NAME_MAX);
    for (size_t i = 0; place == HTTP_IN_HEADER && i < LENGTH_OF(reserved_headers); i++)
        if (!strcasecmp(text, reserved_headers[i]))
            return report_error(EINVAL,
                                "the header '%s' cannot name a client; use one such as X-API-Key, "
                                "or cookie:NAME",
                                text);

    *name = (struct http_name){.size = strlen(text)};
    memcpy(name->words, text, name->size);
    for (size_t i = 0; i < LENGTH_OF(name->words); i++)
        name->words[i] = word_lower(name->words[i]);
    return 0;
}

static void watch_source(struct http_interest *interest, enum http_place place, const char *name,
                         int index)
{
    interest->sources_in[place] |= 1 << index;
    if (place == HTTP_IN_COOKIE)
        watch_header(interest, "cookie");
    if (place != HTTP_IN_HEADER)
        return;
    watch_header(interest, name);
    if (!strcasecmp(name, "host")) {
        interest->host_source = index + 1;
        interest_want(interest, HTTP_WANT_HOST);
    }
}

int interest_add_source(struct http_interest *interest, enum http_place place, const char *name)
{
    struct http_name compiled;
    int error = compile_name(place, name, &compiled);

    if (error)
        return error;
    for (int i = 0; i < HTTP_KEY_SOURCES; i++) {
        struct http_name *source = &interest->sources[i];

        if (!source->size) {
            *source = compiled;
            watch_source(interest, place, name, i);
        }
        if (interest->sources_in[place] & 1 << i &&
            !memcmp(source->words, compiled.words, sizeof(compiled.words)))
            return i;
    }
    return report_error(EINVAL,
                        "'%s' is one key too many: rules can use %d different headers, cookies "
                        "and query parameters",
                        name, HTTP_KEY_SOURCES);
}

int interest_set_client_header(struct http_interest *interest, const char *name)
{
    if (!strcasecmp(name, "host"))
        return report_error(EINVAL, "the header '%s' names the server, not the client", name);

    int error = compile_name(HTTP_IN_HEADER, name, &interest->client_header);

    if (error)
        return error;
    interest->client_header_is_rfc7239 = !strcasecmp(name, "forwarded");
    watch_header(interest, name);
    return 0;
}

u64 pattern_key_digest(const struct http_digest_key *key, const char *value)
{
    struct http_digest digest;

    digest_begin(&digest, key);
    for (; *value; value++)
        digest_add_byte(&digest, (u8)*value);
    return digest_end(&digest);
}

u64 pattern_origin_hash(const struct http_digest_key *key, const char *origin)
{
    return pattern_key_digest(key, origin);
}

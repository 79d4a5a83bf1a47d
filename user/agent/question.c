#include "agent/question.h"

#include <ctype.h>

#include "rules/values.h"

#define FORWARDED_FOR "X-Forwarded-For"
#define COST_DIGITS 18

/* What the proxy says of the request; the strings are libmicrohttpd's. */
struct forwarded {
    const char *method;
    const char *uri;
    const char *host;
    const char *chain; /* the last X-Forwarded-For, which ends with the proxy's peer */
    size_t earlier_size;
    struct decision *decision;
};

/* Returns where the digits end, or NULL if there are none or too many. */
static const char *scan_digits(const char *text, u64 *number)
{
    char *end;

    if (!isdigit((u8)*text))
        return NULL;
    *number = strtoull(text, &end, 10);
    return end - text > COST_DIGITS ? NULL : end;
}

/* A head that does not fit is cut short, which the kernel calls malformed. */
static void append(struct decision *decision, const char *text, size_t size)
{
    size = smaller(size, DECISION_HEAD_MAX - decision->head_size);
    memcpy(decision->head + decision->head_size, text, size);
    decision->head_size += size;
}

static void append_text(struct decision *decision, const char *text)
{
    append(decision, text, strlen(text));
}

/* Most names differ in size, and are told apart without a call. */
INLINE bool is_named(const char *name, size_t size, const char *wanted)
{
    return size == strlen(wanted) && !strcasecmp(name, wanted);
}

/* The last of each wins, since a proxy that adds a header puts it after the client's. */
static enum MHD_Result note_header(void *argument, enum MHD_ValueKind kind, const char *name,
                                   size_t name_size, const char *value, size_t value_size)
{
    struct forwarded *forwarded = argument;

    (void)kind;
    (void)value_size;
    if (is_named(name, name_size, FORWARDED_FOR))
        forwarded->chain = value;
    else if (is_named(name, name_size, "X-Forwarded-Method"))
        forwarded->method = value;
    else if (is_named(name, name_size, "X-Forwarded-Uri"))
        forwarded->uri = value;
    else if (is_named(name, name_size, "X-Forwarded-Host"))
        forwarded->host = value;
    return MHD_YES;
}

static bool is_about_this_call(const char *name, size_t size)
{
    return is_named(name, size, "Host") || is_named(name, size, "Connection") ||
           is_named(name, size, "Content-Length") || is_named(name, size, "Transfer-Encoding");
}

static enum MHD_Result copy_header(void *argument, enum MHD_ValueKind kind, const char *name,
                                   size_t name_size, const char *value, size_t value_size)
{
    const struct forwarded *forwarded = argument;

    (void)kind;
    if (value == forwarded->chain)
        value_size = forwarded->earlier_size;
    if (!value_size || value == forwarded->method || value == forwarded->uri ||
        value == forwarded->host || is_about_this_call(name, name_size))
        return MHD_YES;
    append(forwarded->decision, name, name_size);
    append_text(forwarded->decision, ": ");
    append(forwarded->decision, value, value_size);
    append_text(forwarded->decision, "\r\n");
    return MHD_YES;
}

static bool take_peer(struct forwarded *forwarded, struct address *peer)
{
    const char *comma = strrchr(forwarded->chain, ',');
    const char *last = comma ? comma + 1 : forwarded->chain;
    char text[sizeof(struct short_text)] = "";

    last += strspn(last, " \t");
    forwarded->earlier_size = comma ? comma - forwarded->chain : 0;
    /* Go's proxies name the zone of a link-local peer. */
    memcpy(text, last, smaller(strcspn(last, "% \t"), sizeof(text) - 1));
    return scan_address(text, peer);
}

const char *question_about_request(const struct http_call *call, const char *target,
                                   struct decision *decision)
{
    struct forwarded forwarded = {.decision = decision};
    u64 port = 0;
    const char *rest = scan_digits(target, &port);

    if (!rest || !port || port >= PORTS ||
        (*rest && (*rest != '/' || !scan_address(rest + 1, &decision->server))))
        return "the path must end with the port that the client dialled, such as /request/443";
    MHD_get_connection_values_n(call->connection, MHD_HEADER_KIND, note_header, &forwarded);
    if (!forwarded.method || !forwarded.uri || !forwarded.host || !forwarded.chain)
        return "X-Forwarded-For, -Method, -Host and -Uri must all be set";
    if (!take_peer(&forwarded, &decision->client))
        return FORWARDED_FOR " must end with the address of the proxy's peer";

    decision->kind = DECISION_REQUEST;
    decision->port = port;
    decision->cost = 1;
    append_text(decision, forwarded.method);
    append_text(decision, " ");
    append_text(decision, forwarded.uri);
    append_text(decision, " HTTP/1.1\r\nHost: ");
    append_text(decision, forwarded.host);
    append_text(decision, "\r\n");
    MHD_get_connection_values_n(call->connection, MHD_HEADER_KIND, copy_header, &forwarded);
    append_text(decision, "\r\n");
    return NULL;
}

struct parameters {
    const char *key;
    const char *client;
    const char *cost;
    const char *fault;
};

static const char *set_once(const char **parameter, const char *value)
{
    if (*parameter)
        return "a parameter is given twice";
    *parameter = value;
    return NULL;
}

static enum MHD_Result note_parameter(void *argument, enum MHD_ValueKind kind, const char *name,
                                      size_t name_size, const char *value, size_t value_size)
{
    struct parameters *given = argument;

    (void)kind;
    (void)name_size;
    if (!value_size || strlen(value) != value_size)
        given->fault = "a parameter is empty, or holds a zero byte";
    else if (!strcmp(name, "key"))
        given->fault = set_once(&given->key, value);
    else if (!strcmp(name, "client"))
        given->fault = set_once(&given->client, value);
    else if (!strcmp(name, "cost"))
        given->fault = set_once(&given->cost, value);
    else
        given->fault = "the parameters are key, client and cost";
    return given->fault ? MHD_NO : MHD_YES;
}

const char *question_about_rule(const struct http_call *call, const struct instance *instance,
                                const struct rule_spec *rule, u16 slot, struct decision *decision)
{
    struct parameters given = {0};
    const char *rest;

    if (rule->count != COUNT_REQUESTS)
        return "this rule does not count requests";
    MHD_get_connection_values_n(call->connection, MHD_GET_ARGUMENT_KIND, note_parameter, &given);
    if (given.fault)
        return given.fault;
    rest = scan_digits(given.cost ? given.cost : "1", &decision->cost);
    if (!rest || *rest)
        return "cost must be a whole number, 0 or more";
    if ((given.key && given.client) ||
        (!given.key && !given.client && rule->key.kind != KEY_GLOBAL))
        return "the query must have either key=VALUE or client=ADDRESS";
    if (given.client && !scan_address(given.client, &decision->client))
        return "client must be an IPv4 or IPv6 address";
    if (given.key)
        decision->client =
            address_from_digest(instance_digest_key(instance, given.key, strlen(given.key)));
    decision->kind = DECISION_NAMED;
    decision->rule = slot;
    return NULL;
}

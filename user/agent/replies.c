#include "agent/replies.h"

#include "rules/patterns.h"
#include "rules/reply_text.h"
#include "rules/report.h"

#define HTML_TYPE "text/html"
#define ECHO_MAX 1024
#define RECENT_REPLIES 128

/* A response, and all that it was made from. */
struct reply {
    u64 generation;
    struct reply_facts facts;
    u16 quota;
    unsigned status;
    struct MHD_Response *response;
};

void replies_read_request(const struct config *config, const struct http_call *call,
                          struct reply_facts *facts)
{
    const char *accept = http_header(call, "Accept");
    const char *origin = http_header(call, "Origin");

    if (accept && !strncasecmp(accept, HTML_TYPE, strlen(HTML_TYPE)))
        facts->flags |= REPLY_HTML;
    if (!origin)
        return;
    facts->origin = reply_find_origin(&config->origins,
                                      pattern_origin_hash(&config->interest.digest_key, origin));
    if (!strcmp(call->method, "OPTIONS") && http_header(call, "Access-Control-Request-Method"))
        facts->flags |= REPLY_PREFLIGHT;
}

const struct reply_template *replies_template(const struct config *config, u16 quota)
{
    return quota < MAX_QUOTAS ? &config->replies[quota] : &config->denied_reply;
}

static void build(struct reply *reply, const struct config *config)
{
    static struct reply_buffer buffer;
    struct reply_parts parts;

    reply_render(&buffer, replies_template(config, reply->quota), &config->origins, &reply->facts);
    reply_split(&buffer, &parts);
    reply->status = parts.status;
    reply->response = must(MHD_create_response_from_buffer(parts.body_size, (void *)parts.body,
                                                           MHD_RESPMEM_MUST_COPY));
    /* It writes its own Content-Length and Date, and declines only the first of ours. */
    for (size_t i = 0; i < parts.header_count; i++)
        if (strcmp(parts.headers[i].name, "Date") != 0)
            MHD_add_response_header(reply->response, parts.headers[i].name, parts.headers[i].value);
}

static bool read_the_same(const struct reply *a, const struct reply *b)
{
    return a->generation == b->generation && a->quota == b->quota &&
           a->facts.remaining == b->facts.remaining && a->facts.unix_time == b->facts.unix_time &&
           a->facts.retry_after == b->facts.retry_after && a->facts.reset == b->facts.reset &&
           a->facts.origin == b->facts.origin && a->facts.flags == b->facts.flags;
}

/* Within a second most clients are told what another was, and building is the dear part. */
static const struct reply *recall_or_build(const struct reply *wanted, const struct config *config)
{
    static struct reply recent[RECENT_REPLIES];
    u64 hash = hash_mix(wanted->quota) + wanted->facts.remaining + hash_mix(wanted->facts.reset);
    struct reply *reply = &recent[hash % RECENT_REPLIES];

    if (reply->response && read_the_same(reply, wanted))
        return reply;
    if (reply->response)
        MHD_destroy_response(reply->response);
    *reply = *wanted;
    build(reply, config);
    return reply;
}

/* With credentials a wildcard allows nothing, and a template can name only the usual headers. */
static enum MHD_Result send_preflight(const struct http_server *server,
                                      struct MHD_Connection *connection, struct reply *reply,
                                      const struct config *config)
{
    const char *names =
        MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Access-Control-Request-Headers");

    build(reply, config);
    if (names && strlen(names) <= ECHO_MAX)
        MHD_add_response_header(reply->response, "Access-Control-Allow-Headers", names);
    return http_send(server, connection, reply->status, reply->response);
}

enum MHD_Result replies_send(const struct http_server *server, struct MHD_Connection *connection,
                             const struct instance *instance, u16 quota,
                             const struct reply_facts *facts)
{
    struct reply wanted = {
        .generation = LOAD_ONCE(instance->control->generation), .facts = *facts, .quota = quota};
    const struct config *config = instance_config(instance);
    const struct reply *reply;

    if (reply_form_for(replies_template(config, quota), facts) == FORM_PREFLIGHT)
        return send_preflight(server, connection, &wanted, config);
    reply = recall_or_build(&wanted, config);
    return http_send_shared(server, connection, reply->status, reply->response);
}

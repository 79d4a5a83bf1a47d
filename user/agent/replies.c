#include "agent/replies.h"

#include "rules/patterns.h"
#include "rules/reply_text.h"
#include "rules/report.h"

#define HTML_TYPE "text/html"
#define ECHO_MAX 1024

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

/* With credentials a wildcard allows nothing, and a template can name only the usual headers. */
static void allow_requested_headers(struct MHD_Connection *connection,
                                    struct MHD_Response *response)
{
    const char *names =
        MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Access-Control-Request-Headers");

    if (names && strlen(names) <= ECHO_MAX)
        MHD_add_response_header(response, "Access-Control-Allow-Headers", names);
}

enum MHD_Result replies_send(const struct http_server *server, struct MHD_Connection *connection,
                             const struct config *config, u16 quota,
                             const struct reply_facts *facts)
{
    static struct reply_buffer buffer;
    struct MHD_Response *response;
    struct reply_parts parts;

    reply_render(&buffer, replies_template(config, quota), &config->origins, facts);
    reply_split(&buffer, &parts);
    response = must(MHD_create_response_from_buffer(parts.body_size, (void *)parts.body,
                                                    MHD_RESPMEM_MUST_COPY));
    /* It writes its own Content-Length and Date, and declines only the first of ours. */
    for (size_t i = 0; i < parts.header_count; i++)
        if (strcmp(parts.headers[i].name, "Date") != 0)
            MHD_add_response_header(response, parts.headers[i].name, parts.headers[i].value);
    if (parts.status == MHD_HTTP_NO_CONTENT)
        allow_requested_headers(connection, response);
    return http_send(server, connection, parts.status, response);
}

#include "agent/replies.h"

#include "rules/patterns.h"
#include "rules/report.h"

#define HTML_TYPE "text/html"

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

/* `lines` each end with CRLF. libmicrohttpd works out the length for itself. */
static void add_headers(struct MHD_Response *response, char *lines)
{
    for (char *end; (end = strchr(lines, '\r')); lines = end + 2) {
        char *value = lines;
        const char *name = strsep(&value, ":");

        *end = '\0';
        if (value && strcmp(name, "Content-Length") != 0)
            MHD_add_response_header(response, name, value + strspn(value, " "));
    }
}

enum MHD_Result replies_send(const struct http_server *server, struct MHD_Connection *connection,
                             const struct config *config, u16 quota,
                             const struct reply_facts *facts)
{
    static struct reply_buffer buffer;
    char *text = (char *)buffer.text;
    struct MHD_Response *response;
    char *body;

    reply_render(&buffer, replies_template(config, quota), &config->origins, facts);
    text[buffer.size] = '\0';
    body = strstr(text, "\r\n\r\n");
    if (!body)
        return MHD_NO;
    body[2] = '\0';
    body += 4;
    response = must(
        MHD_create_response_from_buffer(text + buffer.size - body, body, MHD_RESPMEM_MUST_COPY));
    add_headers(response, strchr(text, '\n') + 1);
    return http_send(server, connection, strtoul(text + strlen("HTTP/1.1 "), NULL, 10), response);
}

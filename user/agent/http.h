/* libmicrohttpd, run from a worker's event loop. */
#pragma once

#include <microhttpd.h>

#include "base.h"

#define HTTP_CONNECTION_MEMORY 65536 /* a head with a 20 KB cookie needs it */

struct event_base;

struct http_call {
    struct MHD_Connection *connection;
    const char *method;
    const char *path; /* decoded, and without the query */
};

struct http_server {
    /* The owner sets these. */
    enum MHD_Result (*answer)(const struct http_call *call);
    void (*closed)(int fd);         /* optional; the descriptor is still open */
    MHD_AcceptPolicyCallback admit; /* optional */
    bool answers_early;             /* without waiting for a body, which ends the connection */
    unsigned connection_limit;
    unsigned idle_seconds;

    struct MHD_Daemon *daemon;
    struct event *timer;
    bool retired;
};

/* With a negative `listener` it has only the connections given to MHD_add_connection. */
int http_start(struct http_server *server, struct event_base *loop, int listener);

/* Stops accepting, and closes each connection after its next response. */
void http_retire(struct http_server *server);
bool http_is_idle(const struct http_server *server);

/* Takes up a connection again after MHD_suspend_connection. */
void http_resume(struct http_server *server, struct MHD_Connection *connection);

int http_socket(const struct http_call *call);
bool http_has_body(const struct http_call *call);

/* NULL when the request has no such header. */
const char *http_header(const struct http_call *call, const char *name);

/* The caller keeps the response, and may send it again. */
enum MHD_Result http_send_shared(const struct http_server *server,
                                 struct MHD_Connection *connection, unsigned status,
                                 struct MHD_Response *response);

/* Takes the response. */
enum MHD_Result http_send(const struct http_server *server, struct MHD_Connection *connection,
                          unsigned status, struct MHD_Response *response);

/* A response of one line of plain text. */
enum MHD_Result http_send_text(const struct http_server *server, const struct http_call *call,
                               unsigned status, const char *line);

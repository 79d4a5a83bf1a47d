/* libmicrohttpd, run from a worker's event loop. */
#pragma once

#include <microhttpd.h>

#include "base.h"

#define HTTP_CONNECTION_MEMORY 65536 /* a head with a 20 KB cookie needs it */
#define HTTP_BRIEF_MEMORY 32768 /* past this, libmicrohttpd maps new pages for each connection */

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
    bool is_brief;                  /* it is given only what http_is_brief accepts */
    unsigned connection_limit;
    unsigned idle_seconds;

    struct MHD_Daemon *daemon;
    struct event *timer;
    bool retired;
};

/* With a negative `listener` it has only the connections given to http_adopt. */
int http_start(struct http_server *server, struct event_base *loop, int listener);

/* Whether a small GET has arrived whole. A server that closes after it then needs little memory. */
bool http_is_brief(int fd);

/* Takes `fd`, and serves what has arrived: `answer` and `closed` may be called before it returns.
 */
bool http_adopt(struct http_server *server, int fd);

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

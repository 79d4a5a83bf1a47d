#include "agent/http.h"

#include <netinet/in.h>

#include "agent/loop.h"
#include "rules/report.h"

#define BRIEF_HEAD_MAX 2048

const char *http_header(const struct http_call *call, const char *name)
{
    return MHD_lookup_connection_value(call->connection, MHD_HEADER_KIND, name);
}

int http_socket(const struct http_call *call)
{
    return MHD_get_connection_info(call->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

bool http_has_body(const struct http_call *call)
{
    const char *length = http_header(call, "Content-Length");

    return (length && strcmp(length, "0") != 0) || http_header(call, "Transfer-Encoding");
}

/* It is called for the head, for each piece of the body, and at the end. */
static enum MHD_Result handle(void *argument, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *piece,
                              size_t *piece_size, void **begun)
{
    const struct http_call call = {connection, method, path};
    struct http_server *server = argument;

    (void)version;
    (void)piece;
    if (!*begun) {
        *begun = server;
        return server->answers_early && http_has_body(&call) ? server->answer(&call) : MHD_YES;
    }
    if (*piece_size) {
        *piece_size = 0;
        return MHD_YES;
    }
    return server->answer(&call);
}

static void notify(void *argument, struct MHD_Connection *connection, void **context,
                   enum MHD_ConnectionNotificationCode what)
{
    const struct http_server *server = argument;

    (void)context;
    if (what == MHD_CONNECTION_NOTIFY_CLOSED && server->closed)
        server->closed(http_socket(&(struct http_call){.connection = connection}));
}

static void run(int fd, short what, void *argument)
{
    const struct http_server *server = argument;
    MHD_UNSIGNED_LONG_LONG milliseconds;

    (void)fd;
    (void)what;
    MHD_run(server->daemon);
    if (MHD_get_timeout(server->daemon, &milliseconds) == MHD_YES)
        loop_after(server->timer, milliseconds * NS_PER_MS);
}

int http_start(struct http_server *server, struct event_base *loop, int listener)
{
    unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME;
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT,
         server->is_brief ? HTTP_BRIEF_MEMORY : HTTP_CONNECTION_MEMORY, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, server->connection_limit, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, server->idle_seconds, NULL},
        {MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1, NULL},
        {listener < 0 ? MHD_OPTION_END : MHD_OPTION_LISTEN_SOCKET, listener, NULL},
        {MHD_OPTION_END, 0, NULL},
    };

    /* Turbo reads before it waits, and closes without a shutdown. */
    if (listener < 0)
        flags |= MHD_USE_NO_LISTEN_SOCKET | MHD_USE_TURBO;
    server->daemon =
        MHD_start_daemon(flags, 0, server->admit, NULL, handle, server, MHD_OPTION_ARRAY, options,
                         MHD_OPTION_NOTIFY_CONNECTION, notify, server, MHD_OPTION_END);
    if (!server->daemon)
        return report_error(EIO, "cannot start an HTTP server");
    server->timer = loop_timer(loop, run, server);
    loop_watch(loop, MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
               EV_READ | EV_PERSIST, run, server);
    /* The first run is what puts the listener into the set that is watched. */
    run(-1, 0, server);
    return 0;
}

bool http_is_brief(int fd)
{
    char head[BRIEF_HEAD_MAX + 1] = "";

    return recv(fd, head, BRIEF_HEAD_MAX, MSG_PEEK) > 0 && !strncmp(head, "GET ", 4) &&
           strstr(head, "\r\n\r\n");
}

bool http_adopt(struct http_server *server, int fd)
{
    static const struct sockaddr_in unused = {.sin_family = AF_INET};

    if (!MHD_add_connection(server->daemon, fd, (const struct sockaddr *)&unused, sizeof(unused)))
        return false;
    run(-1, 0, server);
    return true;
}

void http_retire(struct http_server *server)
{
    MHD_quiesce_daemon(server->daemon);
    server->retired = true;
}

void http_resume(struct http_server *server, struct MHD_Connection *connection)
{
    MHD_resume_connection(connection);
    loop_after(server->timer, 0);
}

bool http_is_idle(const struct http_server *server)
{
    return !MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_CURRENT_CONNECTIONS)
                ->num_connections;
}

enum MHD_Result http_send_shared(const struct http_server *server,
                                 struct MHD_Connection *connection, unsigned status,
                                 struct MHD_Response *response)
{
    /* Said twice, it is still sent once. */
    if (server->retired)
        MHD_add_response_header(response, "Connection", "close");
    return MHD_queue_response(connection, status, response);
}

enum MHD_Result http_send(const struct http_server *server, struct MHD_Connection *connection,
                          unsigned status, struct MHD_Response *response)
{
    enum MHD_Result result = http_send_shared(server, connection, status, response);

    MHD_destroy_response(response);
    return result;
}

enum MHD_Result http_send_text(const struct http_server *server, const struct http_call *call,
                               unsigned status, const char *line)
{
    char *text = text_format("%s\n", line);
    struct MHD_Response *response =
        must(MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE));

    MHD_add_response_header(response, "Content-Type", "text/plain; charset=utf-8");
    return http_send(server, call->connection, status, response);
}

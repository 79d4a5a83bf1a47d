/* The duty of serving /metrics and writing the log. A slow scrape holds up nothing else. */
#include <malloc.h>

#include "agent/counters.h"
#include "agent/http.h"
#include "agent/log.h"
#include "agent/loop.h"
#include "agent/metrics.h"
#include "agent/worker.h"

#define CONNECTIONS_MAX 64
#define IDLE_SECONDS 20

static struct {
    struct post *post;
    struct http_server server;
    struct event *events;
} observer;

static int scrape(char **text, size_t *size)
{
    struct post *post = observer.post;
    AUTO_FCLOSE FILE *out = must(open_memstream(text, size));
    int changed = live_rules_refresh(post->instance, &post->live);

    return changed < 0 ? changed : metrics_write(post->instance, post->live, out);
}

static enum MHD_Result answer(const struct http_call *call)
{
    const struct http_server *server = &observer.server;
    struct MHD_Response *response;
    AUTO_FREE char *text = NULL;
    size_t size = 0;

    if (strcmp(call->path, "/metrics") != 0)
        return http_send_text(server, call, MHD_HTTP_NOT_FOUND, "the metrics are at /metrics");
    if (scrape(&text, &size)) {
        counter_step(observer.post->instance, COUNTER_FAILED_SCRAPES);
        return http_send_text(server, call, MHD_HTTP_INTERNAL_SERVER_ERROR,
                              "cannot read the metrics; the agent's log says why");
    }
    malloc_trim(0);
    response = must(MHD_create_response_from_buffer(size, TAKE(text), MHD_RESPMEM_MUST_FREE));
    MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    return http_send(server, call->connection, MHD_HTTP_OK, response);
}

static void write_log(int fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    (void)argument;
    log_write();
}

static int start(struct post *post)
{
    int events = log_start(post);

    if (events < 0)
        return events;
    observer.post = post;
    observer.events = loop_watch(post->loop, events, EV_READ | EV_PERSIST, write_log, NULL);
    observer.server = (struct http_server){
        .answer = answer,
        .connection_limit = CONNECTIONS_MAX,
        .idle_seconds = IDLE_SECONDS,
    };
    return http_start(&observer.server, post->loop, post->listener);
}

static void retire(void)
{
    loop_forget(&observer.events);
    http_retire(&observer.server);
}

static bool is_idle(void)
{
    return http_is_idle(&observer.server);
}

const struct duty observer_duty = {"xdp429-observe", start, retire, is_idle};

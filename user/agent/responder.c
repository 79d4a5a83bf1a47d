/*
 * The duty of answering connections that the datapath refused. Each guest goes through up to three
 * stages: a TLS handshake, one request and its reply, and lingering while it may still be sending,
 * because to close then would reset the connection and wipe out the unread reply.
 */
#include <unistd.h>

#include "agent/admission.h"
#include "agent/counters.h"
#include "agent/loop.h"
#include "agent/queue.h"
#include "agent/replies.h"
#include "agent/sockets.h"
#include "agent/tunnel.h"
#include "datapath/clock.h"
#include "datapath/responder.h"
#include "rules/in6.h"

#define REQUEST_WAIT_NS (10 * NS_PER_SECOND)
#define LINGER_IDLE_NS (5 * NS_PER_SECOND)
#define DISCARD_AT_ONCE (1 << 20)
#define DESCRIPTORS (8 * SEATS)

struct guest {
    struct seat seat; /* first, so that a seat leads back to its guest */
    int fd;
    int http_fd;   /* the one that libmicrohttpd has, or -1 */
    bool said_all; /* it has its reply, and its request had no body */
    struct divert divert;
    struct http_server *server;
    struct tunnel *tunnel;
    struct event *wait;
};

static struct {
    struct post *post;
    struct http_server server;
    struct http_server brief_server; /* the same, at a third less CPU for each connection */
    struct tunnel_host tunnels;
    struct event *accepting[LISTENERS];
    struct guest *by_http_fd[DESCRIPTORS];
} responder;

/* It resets the connection, unless that has already ended. */
static void dismiss(struct guest *guest)
{
    if (guest->http_fd >= 0) {
        responder.by_http_fd[guest->http_fd] = NULL;
        shutdown(guest->http_fd, SHUT_RD);
    }
    tunnel_free(&guest->tunnel);
    loop_forget(&guest->wait);
    close(guest->fd);
    admission_leave(&guest->seat);
    free(guest);
}

static void time_out(int fd, short what, void *guest)
{
    (void)fd;
    (void)what;
    counter_step(responder.post->instance, COUNTER_TIMED_OUT);
    dismiss(guest);
}

/* The kernel goes on delivering the reply. */
static void see_off(struct guest *guest)
{
    const struct linger graceful = {0};

    setsockopt(guest->fd, SOL_SOCKET, SO_LINGER, &graceful, sizeof(graceful));
    dismiss(guest);
}

static void discard(int fd, short what, void *argument)
{
    struct guest *guest = argument;
    ssize_t size = recv(fd, NULL, DISCARD_AT_ONCE, MSG_TRUNC);
    bool open = size > 0 || (size < 0 && errno == EAGAIN);

    if (open && !(what & EV_TIMEOUT) && monotonic_ns() < guest->divert.deadline)
        return;
    if (size)
        dismiss(guest);
    else
        see_off(guest);
}

static void linger(struct guest *guest)
{
    shutdown(guest->fd, SHUT_WR);
    if (guest->said_all && recv(guest->fd, NULL, 1, MSG_TRUNC) <= 0) {
        see_off(guest);
        return;
    }
    loop_forget(&guest->wait);
    guest->wait = loop_watch(responder.post->loop, guest->fd, EV_READ | EV_PERSIST, discard, guest);
    loop_after(guest->wait, LINGER_IDLE_NS);
}

static void finish_tunnel(void *argument)
{
    struct guest *guest = argument;

    tunnel_free(&guest->tunnel);
    linger(guest);
}

static void finish_http(int http_fd)
{
    struct guest *guest = TAKE(responder.by_http_fd[http_fd]);

    if (!guest)
        return;
    guest->http_fd = -1;
    if (guest->seat.listener == LISTENER_PLAIN)
        linger(guest);
}

static enum MHD_Result answer(const struct http_call *call)
{
    const struct instance *instance = responder.post->instance;
    const struct config *config = instance_config(instance);
    struct guest *guest = responder.by_http_fd[http_socket(call)];
    struct instant at = {monotonic_ns(), wall_offset_ns()};
    struct reading reading = {0};
    struct reply_facts facts;
    u32 jitter = 0;
    u16 quota;

    if (!guest)
        return MHD_NO;
    quota = guest->divert.quota;
    if (quota < MAX_QUOTAS)
        jitter =
            arc4random_uniform(config->rules[config->quotas[quota].rule].retry_jitter_seconds + 1);
    reading.wait_ns = excess(guest->divert.admitted_at, at.now_ns);
    reply_facts_fill(&facts, &reading, at, jitter, 0);
    replies_read_request(config, call, &facts);
    if (reply_form_for(replies_template(config, quota), &facts) != FORM_PREFLIGHT) {
        facts.flags |= REPLY_CLOSE;
        guest->said_all = !http_has_body(call);
        counter_step(instance, COUNTER_REPLIES);
    }
    return replies_send(guest->server, call->connection, instance, quota, &facts);
}

/* Takes `http_fd`. If it fails, the guest times out; if not, a plain guest may be gone already. */
static void start_http(void *argument, int http_fd)
{
    struct guest *guest = argument;

    if (http_fd < 0 || http_fd >= DESCRIPTORS) {
        cleanup_close(&http_fd);
        return;
    }
    responder.by_http_fd[http_fd] = guest;
    guest->http_fd = http_fd;
    guest->server = http_is_brief(http_fd) ? &responder.brief_server : &responder.server;
    if (http_adopt(guest->server, http_fd))
        return;
    responder.by_http_fd[http_fd] = NULL;
    guest->http_fd = -1;
}

static void count_handshake(void)
{
    counter_step(responder.post->instance, COUNTER_HANDSHAKES);
}

static void start_tunnel(struct guest *guest)
{
    struct post *post = responder.post;
    const struct rule_spec *rule = NULL;

    live_rules_refresh(post->instance, &post->live);
    if (guest->divert.quota < MAX_QUOTAS)
        rule = post->live->quotas[guest->divert.quota].rule;
    guest->tunnel = tunnel_new(&responder.tunnels, guest->fd, rule ? rule->name : "", guest);
    if (!guest->tunnel)
        dismiss(guest);
}

static int identify(int fd, const union socket_address *peer, struct endpoints *ends)
{
    union socket_address dialled = {0};
    socklen_t size = sizeof(dialled);

    if (getsockname(fd, &dialled.any, &size))
        return -errno;
    *ends = (struct endpoints){address_of_socket(&peer->any), address_of_socket(&dialled.any),
                               socket_address_port(peer), socket_address_port(&dialled)};
    return 0;
}

static void welcome(int listening_fd, short what, void *argument)
{
    const struct post *post = responder.post;
    enum listener listener = (struct event **)argument - responder.accepting;
    union socket_address peer = {0};
    socklen_t size = sizeof(peer);
    AUTO_CLOSE int fd = accept4(listening_fd, &peer.any, &size, SOCK_NONBLOCK);
    AUTO_FREE struct guest *arrival = must(calloc(1, sizeof(*arrival)));
    struct guest *guest;
    struct endpoints ends;
    struct seat *cleared;

    (void)what;
    if (fd < 0 || identify(fd, &peer, &ends) ||
        responder_find_divert(post->instance, &ends, &arrival->divert))
        return;
    guest = TAKE(arrival);
    guest->fd = take_fd(&fd);
    guest->http_fd = -1;
    guest->wait = loop_timer(post->loop, time_out, guest);
    loop_after(guest->wait, REQUEST_WAIT_NS);
    cleared = admission_enter(&guest->seat, listener, &ends.client);
    if (cleared) {
        counter_step(post->instance, COUNTER_EVICTED);
        dismiss((struct guest *)cleared);
    }
    if (listener == LISTENER_TLS)
        start_tunnel(guest);
    else
        start_http(guest, dup(guest->fd));
}

static int start(struct post *post)
{
    responder.post = post;
    responder.server = (struct http_server){
        .answer = answer,
        .closed = finish_http,
        .answers_early = true,
        .connection_limit = DESCRIPTORS,
    };
    responder.brief_server = responder.server;
    responder.brief_server.is_brief = true;
    responder.tunnels = (struct tunnel_host){
        .loop = post->loop,
        .certificates = post->certificates,
        .ticket_key = post->ticket_key,
        .spent = admission_charge_handshake,
        .established = count_handshake,
        .heard = start_http,
        .finished = finish_tunnel,
    };
    admission_start(post);
    queue_start(post);
    for (int i = 0; i < LISTENERS; i++)
        responder.accepting[i] = loop_watch(post->loop, post->sandbox->listeners[i],
                                            EV_READ | EV_PERSIST, welcome, &responder.accepting[i]);
    return http_start(&responder.server, post->loop, -1)
               ?: http_start(&responder.brief_server, post->loop, -1);
}

static void retire(void)
{
    for (int i = 0; i < LISTENERS; i++)
        loop_forget(&responder.accepting[i]);
    admission_retire();
    queue_retire();
}

static bool is_idle(void)
{
    return admission_is_empty() && queue_is_empty();
}

const struct duty responder_duty = {"xdp429-respond", start, retire, is_idle};

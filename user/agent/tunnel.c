#include "agent/tunnel.h"

#include <netinet/tcp.h>

#include "agent/loop.h"
#include "agent/sockets.h"
#include "datapath/clock.h"
#include "rules/report.h"

/* Forward secrecy only, so no key ever decrypts; and the cheapest of everything first. */
#define PRIORITIES                                                                              \
    "NORMAL:%SERVER_PRECEDENCE:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2:"                            \
    "-KX-ALL:+ECDHE-ECDSA:+ECDHE-RSA:-CIPHER-ALL:+AES-128-GCM:+AES-256-GCM:+CHACHA20-POLY1305:" \
    "-GROUP-ALL:+GROUP-X25519:+GROUP-SECP256R1:+GROUP-SECP384R1:+GROUP-SECP521R1"

#define ANY_EDGE (EV_READ | EV_WRITE | EV_ET | EV_PERSIST)

/* Bytes on their way in one direction. */
struct leg {
    size_t start;
    size_t end;
    bool ended;
    char bytes[4096];
};

struct tunnel {
    const struct tunnel_host *host;
    void *owner;
    char rule[NAME_LENGTH_MAX + 1];
    gnutls_session_t session;
    struct event *client_event;
    struct event *plain_event;
    int plain_fd; /* negative during the handshake */
    int far_fd;   /* its other end, until the owner takes that */
    struct leg request;
    struct leg reply;
};

static bool must_wait(ssize_t result)
{
    return result == GNUTLS_E_AGAIN || result == GNUTLS_E_INTERRUPTED;
}

static void relay_request(struct tunnel *tunnel)
{
    struct leg *leg = &tunnel->request;

    while (!leg->ended) {
        ssize_t size;

        if (leg->start == leg->end) {
            size = gnutls_record_recv(tunnel->session, leg->bytes, sizeof(leg->bytes));
            if (must_wait(size))
                return;
            if (size <= 0)
                break;
            leg->start = 0;
            leg->end = size;
        }
        size = send(tunnel->plain_fd, leg->bytes + leg->start, leg->end - leg->start, 0);
        if (size < 0 && errno == EAGAIN)
            return;
        if (size < 0)
            break;
        leg->start += size;
    }
    leg->ended = true;
    shutdown(tunnel->plain_fd, SHUT_WR);
}

/* Returns whether the tunnel has more to do. */
static bool relay_reply(struct tunnel *tunnel)
{
    struct leg *leg = &tunnel->reply;

    while (!leg->ended) {
        ssize_t size;

        if (leg->start == leg->end) {
            size = recv(tunnel->plain_fd, leg->bytes, sizeof(leg->bytes), 0);
            if (size < 0 && errno == EAGAIN)
                return true;
            if (size <= 0)
                break;
            leg->start = 0;
            leg->end = size;
        }
        size = gnutls_record_send(tunnel->session, leg->bytes + leg->start, leg->end - leg->start);
        if (size < 0)
            return must_wait(size);
        leg->start += size;
    }
    leg->ended = true;
    return must_wait(gnutls_bye(tunnel->session, GNUTLS_SHUT_WR));
}

static void advance(int fd, short what, void *argument);

/* Returns whether the tunnel has more to do. Most are done in the call that brings the request. */
static bool relay(struct tunnel *tunnel)
{
    relay_request(tunnel);
    if (!tunnel->request.end && !tunnel->request.ended)
        return true;
    if (tunnel->far_fd >= 0)
        tunnel->host->heard(tunnel->owner, take_fd(&tunnel->far_fd));
    if (!relay_reply(tunnel))
        return false;
    if (!tunnel->plain_event)
        tunnel->plain_event =
            loop_watch(tunnel->host->loop, tunnel->plain_fd, ANY_EDGE, advance, tunnel);
    return true;
}

static bool open_plain_side(struct tunnel *tunnel)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends))
        return false;
    tunnel->plain_fd = ends[0];
    tunnel->far_fd = ends[1];
    tunnel->host->established();
    return true;
}

/* Returns whether the tunnel has more to do. */
static bool shake_hands(struct tunnel *tunnel)
{
    u64 started = monotonic_ns();
    int result = gnutls_handshake(tunnel->session);

    /* One is enough for a connection that has one request. TLS 1.2 has sent its own. */
    if (!result)
        gnutls_session_ticket_send(tunnel->session, 1, 0);
    tunnel->host->spent(monotonic_ns() - started);
    if (must_wait(result))
        return true;
    if (result)
        gnutls_alert_send_appropriate(tunnel->session, result);
    return !result && open_plain_side(tunnel);
}

static void advance(int fd, short what, void *argument)
{
    struct tunnel *tunnel = argument;
    bool goes_on = tunnel->plain_fd >= 0 || shake_hands(tunnel);

    (void)fd;
    (void)what;
    if (goes_on && tunnel->plain_fd >= 0)
        goes_on = relay(tunnel);
    /* The socket is corked, so each flight is one packet. The last leaves with the FIN. */
    if (goes_on)
        socket_set(event_get_fd(tunnel->client_event), SOL_TCP, TCP_NODELAY, 1);
    else
        tunnel->host->finished(tunnel->owner);
}

static int choose_certificate(gnutls_session_t session)
{
    const struct tunnel *tunnel = gnutls_session_get_ptr(session);
    gnutls_certificate_credentials_t credentials;
    char host[256];
    size_t size = sizeof(host);
    unsigned type;

    if (gnutls_server_name_get(session, host, &size, &type, 0))
        host[0] = '\0';
    credentials = certificates_choose(tunnel->host->certificates, tunnel->rule, host);
    if (!credentials)
        return GNUTLS_E_INSUFFICIENT_CREDENTIALS;
    return gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, credentials);
}

static bool start_session(struct tunnel *tunnel, int client_fd)
{
    static const gnutls_datum_t http = {(unsigned char *)"http/1.1", 8};
    static gnutls_priority_t priorities;

    if ((!priorities && gnutls_priority_init(&priorities, PRIORITIES, NULL)) ||
        gnutls_init(&tunnel->session, GNUTLS_SERVER | GNUTLS_NONBLOCK | GNUTLS_NO_AUTO_SEND_TICKET))
        return false;
    gnutls_session_set_ptr(tunnel->session, tunnel);
    gnutls_transport_set_int(tunnel->session, client_fd);
    gnutls_handshake_set_post_client_hello_function(tunnel->session, choose_certificate);
    return !gnutls_priority_set(tunnel->session, priorities) &&
           !gnutls_alpn_set_protocols(tunnel->session, &http, 1, 0) &&
           !gnutls_session_ticket_enable_server(tunnel->session, tunnel->host->ticket_key);
}

struct tunnel *tunnel_new(const struct tunnel_host *host, int client_fd, const char *rule,
                          void *owner)
{
    CLEANUP(tunnel_free) struct tunnel *tunnel = must(calloc(1, sizeof(*tunnel)));

    tunnel->host = host;
    tunnel->owner = owner;
    tunnel->plain_fd = tunnel->far_fd = -1;
    snprintf(tunnel->rule, sizeof(tunnel->rule), "%s", rule);
    if (socket_set(client_fd, SOL_TCP, TCP_CORK, 1) || !start_session(tunnel, client_fd))
        return NULL;
    tunnel->client_event = loop_watch(host->loop, client_fd, ANY_EDGE, advance, tunnel);
    return TAKE(tunnel);
}

void tunnel_free(struct tunnel **pointer)
{
    struct tunnel *tunnel = TAKE(*pointer);

    if (!tunnel)
        return;
    loop_forget(&tunnel->client_event);
    loop_forget(&tunnel->plain_event);
    cleanup_close(&tunnel->plain_fd);
    cleanup_close(&tunnel->far_fd);
    gnutls_deinit(tunnel->session);
    free(tunnel);
}

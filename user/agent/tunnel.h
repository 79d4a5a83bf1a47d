/*
 * TLS for the responder. A tunnel does the handshake, and then relays between the client and a
 * socket that speaks plain HTTP. (libmicrohttpd's own TLS either spins on a client that pauses in
 * its handshake, or needs a thread that polls every connection for each event.)
 */
#pragma once

#include <event2/event.h>

#include "agent/certificates.h"

struct tunnel;

/* What all tunnels of a process share. The callbacks get a tunnel's `owner`. */
struct tunnel_host {
    struct event_base *loop;
    const struct certificates *certificates;
    const gnutls_datum_t *ticket_key;
    void (*spent)(u64 handshake_ns);
    void (*established)(void);
    void (*heard)(void *owner, int plain_fd); /* takes it, with the first bytes in it */
    void (*finished)(void *owner);            /* must free the tunnel */
};

/* Borrows `client_fd`. Returns NULL if memory is short. */
struct tunnel *tunnel_new(const struct tunnel_host *host, int client_fd, const char *rule,
                          void *owner);
void tunnel_free(struct tunnel **pointer);

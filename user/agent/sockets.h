/* Socket addresses, and the sockets on which the metrics and the decisions are served. */
#pragma once

#include <netinet/in.h>
#include <sys/un.h>

#include "rules/model.h"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
    struct sockaddr_un local;
};

/* For either IP family. */
u16 socket_address_port(const union socket_address *address);

/* 0 or a negative errno, unreported. */
int socket_set(int fd, int level, int option, int value);

/* A listening socket that remembers where it was asked to listen. */
struct listening {
    int fd; /* negative when off, or when it could not be opened */
    socklen_t size;
    union socket_address address;
};

/*
 * Moves the socket to `endpoint`. Returns 1 if it changed, 0 if not, or an error, after which it is
 * closed. `key` is the setting to name in messages; when it is NULL nothing is reported.
 */
int listening_move(struct listening *listening, const struct endpoint *endpoint, const char *key);
void listening_close(struct listening *listening);

#include "agent/sockets.h"

#include <libgen.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "rules/in6.h"
#include "rules/report.h"
#include "rules/values.h"

u16 socket_address_port(const union socket_address *address)
{
    return ntohs(address->any.sa_family == AF_INET ? address->ipv4.sin_port
                                                   : address->ipv6.sin6_port);
}

int socket_set(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof(value)) ? -errno : 0;
}

static socklen_t address_of(const struct endpoint *endpoint, union socket_address *address)
{
    memset(address, 0, sizeof(*address));
    if (endpoint->kind == ENDPOINT_OFF)
        return 0;
    if (endpoint->kind == ENDPOINT_UNIX) {
        address->local.sun_family = AF_UNIX;
        snprintf(address->local.sun_path, sizeof(address->local.sun_path), "%s", endpoint->path);
        return sizeof(address->local);
    }
    if (address_is_ipv4(&endpoint->address)) {
        address->ipv4.sin_family = AF_INET;
        address->ipv4.sin_port = htons(endpoint->port);
        address->ipv4.sin_addr.s_addr = htonl((u32)endpoint->address.low);
        return sizeof(address->ipv4);
    }
    address->ipv6.sin6_family = AF_INET6;
    address->ipv6.sin6_port = htons(endpoint->port);
    address->ipv6.sin6_addr = address_to_in6(&endpoint->address);
    return sizeof(address->ipv6);
}

static int bind_ip(int fd, const struct listening *listening)
{
    struct address host = address_of_socket(&listening->address.any);

    if (!socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1) &&
        !bind(fd, &listening->address.any, listening->size))
        return 0;
    /* A container bridge may get its address only after we have started. */
    if (errno != EADDRNOTAVAIL || socket_set(fd, SOL_IP, IP_FREEBIND, 1) ||
        bind(fd, &listening->address.any, listening->size))
        return -errno;
    report_warning("%s is not an address of this host; nothing can reach port %u until it is",
                   format_address(&host).text, socket_address_port(&listening->address));
    return 0;
}

/* Removes the socket of an agent that crashed, but no file, and no socket that is in use. */
static void remove_stale(const struct listening *listening)
{
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    const char *path = listening->address.local.sun_path;
    struct stat status;

    if (!lstat(path, &status) && S_ISSOCK(status.st_mode) &&
        connect(probe, &listening->address.any, listening->size) && errno == ECONNREFUSED)
        unlink(path);
}

/* The socket is open to root and to the group of its directory, which the operator chooses. */
static int bind_unix(int fd, const struct listening *listening)
{
    const char *path = listening->address.local.sun_path;
    AUTO_FREE char *copy = must(strdup(path));
    struct stat directory;
    mode_t mask;
    int failed;

    if (stat(dirname(copy), &directory))
        return -errno;
    remove_stale(listening);
    mask = umask(0117);
    failed = bind(fd, &listening->address.any, listening->size);
    umask(mask);
    return failed || lchown(path, -1, directory.st_gid) ? -errno : 0;
}

static int open_socket(const struct listening *listening)
{
    int family = listening->address.any.sa_family;
    AUTO_CLOSE int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int error;

    if (fd < 0)
        return -errno;
    error = family == AF_UNIX ? bind_unix(fd, listening) : bind_ip(fd, listening);
    if (error)
        return error;
    return listen(fd, SOMAXCONN) ? -errno : take_fd(&fd);
}

static int explain(int error, const struct endpoint *endpoint, const char *key)
{
    const char *advice = error == -EADDRINUSE ? "; choose another, or 'off'" : "";

    if (endpoint->kind == ENDPOINT_UNIX)
        return report_error(error, "%s: cannot listen on %s: %s%s", key, endpoint->path,
                            strerror(-error), advice);
    return report_error(error, "%s: cannot listen on %s port %u: %s%s", key,
                        format_address(&endpoint->address).text, endpoint->port, strerror(-error),
                        advice);
}

int listening_move(struct listening *listening, const struct endpoint *endpoint, const char *key)
{
    union socket_address wanted;
    socklen_t size = address_of(endpoint, &wanted);

    if (size == listening->size && !memcmp(&wanted, &listening->address, size) &&
        (!size || listening->fd >= 0))
        return 0;
    listening_close(listening);
    listening->address = wanted;
    listening->size = size;
    if (!size)
        return 1;
    listening->fd = open_socket(listening);
    if (listening->fd >= 0)
        return 1;
    return key ? explain(listening->fd, endpoint, key) : listening->fd;
}

void listening_close(struct listening *listening)
{
    if (listening->fd < 0)
        return;
    if (listening->address.any.sa_family == AF_UNIX)
        unlink(listening->address.local.sun_path);
    /* A worker still has a copy, which would keep the port taken. */
    shutdown(listening->fd, SHUT_RD);
    close(take_fd(&listening->fd));
}

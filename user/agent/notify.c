#include "agent/notify.h"

#include "agent/sockets.h"
#include "rules/report.h"

void notify_service_manager(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    union socket_address address = {.local.sun_family = AF_UNIX};
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    size_t size = path ? strlen(path) : 0;

    if (!size || size >= sizeof(address.local.sun_path))
        return;
    memcpy(address.local.sun_path, path, size);
    if (path[0] == '@')
        address.local.sun_path[0] = '\0';
    sendto(fd, state, strlen(state), MSG_DONTWAIT, &address.any,
           offsetof(struct sockaddr_un, sun_path) + size);
}

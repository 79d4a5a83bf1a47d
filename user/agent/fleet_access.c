#include "agent/fleet_access.h"

#include <fcntl.h>
#include <unistd.h>

#include "agent/fleet_tls.h"
#include "agent/sockets.h"
#include "rules/text.h"

static int read_password(const char *path, char **password)
{
    AUTO_TEXT struct text text = {0};
    int error = text_read_file(path, &text);

    if (error)
        return error;
    for (char *line; (line = text_next_line(&text));) {
        if (*(line = trim(line))) {
            *password = must(strdup(line));
            return 0;
        }
    }
    return report_error(EINVAL, "fleet-password-file: %s is empty", path);
}

int fleet_access_check(const struct fleet_settings *settings)
{
    CLEANUP(fleet_access_free) struct fleet_access trial = {0};
    const char *path = settings->password_file;

    if (settings->server.kind == ENDPOINT_OFF)
        return 0;
    if (settings->server.tls && fleet_tls_check(settings))
        return -EINVAL;
    if (path && access(path, R_OK) && errno == EACCES) {
        report_warning("fleet-password-file: this user cannot read %s, so it is not checked", path);
        return 0;
    }
    return path ? read_password(path, &trial.password) : 0;
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? !strcmp(a, b) : a == b;
}

int fleet_access_update(struct fleet_access *access, const struct fleet_settings *settings)
{
    CLEANUP(fleet_access_free) struct fleet_access old = *access;
    struct fleet_access fresh = {0};

    if (settings->server.kind != ENDPOINT_OFF) {
        int error =
            settings->password_file ? read_password(settings->password_file, &fresh.password) : 0;

        if (error) {
            old = (struct fleet_access){0};
            return error;
        }
        fresh.description = text_format("%s\n%s\n%s\n%s", settings->server.url, settings->prefix,
                                        settings->user ?: "", settings->ca_file ?: "");
    }
    *access = fresh;
    return !same_text(old.password, fresh.password) ||
           !same_text(old.description, fresh.description);
}

void fleet_access_free(struct fleet_access *access)
{
    if (access->password)
        explicit_bzero(access->password, strlen(access->password));
    free(access->password);
    free(access->description);
    *access = (struct fleet_access){0};
}

/* An errno, and when that is 0 a descriptor. */
struct parcel {
    int error;
    struct iovec body;
    char control[CMSG_SPACE(sizeof(int))] __attribute__((aligned(8)));
    struct msghdr message;
};

static void parcel_init(struct parcel *parcel)
{
    *parcel = (struct parcel){
        .body = {&parcel->error, sizeof(parcel->error)},
        .message = {.msg_iov = &parcel->body,
                    .msg_iovlen = 1,
                    .msg_control = parcel->control,
                    .msg_controllen = sizeof(parcel->control)},
    };
}

void fleet_access_serve(int line, const char *path)
{
    union socket_address address = {.local.sun_family = AF_UNIX};
    struct parcel parcel;
    char request;

    if (recv(line, &request, 1, MSG_DONTWAIT) != 1)
        return;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    parcel_init(&parcel);
    snprintf(address.local.sun_path, sizeof(address.local.sun_path), "%s", path);
    if (fd < 0 || connect(fd, &address.any, sizeof(address.local)) || fcntl(fd, F_SETFL, 0)) {
        parcel.error = errno;
        parcel.message.msg_controllen = 0;
    } else {
        struct cmsghdr *header = CMSG_FIRSTHDR(&parcel.message);

        *header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof(fd)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(header), &fd, sizeof(fd));
    }
    sendmsg(line, &parcel.message, MSG_DONTWAIT);
}

int fleet_access_dial(int line)
{
    struct parcel parcel;
    int fd;

    parcel_init(&parcel);
    if (send(line, "", 1, 0) < 0 || recvmsg(line, &parcel.message, MSG_CMSG_CLOEXEC) < 0)
        return -errno;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&parcel.message);

    if (!header)
        return -(parcel.error ?: EPIPE);
    memcpy(&fd, CMSG_DATA(header), sizeof(fd));
    return fd;
}

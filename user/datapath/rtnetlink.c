#include "datapath/rtnetlink.h"

#include "rules/report.h"

#define ANSWER_MAX 32768

void rtnetlink_begin(struct rtnetlink_request *request, u16 type, u16 flags, const void *fixed,
                     size_t size)
{
    memset(request, 0, sizeof(*request));
    mnl_nlmsg_put_header(request);
    request->header.nlmsg_type = type;
    request->header.nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    memcpy(mnl_nlmsg_put_extra_header(&request->header, size), fixed, size);
}

static void close_socket(struct mnl_socket **socket)
{
    if (*socket)
        mnl_socket_close(*socket);
}

int rtnetlink_ask(struct rtnetlink_request *request, mnl_cb_t reader, void *argument)
{
    CLEANUP(close_socket) struct mnl_socket *socket = mnl_socket_open(NETLINK_ROUTE);
    AUTO_FREE void *answer = must(malloc(ANSWER_MAX));
    int result = MNL_CB_OK;

    if (!socket || mnl_socket_sendto(socket, request, request->header.nlmsg_len) < 0)
        return -errno;
    while (result == MNL_CB_OK) {
        ssize_t size = mnl_socket_recvfrom(socket, answer, ANSWER_MAX);

        result = size < 0 ? MNL_CB_ERROR : mnl_cb_run(answer, size, 0, 0, reader, argument);
    }
    return result == MNL_CB_ERROR ? -errno : 0;
}

static const struct nlattr *find_among(const void *first, const char *end, u16 type)
{
    for (const struct nlattr *attribute = first;
         mnl_attr_ok(attribute, (int)(end - (const char *)attribute));
         attribute = mnl_attr_next(attribute)) {
        if (mnl_attr_get_type(attribute) == type)
            return attribute;
    }
    return NULL;
}

const struct nlattr *rtnetlink_find(const struct nlmsghdr *message, size_t fixed_size, u16 type)
{
    return find_among(mnl_nlmsg_get_payload_offset(message, fixed_size),
                      mnl_nlmsg_get_payload_tail(message), type);
}

const struct nlattr *rtnetlink_find_nested(const struct nlattr *nest, u16 type)
{
    if (!nest)
        return NULL;
    return find_among(mnl_attr_get_payload(nest), (const char *)nest + mnl_attr_get_len(nest),
                      type);
}

int rtnetlink_subscribe_to_links(void)
{
    struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
                                 .nl_groups = RTMGRP_LINK | RTMGRP_TC | RTMGRP_IPV4_IFADDR |
                                              RTMGRP_IPV6_IFADDR};
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

    if (fd < 0 || bind(fd, (struct sockaddr *)&groups, sizeof(groups)))
        return -errno;
    return take_fd(&fd);
}

bool rtnetlink_has_news(int subscription)
{
    bool heard = false;

    while (recv(subscription, NULL, 0, 0) >= 0 || errno == ENOBUFS)
        heard = true;
    return heard;
}

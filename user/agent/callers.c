#include "agent/callers.h"

#include "datapath/device.h"
#include "datapath/rtnetlink.h"
#include "rules/in6.h"

struct path {
    bool own;
    u32 ifindex; /* 0 unless the caller is a direct neighbour */
};

static int read_route(const struct nlmsghdr *message, void *argument)
{
    const struct rtmsg *route = mnl_nlmsg_get_payload(message);
    const struct nlattr *device = rtnetlink_find(message, sizeof(*route), RTA_OIF);
    struct path *path = argument;

    path->own = route->rtm_type == RTN_LOCAL;
    if (device && !rtnetlink_find(message, sizeof(*route), RTA_GATEWAY) &&
        !rtnetlink_find(message, sizeof(*route), RTA_VIA))
        path->ifindex = mnl_attr_get_u32(device);
    return MNL_CB_OK;
}

static int find_route(const struct address *caller, struct path *path)
{
    bool ipv4 = address_is_ipv4(caller);
    struct rtmsg route = {.rtm_family = ipv4 ? AF_INET : AF_INET6, .rtm_dst_len = ipv4 ? 32 : 128};
    struct in6_addr bytes = address_to_in6(caller);
    size_t size = route.rtm_dst_len / 8;
    struct rtnetlink_request request;

    rtnetlink_begin(&request, RTM_GETROUTE, 0, &route, sizeof(route));
    mnl_attr_put(&request.header, RTA_DST, size, bytes.s6_addr + sizeof(bytes) - size);
    return rtnetlink_ask(&request, read_route, path);
}

static bool is_loopback(const struct address *caller)
{
    if (address_is_ipv4(caller))
        return (u32)caller->low >> 24 == 127;
    return !caller->high && caller->low == 1;
}

bool caller_is_local(const struct address *caller)
{
    struct path path = {0};

    if (is_loopback(caller))
        return true;
    if (find_route(caller, &path) || path.own || !path.ifindex)
        return path.own;
    return device_is_inner_bridge(path.ifindex);
}

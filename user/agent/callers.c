#include "agent/callers.h"

#include <string.h>

#include "datapath/rtnetlink.h"
#include "rules/in6.h"

struct path {
    bool own;
    u32 ifindex; /* 0 unless the caller is a direct neighbour */
    bool is_bridge;
    bool leads_outside;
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

static int read_link(const struct nlmsghdr *message, void *argument)
{
    const struct ifinfomsg *link = mnl_nlmsg_get_payload(message);
    const struct nlattr *master = rtnetlink_find(message, sizeof(*link), IFLA_MASTER);
    const struct nlattr *info = rtnetlink_find(message, sizeof(*link), IFLA_LINKINFO);
    const struct nlattr *named = rtnetlink_find_nested(info, IFLA_INFO_KIND);
    const char *kind = named ? mnl_attr_get_str(named) : "";
    struct path *path = argument;

    if ((u32)link->ifi_index == path->ifindex)
        path->is_bridge = !strcmp(kind, "bridge");
    if (master && mnl_attr_get_u32(master) == path->ifindex)
        path->leads_outside |= strcmp(kind, "veth") != 0 && strcmp(kind, "tun") != 0;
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
    struct rtnetlink_request request;
    struct path path = {0};

    if (is_loopback(caller))
        return true;
    if (find_route(caller, &path) || path.own || !path.ifindex)
        return path.own;
    rtnetlink_begin(&request, RTM_GETLINK, NLM_F_DUMP, &(struct ifinfomsg){0},
                    sizeof(struct ifinfomsg));
    return !rtnetlink_ask(&request, read_link, &path) && path.is_bridge && !path.leads_outside;
}

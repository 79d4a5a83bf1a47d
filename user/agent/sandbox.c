#include "agent/sandbox.h"

#include <fcntl.h>
#include <linux/fib_rules.h>
#include <linux/if_link.h>
#include <linux/veth.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <unistd.h>

#include "agent/queue.h"
#include "agent/sockets.h"
#include "datapath/device.h"
#include "datapath/responder.h"
#include "datapath/rtnetlink.h"

#define OWN_NAMESPACE "/proc/thread-self/ns/net"
#define INNER_NAME "clients"
#define VETH_MTU 65535 /* whatever a real interface took in must fit */
#define ALL_LOCAL_TABLE 100
/* It fits any path, both ways, so no reply depends on path-MTU discovery. */
#define SEGMENT_SIZE 1200
#define CREATE (NLM_F_CREATE | NLM_F_EXCL)

static const u8 host_mac[6] = {0x02, 0x42, 0x90, 0, 0, 1};
static const u8 inner_mac[6] = {0x02, 0x42, 0x90, 0, 0, 2};

static void name_veth(const char *instance_name, char name[IF_NAMESIZE])
{
    u64 hash = 0;

    for (const char *letter = instance_name; *letter; letter++)
        hash = hash_mix(hash + (u8)*letter);
    snprintf(name, IF_NAMESIZE, "xdp429-%08x", (u32)hash);
}

static void delete_link(u32 ifindex)
{
    struct ifinfomsg link = {.ifi_index = (int)ifindex};
    struct rtnetlink_request request;

    if (!ifindex)
        return;
    rtnetlink_begin(&request, RTM_DELLINK, 0, &link, sizeof(link));
    rtnetlink_ask(&request, NULL, NULL);
}

static void describe_end(struct nlmsghdr *message, const char *name, const u8 mac[6])
{
    mnl_attr_put_strz(message, IFLA_IFNAME, name);
    mnl_attr_put(message, IFLA_ADDRESS, 6, mac);
    mnl_attr_put_u32(message, IFLA_MTU, VETH_MTU);
}

static int create_veth(const char *name, int namespace)
{
    struct ifinfomsg link = {.ifi_flags = IFF_NOARP, .ifi_change = IFF_NOARP};
    struct rtnetlink_request request;
    struct nlmsghdr *message = &request.header;
    struct nlattr *info, *data, *peer;

    rtnetlink_begin(&request, RTM_NEWLINK, CREATE, &link, sizeof(link));
    describe_end(message, name, host_mac);
    info = mnl_attr_nest_start(message, IFLA_LINKINFO);
    mnl_attr_put_strz(message, IFLA_INFO_KIND, "veth");
    data = mnl_attr_nest_start(message, IFLA_INFO_DATA);
    peer = mnl_attr_nest_start(message, VETH_INFO_PEER);
    memcpy(mnl_nlmsg_put_extra_header(message, sizeof(link)), &link, sizeof(link));
    describe_end(message, INNER_NAME, inner_mac);
    mnl_attr_put_u32(message, IFLA_NET_NS_FD, namespace);
    mnl_attr_nest_end(message, peer);
    mnl_attr_nest_end(message, data);
    mnl_attr_nest_end(message, info);
    return rtnetlink_ask(&request, NULL, NULL);
}

/* So that the link sends nothing of its own. It fails, harmlessly, where IPv6 is turned off. */
static void forgo_link_local_address(u32 ifindex)
{
    struct ifinfomsg link = {.ifi_index = (int)ifindex};
    struct rtnetlink_request request;
    struct nlattr *families, *ipv6;

    rtnetlink_begin(&request, RTM_SETLINK, 0, &link, sizeof(link));
    families = mnl_attr_nest_start(&request.header, IFLA_AF_SPEC);
    ipv6 = mnl_attr_nest_start(&request.header, AF_INET6);
    mnl_attr_put_u8(&request.header, IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE);
    mnl_attr_nest_end(&request.header, ipv6);
    mnl_attr_nest_end(&request.header, families);
    rtnetlink_ask(&request, NULL, NULL);
}

static int bring_up(u32 ifindex)
{
    struct ifinfomsg link = {.ifi_index = (int)ifindex, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    struct rtnetlink_request request;

    forgo_link_local_address(ifindex);
    rtnetlink_begin(&request, RTM_SETLINK, 0, &link, sizeof(link));
    return rtnetlink_ask(&request, NULL, NULL);
}

static int add_default_route(u8 family, u8 table, u8 type, u32 ifindex)
{
    struct rtmsg route = {
        .rtm_family = family,
        .rtm_table = table,
        .rtm_protocol = RTPROT_STATIC,
        .rtm_scope = type == RTN_LOCAL ? RT_SCOPE_HOST : RT_SCOPE_LINK,
        .rtm_type = type,
    };
    struct rtnetlink_request request;

    rtnetlink_begin(&request, RTM_NEWROUTE, CREATE, &route, sizeof(route));
    mnl_attr_put_u32(&request.header, RTA_OIF, ifindex);
    return rtnetlink_ask(&request, NULL, NULL);
}

/* All that arrives on the veth is for us, and all that we send leaves by it. */
static int add_routes(u8 family, u32 inner)
{
    struct fib_rule_hdr rule = {
        .family = family, .table = ALL_LOCAL_TABLE, .action = FR_ACT_TO_TBL};
    struct rtnetlink_request request;

    rtnetlink_begin(&request, RTM_NEWRULE, CREATE, &rule, sizeof(rule));
    mnl_attr_put_strz(&request.header, FRA_IIFNAME, INNER_NAME);
    return rtnetlink_ask(&request, NULL, NULL)
               ?: add_default_route(family, ALL_LOCAL_TABLE, RTN_LOCAL, inner)
               ?: add_default_route(family, RT_TABLE_MAIN, RTN_UNICAST, inner);
}

/* Any port will do, since the datapath steers to the socket itself. */
static int open_listener(int family, int *listener)
{
    /* Closing resets, so that no socket lingers to keep the namespace alive after a crash. */
    const struct linger abrupt = {.l_onoff = 1};
    int fd = *listener = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || (family == AF_INET6 && socket_set(fd, SOL_IPV6, IPV6_V6ONLY, 0)) ||
        socket_set(fd, SOL_IP, IP_TRANSPARENT, 1) || socket_set(fd, SOL_TCP, TCP_NODELAY, 1) ||
        socket_set(fd, SOL_TCP, TCP_DEFER_ACCEPT, 1) ||
        socket_set(fd, SOL_TCP, TCP_MAXSEG, SEGMENT_SIZE) ||
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &abrupt, sizeof(abrupt)) || listen(fd, SOMAXCONN))
        return -errno;
    return 0;
}

static int furnish(struct sandbox *sandbox)
{
    u32 inner = if_nametoindex(INNER_NAME);
    int error = bring_up(LOOPBACK_IFINDEX) ?: bring_up(inner) ?: add_routes(AF_INET, inner);
    int family = error || add_routes(AF_INET6, inner) ? AF_INET : AF_INET6;

    if (error)
        return report_errno(error, "cannot set up the responder's routes");
    for (int i = 0; i < LISTENERS && !error; i++)
        error = open_listener(family, &sandbox->listeners[i]);
    if (error)
        return report_errno(error, "cannot open the responder's listeners");
    sandbox->queue = queue_open_socket(inner);
    return sandbox->queue < 0 ? report_errno(sandbox->queue, "cannot open the queue's socket") : 0;
}

/* Going back cannot fail for one who could leave, and to carry on elsewhere would be unsafe. */
static void come_back(const int *home)
{
    if (*home >= 0 && setns(*home, CLONE_NEWNET))
        abort();
    cleanup_close(home);
}

static int create_namespace(void)
{
    CLEANUP(come_back) int home = -1;
    AUTO_CLOSE int origin = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);
    int namespace;

    if (origin < 0 || unshare(CLONE_NEWNET))
        return -errno;
    home = take_fd(&origin);
    namespace = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);
    return namespace < 0 ? -errno : namespace;
}

static int furnish_inside(struct sandbox *sandbox)
{
    CLEANUP(come_back) int home = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);

    if (home < 0 || setns(sandbox->namespace, CLONE_NEWNET))
        return report_errno(errno, "cannot enter the responder's network namespace");
    return furnish(sandbox);
}

int sandbox_open(struct sandbox *sandbox, const char *instance_name)
{
    char name[IF_NAMESIZE];
    int error;

    sandbox->namespace = create_namespace();
    if (sandbox->namespace < 0)
        return report_errno(sandbox->namespace, "cannot make the responder's network namespace");
    name_veth(instance_name, name);
    /* The kernel may not yet have cleared away that of an agent that crashed. */
    delete_link(if_nametoindex(name));
    error = create_veth(name, sandbox->namespace);
    if (!error) {
        sandbox->host_ifindex = if_nametoindex(name);
        error = bring_up(sandbox->host_ifindex);
    }
    if (error)
        return report_errno(error, "cannot make the responder's veth, %s", name);
    return furnish_inside(sandbox);
}

int sandbox_connect(struct sandbox *sandbox, const struct instance *instance)
{
    return responder_steer(instance, sandbox->namespace, &sandbox->steering)
               ?: responder_publish(instance, sandbox->host_ifindex, inner_mac, sandbox->listeners);
}

bool sandbox_is_linked(const struct sandbox *sandbox)
{
    char name[IF_NAMESIZE];

    return if_indextoname(sandbox->host_ifindex, name) || errno != ENXIO;
}

void sandbox_close(struct sandbox *sandbox)
{
    for (int i = 0; i < LISTENERS; i++)
        cleanup_close(&sandbox->listeners[i]);
    cleanup_close(&sandbox->queue);
    cleanup_close(&sandbox->steering);
    delete_link(sandbox->host_ifindex);
    cleanup_close(&sandbox->namespace);
    *sandbox = SANDBOX_CLOSED;
}

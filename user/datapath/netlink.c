#include "datapath/netlink.h"

#include <libmnl/libmnl.h>
#include <linux/if_link.h>
#include <linux/pkt_cls.h>
#include <linux/rtnetlink.h>

#include "rules/report.h"

#define REQUEST_SIZE 256
#define REPLY_SIZE 32768

static void close_socket(struct mnl_socket **socket)
{
    if (*socket)
        mnl_socket_close(*socket);
}

static void *begin_request(void *buffer, u16 type, u16 flags, size_t header_size)
{
    struct nlmsghdr *request = mnl_nlmsg_put_header(buffer);

    request->nlmsg_type = type;
    request->nlmsg_flags = NLM_F_REQUEST | flags;
    return mnl_nlmsg_put_extra_header(request, header_size);
}

static int ask(const void *request, mnl_cb_t on_reply, void *context)
{
    CLEANUP(close_socket) struct mnl_socket *socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    u32 reply[REPLY_SIZE / sizeof(u32)];
    int state = MNL_CB_OK;

    if (!socket ||
        mnl_socket_sendto(socket, request, ((const struct nlmsghdr *)request)->nlmsg_len) < 0)
        return -errno;
    while (state == MNL_CB_OK) {
        ssize_t size = mnl_socket_recvfrom(socket, reply, sizeof(reply));

        state = size < 0 ? MNL_CB_ERROR : mnl_cb_run(reply, size, 0, 0, on_reply, context);
    }
    return state == MNL_CB_ERROR ? -errno : 0;
}

static const struct nlattr *attribute_of(const struct nlmsghdr *reply, size_t header_size, u16 type)
{
    const struct nlattr *attribute;

    mnl_attr_for_each(attribute, reply, header_size)
    {
        if (mnl_attr_get_type(attribute) == type)
            return attribute;
    }
    return NULL;
}

static const struct nlattr *nested_in(const struct nlattr *nest, u16 type)
{
    const struct nlattr *attribute;

    if (!nest)
        return NULL;
    mnl_attr_for_each_nested(attribute, nest)
    {
        if (mnl_attr_get_type(attribute) == type)
            return attribute;
    }
    return NULL;
}

static const char *text_of(const struct nlattr *attribute)
{
    return attribute ? mnl_attr_get_str(attribute) : "";
}

static u32 number_of(const struct nlattr *attribute)
{
    return attribute ? mnl_attr_get_u32(attribute) : 0;
}

static int on_device(const struct nlmsghdr *reply, void *context)
{
    const struct ifinfomsg *link = mnl_nlmsg_get_payload(reply);
    const struct nlattr *xdp = attribute_of(reply, sizeof(*link), IFLA_XDP);
    const struct nlattr *details = attribute_of(reply, sizeof(*link), IFLA_LINKINFO);
    struct device *device = context;

    snprintf(device->kind, sizeof(device->kind), "%s", text_of(nested_in(details, IFLA_INFO_KIND)));
    device->ifindex = link->ifi_index;
    device->type = link->ifi_type;
    device->master = number_of(attribute_of(reply, sizeof(*link), IFLA_MASTER));
    if (!attribute_of(reply, sizeof(*link), IFLA_LINK_NETNSID))
        device->parent = number_of(attribute_of(reply, sizeof(*link), IFLA_LINK));
    device->has_native_xdp = nested_in(xdp, IFLA_XDP_DRV_PROG_ID) != NULL;
    return MNL_CB_STOP;
}

int netlink_find_device(const char *name, struct device *device)
{
    u32 request[REQUEST_SIZE / sizeof(u32)] = {0};

    *device = (struct device){0};
    if (snprintf(device->name, sizeof(device->name), "%s", name) >= (int)sizeof(device->name))
        return -ENODEV;
    begin_request(request, RTM_GETLINK, 0, sizeof(struct ifinfomsg));
    mnl_attr_put_strz((struct nlmsghdr *)request, IFLA_IFNAME, name);

    int error = ask(request, on_device, device);

    if (error && error != -ENODEV)
        return report_errno(error, "cannot look up the interface %s", name);
    return error;
}

struct qdisc_search {
    unsigned ifindex;
    enum ingress_qdisc found;
};

static int on_qdisc(const struct nlmsghdr *reply, void *context)
{
    const struct tcmsg *qdisc = mnl_nlmsg_get_payload(reply);
    const char *kind = text_of(attribute_of(reply, sizeof(*qdisc), TCA_KIND));
    struct qdisc_search *search = context;

    if ((unsigned)qdisc->tcm_ifindex == search->ifindex && qdisc->tcm_parent == TC_H_CLSACT)
        search->found = strcmp(kind, "clsact") ? QDISC_LEGACY : QDISC_CLSACT;
    return MNL_CB_OK;
}

int netlink_ingress_qdisc(unsigned ifindex, enum ingress_qdisc *qdisc)
{
    u32 request[REQUEST_SIZE / sizeof(u32)] = {0};
    struct qdisc_search search = {ifindex, QDISC_NONE};

    begin_request(request, RTM_GETQDISC, NLM_F_DUMP, sizeof(struct tcmsg));

    int error = ask(request, on_qdisc, &search);

    *qdisc = search.found;
    return error ? report_errno(error, "cannot list the qdiscs") : 0;
}

struct filter_search {
    u32 handle;
    struct filters *filters;
};

static int on_filter(const struct nlmsghdr *reply, void *context)
{
    const struct tcmsg *filter = mnl_nlmsg_get_payload(reply);
    const char *kind = text_of(attribute_of(reply, sizeof(*filter), TCA_KIND));
    const struct nlattr *options = attribute_of(reply, sizeof(*filter), TCA_OPTIONS);
    const struct filter_search *search = context;
    struct filters *filters = search->filters;

    filters->any = true;
    if (filter->tcm_handle == search->handle && !strcmp(kind, "bpf")) {
        /* libbpf calls a filter "PROGRAM:[ID]". */
        const char *name = text_of(nested_in(options, TCA_BPF_NAME));

        snprintf(filters->program_name, sizeof(filters->program_name), "%.*s",
                 (int)strcspn(name, ":"), name);
        filters->priority = TC_H_MAJ(filter->tcm_info) >> 16;
        filters->program_id = number_of(nested_in(options, TCA_BPF_ID));
    }
    return MNL_CB_OK;
}

int netlink_filters(unsigned ifindex, bool egress, u32 handle, struct filters *filters)
{
    u32 request[REQUEST_SIZE / sizeof(u32)] = {0};
    struct tcmsg *hook = begin_request(request, RTM_GETTFILTER, NLM_F_DUMP, sizeof(*hook));
    struct filter_search search = {handle, filters};

    *filters = (struct filters){0};
    hook->tcm_ifindex = (int)ifindex;
    hook->tcm_parent = TC_H_MAKE(TC_H_CLSACT, egress ? TC_H_MIN_EGRESS : TC_H_MIN_INGRESS);

    int error = ask(request, on_filter, &search);

    return error ? report_errno(error, "cannot list the TC filters") : 0;
}

u64 network_namespace(void)
{
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    u64 cookie = 0;
    socklen_t size = sizeof(cookie);

    getsockopt(probe, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size);
    return cookie;
}

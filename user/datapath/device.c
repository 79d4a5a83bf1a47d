#include "datapath/device.h"

#include <linux/if_link.h>
#include <linux/pkt_cls.h>

#include "datapath/rtnetlink.h"
#include "rules/report.h"

static const char *text_of(const struct nlattr *attribute)
{
    return attribute ? mnl_attr_get_str(attribute) : "";
}

static u32 number_of(const struct nlattr *attribute)
{
    return attribute ? mnl_attr_get_u32(attribute) : 0;
}

static struct device read_device(const struct nlmsghdr *reply)
{
    const struct ifinfomsg *link = mnl_nlmsg_get_payload(reply);
    const struct nlattr *xdp = rtnetlink_find(reply, sizeof(*link), IFLA_XDP);
    const struct nlattr *details = rtnetlink_find(reply, sizeof(*link), IFLA_LINKINFO);
    struct device device = {
        .ifindex = link->ifi_index,
        .master = number_of(rtnetlink_find(reply, sizeof(*link), IFLA_MASTER)),
        .type = link->ifi_type,
        .has_native_xdp = rtnetlink_find_nested(xdp, IFLA_XDP_DRV_PROG_ID) != NULL,
    };

    snprintf(device.kind, sizeof(device.kind), "%s",
             text_of(rtnetlink_find_nested(details, IFLA_INFO_KIND)));
    if (!rtnetlink_find(reply, sizeof(*link), IFLA_LINK_NETNSID))
        device.parent = number_of(rtnetlink_find(reply, sizeof(*link), IFLA_LINK));
    return device;
}

static int on_device(const struct nlmsghdr *reply, void *device)
{
    *(struct device *)device = read_device(reply);
    return MNL_CB_STOP;
}

int device_find(const char *name, struct device *device)
{
    struct rtnetlink_request request;

    *device = (struct device){0};
    if (strlen(name) >= sizeof(device->name))
        return -ENODEV;
    rtnetlink_begin(&request, RTM_GETLINK, 0, &(struct ifinfomsg){0}, sizeof(struct ifinfomsg));
    mnl_attr_put_strz(&request.header, IFLA_IFNAME, name);

    int error = rtnetlink_ask(&request, on_device, device);

    if (error && error != -ENODEV)
        return report_errno(error, "cannot look up the interface %s", name);
    snprintf(device->name, sizeof(device->name), "%s", name);
    return error;
}

struct bridge_search {
    unsigned ifindex;
    bool is_bridge;
    bool leads_outside;
};

static int on_bridge_or_member(const struct nlmsghdr *reply, void *context)
{
    struct device device = read_device(reply);
    struct bridge_search *search = context;

    if (device.ifindex == search->ifindex)
        search->is_bridge = !strcmp(device.kind, "bridge");
    if (device.master == search->ifindex)
        search->leads_outside |=
            strcmp(device.kind, "veth") != 0 && strcmp(device.kind, "tun") != 0;
    return MNL_CB_OK;
}

bool device_is_inner_bridge(unsigned ifindex)
{
    struct rtnetlink_request request;
    struct bridge_search search = {.ifindex = ifindex};

    rtnetlink_begin(&request, RTM_GETLINK, NLM_F_DUMP, &(struct ifinfomsg){0},
                    sizeof(struct ifinfomsg));
    return !rtnetlink_ask(&request, on_bridge_or_member, &search) && search.is_bridge &&
           !search.leads_outside;
}

struct qdisc_search {
    unsigned ifindex;
    enum ingress_qdisc found;
};

static int on_qdisc(const struct nlmsghdr *reply, void *context)
{
    const struct tcmsg *qdisc = mnl_nlmsg_get_payload(reply);
    const char *kind = text_of(rtnetlink_find(reply, sizeof(*qdisc), TCA_KIND));
    struct qdisc_search *search = context;

    if ((unsigned)qdisc->tcm_ifindex == search->ifindex && qdisc->tcm_parent == TC_H_CLSACT)
        search->found = strcmp(kind, "clsact") ? QDISC_LEGACY : QDISC_CLSACT;
    return MNL_CB_OK;
}

int device_ingress_qdisc(unsigned ifindex, enum ingress_qdisc *qdisc)
{
    struct rtnetlink_request request;
    struct qdisc_search search = {ifindex, QDISC_NONE};

    rtnetlink_begin(&request, RTM_GETQDISC, NLM_F_DUMP, &(struct tcmsg){0}, sizeof(struct tcmsg));

    int error = rtnetlink_ask(&request, on_qdisc, &search);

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
    const char *kind = text_of(rtnetlink_find(reply, sizeof(*filter), TCA_KIND));
    const struct nlattr *options = rtnetlink_find(reply, sizeof(*filter), TCA_OPTIONS);
    const struct filter_search *search = context;
    struct filters *filters = search->filters;

    filters->any = true;
    if (filter->tcm_handle == search->handle && !strcmp(kind, "bpf")) {
        /* libbpf calls a filter "PROGRAM:[ID]". */
        const char *name = text_of(rtnetlink_find_nested(options, TCA_BPF_NAME));

        snprintf(filters->program_name, sizeof(filters->program_name), "%.*s",
                 (int)strcspn(name, ":"), name);
        filters->priority = TC_H_MAJ(filter->tcm_info) >> 16;
        filters->program_id = number_of(rtnetlink_find_nested(options, TCA_BPF_ID));
    }
    return MNL_CB_OK;
}

int device_filters(unsigned ifindex, bool egress, u32 handle, struct filters *filters)
{
    struct rtnetlink_request request;
    struct tcmsg hook = {
        .tcm_ifindex = (int)ifindex,
        .tcm_parent = TC_H_MAKE(TC_H_CLSACT, egress ? TC_H_MIN_EGRESS : TC_H_MIN_INGRESS),
    };
    struct filter_search search = {handle, filters};

    *filters = (struct filters){0};
    rtnetlink_begin(&request, RTM_GETTFILTER, NLM_F_DUMP, &hook, sizeof(hook));

    int error = rtnetlink_ask(&request, on_filter, &search);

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

#include "datapath/hooks.h"

#include <bpf/libbpf.h>
#include <fcntl.h>
#include <linux/if_link.h>
#include <net/if_arp.h>
#include <unistd.h>

#include "datapath/abort.h"
#include "datapath/kernel_message.h"
#include "datapath/maps.h"
#include "datapath/salt.h"

/* A priority holds filters of one kind and protocol, so the first few may be taken. */
#define LAST_PRIORITY 64

struct interface_path {
    char text[48];
};

static struct interface_path path_of(unsigned ifindex, const char *leaf)
{
    struct interface_path path;

    snprintf(path.text, sizeof(path.text), "interfaces/%u%s", ifindex, leaf);
    return path;
}

/* Every version must agree on this, since it is how `detach` knows our filters. */
static u32 filter_handle(const struct instance *instance)
{
    return (u32)salt_add_text(0, instance->name) | 1;
}

static struct bpf_tc_hook hook_at(unsigned ifindex, enum bpf_tc_attach_point point)
{
    LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = point);

    return hook;
}

static int find_filters(const struct instance *instance, unsigned ifindex,
                        enum bpf_tc_attach_point point, struct filters *filters)
{
    return device_filters(ifindex, point == BPF_TC_EGRESS, filter_handle(instance), filters);
}

static int ensure_qdisc(const struct instance *instance, const struct device *device)
{
    struct bpf_tc_hook hook = hook_at(device->ifindex, BPF_TC_INGRESS | BPF_TC_EGRESS);
    enum ingress_qdisc qdisc;
    int error = device_ingress_qdisc(device->ifindex, &qdisc);

    if (error || qdisc == QDISC_CLSACT)
        return error;
    if (qdisc == QDISC_LEGACY)
        return report_error(EBUSY,
                            "%s has the old 'ingress' qdisc, which has no egress hook; move its "
                            "filters to a 'clsact' qdisc",
                            device->name);
    kernel_message_listen();
    error = directory_make(instance->directory, path_of(device->ifindex, "/clsact").text);
    if (!error)
        error = bpf_tc_hook_create(&hook);
    if (error && error != -EEXIST)
        return report_error(error, "cannot add a clsact qdisc to %s: %s", device->name,
                            kernel_message(error));
    return 0;
}

static int attach_filter(const struct instance *instance, const struct device *device,
                         enum bpf_tc_attach_point point, int program)
{
    struct bpf_tc_hook hook = hook_at(device->ifindex, point);
    struct filters filters;
    int error = find_filters(instance, device->ifindex, point, &filters);

    if (error || (filters.priority && filters.program_id == program_id(program)))
        return error;

    u32 last = filters.priority ? filters.priority : LAST_PRIORITY;

    error = -EINVAL;
    for (u32 priority = larger(filters.priority, 1); error == -EINVAL && priority <= last;
         priority++) {
        LIBBPF_OPTS(bpf_tc_opts, filter, .prog_fd = program, .flags = BPF_TC_F_REPLACE,
                    .handle = filter_handle(instance), .priority = priority);

        kernel_message_listen();
        error = bpf_tc_attach(&hook, &filter);
    }
    if (error)
        return report_error(error, "cannot attach a TC filter to %s: %s", device->name,
                            kernel_message(error));
    return 0;
}

/* Returns a negative number if there is none, or if it has lost its device. */
static int open_link(const struct instance *instance, unsigned ifindex)
{
    AUTO_CLOSE int link = pin_open(instance->directory, path_of(ifindex, "/xdp").text);
    struct bpf_link_info info = {0};
    u32 size = sizeof(info);

    if (link < 0 || bpf_obj_get_info_by_fd(link, &info, &size) || !info.xdp.ifindex)
        return -ENOENT;
    return take_fd(&link);
}

static void remove_link(const struct instance *instance, unsigned ifindex)
{
    AUTO_CLOSE int link = open_link(instance, ifindex);

    /* Unpinning alone would detach it too, but only some time later. */
    if (link >= 0)
        bpf_link_detach(link);
    unlinkat(instance->directory, path_of(ifindex, "/xdp").text, 0);
}

/* The kernel explains a refusal only to netlink, so ask again that way. */
static const char *why_xdp_is_refused(const struct device *device, int program, int error)
{
    LIBBPF_OPTS(bpf_xdp_attach_opts, ours, .old_prog_fd = program);
    int ifindex = (int)device->ifindex;

    kernel_message_listen();
    if (!bpf_xdp_attach(ifindex, program, XDP_FLAGS_DRV_MODE | XDP_FLAGS_UPDATE_IF_NOEXIST, NULL))
        bpf_xdp_detach(ifindex, XDP_FLAGS_DRV_MODE, &ours);
    return kernel_message(error);
}

/* Returns NULL once the program is attached, or the reason why it is not. */
static const char *attach_xdp(const struct instance *instance, const struct device *device,
                              int program)
{
    LIBBPF_OPTS(bpf_link_create_opts, native, .flags = XDP_FLAGS_DRV_MODE);
    AUTO_CLOSE int link = open_link(instance, device->ifindex);
    int error;

    if (device->type != ARPHRD_ETHER)
        return "it is not an Ethernet device";
    if (link >= 0) {
        error = bpf_link_update(link, program, NULL);
        return error ? strerror(-error) : NULL;
    }
    remove_link(instance, device->ifindex);
    link = bpf_link_create(program, (int)device->ifindex, BPF_XDP, &native);
    if (link < 0)
        return why_xdp_is_refused(device, program, link);
    error = pin_create(instance->directory, path_of(device->ifindex, "/xdp").text, link);
    return error ? strerror(-error) : NULL;
}

/* On veth, native XDP turns off segmentation offload and cuts bulk throughput fivefold. */
bool hooks_want_xdp(const struct device *device, enum attach_mode mode)
{
    if (mode != MODE_AUTO)
        return mode == MODE_XDP;
    return device->type == ARPHRD_ETHER && strcmp(device->kind, "veth") != 0;
}

static int guard_ingress(const struct instance *instance, const struct pins *programs,
                         const struct device *device, enum attach_mode mode)
{
    if (hooks_want_xdp(device, mode)) {
        const char *refusal = attach_xdp(instance, device, pins_find(programs, "xdp_gate"));

        if (!refusal)
            return attach_filter(instance, device, BPF_TC_INGRESS,
                                 pins_find(programs, "tc_after_xdp"));
        if (mode == MODE_XDP)
            return report_error(EOPNOTSUPP,
                                "%s refuses native XDP: %s; 'mode = auto' would fall back to TC",
                                device->name, refusal);
        report_note("%s refuses native XDP: %s; using TC instead", device->name, refusal);
    }

    int error = attach_filter(instance, device, BPF_TC_INGRESS, pins_find(programs, "tc_gate"));

    if (!error)
        remove_link(instance, device->ifindex);
    return error;
}

int hooks_guard(const struct instance *instance, const struct pins *programs,
                const struct device *device, enum attach_mode mode)
{
    int error = directory_make(instance->directory, path_of(device->ifindex, "").text);

    if (error)
        return report_errno(error, "cannot record that %s is guarded", device->name);
    error = ensure_qdisc(instance, device);
    if (!error)
        error = attach_filter(instance, device, BPF_TC_EGRESS, pins_find(programs, "tc_egress"));
    return error ? error : guard_ingress(instance, programs, device, mode);
}

/* Sets `shared` if the hook holds others' filters. */
static int detach_filter(const struct instance *instance, unsigned ifindex,
                         enum bpf_tc_attach_point point, bool *shared)
{
    struct bpf_tc_hook hook = hook_at(ifindex, point);
    struct filters filters;
    int error = find_filters(instance, ifindex, point, &filters);

    if (!error && filters.priority) {
        LIBBPF_OPTS(bpf_tc_opts, filter, .handle = filter_handle(instance),
                    .priority = filters.priority);

        kernel_message_listen();
        error = bpf_tc_detach(&hook, &filter);
        if (error && error != -ENODEV)
            return report_error(error, "cannot remove a TC filter: %s", kernel_message(error));
        error = find_filters(instance, ifindex, point, &filters);
    }
    *shared |= filters.any;
    return error;
}

static bool has_filter(const struct instance *instance, unsigned ifindex,
                       enum bpf_tc_attach_point point)
{
    struct filters filters;

    return !find_filters(instance, ifindex, point, &filters) && filters.priority;
}

static void remove_own_qdisc(const struct instance *instance, unsigned ifindex)
{
    struct bpf_tc_hook hook = hook_at(ifindex, BPF_TC_INGRESS | BPF_TC_EGRESS);

    kernel_message_listen();
    if (!faccessat(instance->directory, path_of(ifindex, "/clsact").text, F_OK, 0))
        bpf_tc_hook_destroy(&hook);
}

int hooks_release(const struct instance *instance, unsigned ifindex)
{
    bool shared = false;

    /* Without the egress hook to turn them round, the frames would go out on the wire. */
    if (instance->control && has_filter(instance, ifindex, BPF_TC_EGRESS))
        abort_spliced_flows(instance, ifindex);

    int error = detach_filter(instance, ifindex, BPF_TC_INGRESS, &shared);

    if (error)
        return error;
    remove_link(instance, ifindex);
    error = detach_filter(instance, ifindex, BPF_TC_EGRESS, &shared);
    if (error)
        return error;
    if (!shared)
        remove_own_qdisc(instance, ifindex);
    directory_remove(instance->directory, path_of(ifindex, "").text);
    return 0;
}

bool hooks_are_present(const struct instance *instance, unsigned ifindex)
{
    return has_filter(instance, ifindex, BPF_TC_EGRESS) ||
           has_filter(instance, ifindex, BPF_TC_INGRESS);
}

enum guard hooks_guard_of(const struct instance *instance, const struct device *device)
{
    struct filters ingress;

    if (!has_filter(instance, device->ifindex, BPF_TC_EGRESS) ||
        find_filters(instance, device->ifindex, BPF_TC_INGRESS, &ingress) || !ingress.priority)
        return GUARD_NONE;
    if (!strcmp(ingress.program_name, "tc_gate"))
        return GUARD_TC;
    return device->has_native_xdp ? GUARD_XDP : GUARD_NONE;
}

bool hooks_overlap(const struct instance *instance, const struct device *device)
{
    AUTO_CLOSE int link = open_link(instance, device->ifindex);

    return link >= 0 && hooks_guard_of(instance, device) == GUARD_TC;
}

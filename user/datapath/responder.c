#include "datapath/responder.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "datapath/kernel_message.h"

int responder_steer(const struct instance *instance, int namespace, int *link)
{
    int program = instance_program(instance, "pick_listener");
    int result;

    if (*link < 0)
        result = *link = bpf_link_create(program, namespace, BPF_SK_LOOKUP, NULL);
    else
        result = bpf_link_update(*link, program, NULL);
    return result < 0 ? report_errno(result, "cannot steer connections to the responder") : 0;
}

static int attach_way_back(const struct instance *instance, u32 ifindex)
{
    LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = BPF_TC_INGRESS);
    LIBBPF_OPTS(bpf_tc_opts, filter, .prog_fd = instance_program(instance, "tc_responder"),
                .flags = BPF_TC_F_REPLACE, .handle = 1, .priority = 1);
    kernel_message_listen();

    int error = bpf_tc_hook_create(&hook);

    return error && error != -EEXIST ? error : bpf_tc_attach(&hook, &filter);
}

int responder_publish(const struct instance *instance, u32 ifindex, const u8 mac[6],
                      const int listeners[LISTENERS])
{
    int error = attach_way_back(instance, ifindex);

    if (error)
        return report_errno(error, "cannot attach to the responder's veth");
    memcpy(instance->control->responder_mac, mac, sizeof(instance->control->responder_mac));
    __atomic_store_n(&instance->control->responder_ifindex, ifindex, __ATOMIC_RELEASE);
    for (u32 slot = 0; slot < LISTENERS && !error; slot++) {
        u64 socket = listeners[slot];

        error = bpf_map_update_elem(instance_map(instance, "listeners"), &slot, &socket, BPF_ANY);
    }
    return error ? report_errno(error, "cannot register the responder's listeners") : 0;
}

void responder_withdraw(const struct instance *instance)
{
    for (u32 slot = 0; slot < LISTENERS; slot++)
        bpf_map_delete_elem(instance_map(instance, "listeners"), &slot);
    STORE_ONCE(instance->control->responder_ifindex, 0);
}

void responder_set_full(const struct instance *instance, enum listener listener, bool full)
{
    bool *flag = listener == LISTENER_TLS ? &instance->control->responder_tls_full
                                          : &instance->control->responder_full;

    /* Every CPU reads this cache line for every packet, so leave it clean when we can. */
    if (LOAD_ONCE(*flag) != full)
        STORE_ONCE(*flag, full);
}

int responder_find_divert(const struct instance *instance, const struct endpoints *ends,
                          struct divert *divert)
{
    u64 key = connection_key(&instance->control->seed, ends);

    return bpf_map_lookup_elem(instance_map(instance, "diverts"), &key, divert);
}

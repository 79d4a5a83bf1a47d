#include "datapath/fleet.h"

#include <bpf/bpf.h>
#include <sys/mman.h>

#include "datapath/keys.h"

int exchange_open(const struct instance *instance, struct exchange *exchange)
{
    exchange->program = instance_program(instance, "exchange");
    if (exchange->program < 0)
        return exchange->program;
    exchange->shared = mmap(NULL, sizeof(struct fleet), PROT_READ | PROT_WRITE, MAP_SHARED,
                            instance_map(instance, "fleet"), 0);
    return exchange->shared == MAP_FAILED ? report_errno(errno, "cannot map 'fleet' into memory")
                                          : 0;
}

int exchange_run(const struct exchange *exchange, enum fleet_step step)
{
    u64 argument = step;
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &argument, .ctx_size_in = sizeof(argument));

    return bpf_prog_test_run_opts(exchange->program, &run);
}

bool exchange_has_queue(const struct exchange *exchange)
{
    const struct fleet *shared = exchange->shared;

    return LOAD_ONCE(shared->queue[shared->taken % FLEET_QUEUE_SIZE].key);
}

u64 instance_ban_count(const struct instance *instance)
{
    u64 count = 0;

    for (size_t cpu = 0; cpu < instance->cpu_count + DECISION_CALLERS; cpu++) {
        for (size_t slot = 0; slot < MAX_RULES; slot++)
            count += LOAD_ONCE(instance->cpus[cpu].rules[slot].bans);
    }
    return count;
}

void instance_mirror_ban(struct instance *instance, const struct ban *ban)
{
    u64 key = key_of_client(instance, ban->rule, &ban->client);
    int bans = instance_map(instance, "bans");

    if (!ban->until) {
        bpf_map_delete_elem(bans, &key);
        return;
    }
    bpf_map_update_elem(bans, &key, ban, BPF_ANY);
    if (instance->control->bans_until < ban->until)
        STORE_ONCE(instance->control->bans_until, ban->until);
}

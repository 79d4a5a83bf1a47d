#include "datapath/decide.h"

#include <bpf/bpf.h>

struct decision *decision_begin(const struct instance *instance)
{
    return memset(instance->decisions, 0, offsetof(struct decision, head));
}

int decision_ask(const struct instance *instance, struct decision *decision)
{
    u64 caller = decision - instance->decisions;
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &caller, .ctx_size_in = sizeof(caller));

    return bpf_prog_test_run_opts(instance_program(instance, "decide"), &run);
}

void decision_end(struct decision *decision)
{
    explicit_bzero(decision->head, decision->head_size);
}

#include "rig.h"

#include <bpf/bpf.h>
#include <linux/pkt_cls.h>
#include <string.h>

#include "datapath/lifecycle.h"
#include "datapath/status.h"
#include "rules/ruleset.h"

struct instance *rig_instance;

static const struct hook {
    const char *program;
    u32 passes;
    u32 drops;
} hooks[] = {{"xdp_gate", XDP_PASS, XDP_DROP}, {"tc_gate", TC_ACT_UNSPEC, TC_ACT_SHOT}}, *hook;

static int apply(const char *rules, bool attach)
{
    AUTO_FREE char *text = text_format("[global]\nmax-clients = 4096\n%s", rules);
    AUTO_RULESET struct ruleset *ruleset = NULL;
    int error = ruleset_parse(text, strlen(text), &ruleset);

    if (error)
        return error;
    return attach ? instance_attach(rig_instance, ruleset, NULL, 0)
                  : instance_reload(rig_instance, ruleset, NULL);
}

void rig_reload(const char *rules)
{
    assert_int_equal(apply(rules, false), 0);
}

void rig_load(const char *rules)
{
    rig_reload(rules);
    /* With another seed, no client finds its old bucket. */
    rig_instance->control->seed.low += HASH_MULTIPLIER;
    memset(rig_instance->cpus, 0,
           (rig_instance->cpu_count + DECISION_CALLERS) * sizeof(*rig_instance->cpus));
}

unsigned rig_send(const struct description *what, unsigned times)
{
    int program = instance_program(rig_instance, hook->program);
    struct frame frame = frame_build(what);
    unsigned passed = 0;

    while (times--) {
        LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame.bytes, .data_size_in = frame.size);

        assert_int_equal(bpf_prog_test_run_opts(program, &run), 0);
        assert_true(run.retval == hook->passes || run.retval == hook->drops);
        passed += run.retval == hook->passes;
    }
    return passed;
}

static const struct counters *read_counters(void)
{
    static struct counters counters;
    AUTO_LIVE_RULES struct live_rules *live = NULL;

    assert_int_equal(live_rules_read(rig_instance, &live), 0);
    instance_counters(rig_instance, live, &counters);
    return &counters;
}

u64 rig_decisions(unsigned rule, enum verdict verdict)
{
    return read_counters()->rules[rule].decisions[verdict];
}

u64 rig_tally(enum tally tally)
{
    return read_counters()->tallies[tally];
}

int rig_run_on_both_hooks(const struct CMUnitTest *tests, size_t count)
{
    int failures = 0;

    if (instance_open_private(&rig_instance) || apply("", true))
        return 1;
    for (hook = hooks; hook < hooks + LENGTH_OF(hooks); hook++)
        failures += _cmocka_run_group_tests(hook->program, tests, count, NULL, NULL);
    instance_close(&rig_instance);
    return failures;
}

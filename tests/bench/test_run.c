/*
 * test_run RIG_OBJECT: times xdp429's gate, the textbook limiter or a bare drop under
 * BPF_PROG_TEST_RUN, on the CPU that it was started on. tests/bench/rig.py gives the orders.
 */

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <pthread.h>

#include "datapath/lifecycle.h"
#include "datapath/status.h"
#include "order.h"
#include "rules/ruleset.h"

static struct bpf_object *rig;
static struct instance *instance;
static bool is_attached;

struct trial {
    int source;
    const u64 *frame;
    int packets;
    int error;
    u32 last_verdict;
    double cpu_ns;
};

static int rig_program(const char *name)
{
    const struct bpf_program *program = bpf_object__find_program_by_name(rig, name);

    return program ? bpf_program__fd(program) : -ENOENT;
}

static int rig_set(const char *map, const void *value)
{
    int error = bpf_map_update_elem(bpf_object__find_map_fd_by_name(rig, map), &(u32){0}, value, 0);

    return error ? report_errno(error, "cannot set %s", map) : 0;
}

static json_t *load_rules(json_t *order)
{
    AUTO_RULESET struct ruleset *ruleset = NULL;
    const char *path;
    json_int_t per_second;
    int port;

    if (json_unpack(order, "{s:s, s:I, s:i}", "rules", &path, "per_second", &per_second, "port",
                    &port))
        return report_error(EINVAL, "bad order to load rules"), NULL;
    if (ruleset_load(path, &ruleset) ||
        (is_attached ? instance_reload(instance, ruleset, NULL)
                     : instance_attach(instance, ruleset, NULL, 0)) ||
        rig_set(".data.rule",
                &(struct textbook_rule){NS_PER_SECOND / per_second, per_second, port}))
        return NULL;
    is_attached = true;
    return json_object();
}

/* What both limiters have counted so far. Only one of them runs at a time. */
static int read_counts(struct textbook_counters *sum)
{
    static struct counters ours;
    AUTO_LIVE_RULES struct live_rules *live = NULL;
    AUTO_FREE struct textbook_counters *theirs = must(calloc(instance->cpu_count, sizeof(*theirs)));

    if (live_rules_read(instance, &live) ||
        bpf_map_lookup_elem(bpf_object__find_map_fd_by_name(rig, "counters"), &(u32){0}, theirs))
        return report_error(EIO, "cannot read the counters");
    instance_counters(instance, live, &ours);
    const u64 *decisions = ours.rules[0].decisions; /* every packet meets the first rule */

    *sum = (struct textbook_counters){
        .passed = decisions[VERDICT_PASS],
        .dropped = decisions[VERDICT_DROP] + decisions[VERDICT_REJECT] + ours.tallies[TALLY_DENIED],
    };
    for (unsigned cpu = 0; cpu < instance->cpu_count; cpu++) {
        sum->passed += theirs[cpu].passed;
        sum->dropped += theirs[cpu].dropped;
    }
    return 0;
}

/* The kernel's own `duration` is in whole nanoseconds, and an XDP run sleeps: take CPU time. */
static void *time_run(void *argument)
{
    struct trial *run = argument;
    LIBBPF_OPTS(bpf_test_run_opts, options, .data_in = run->frame,
                .data_size_in = FRAME_WORDS * sizeof(u64), .repeat = run->packets);
    double start = nanoseconds(CLOCK_THREAD_CPUTIME_ID);

    run->error = bpf_prog_test_run_opts(run->source, &options);
    run->cpu_ns = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - start;
    run->last_verdict = options.retval;
    return NULL;
}

/* The same run on `other_cpu` too, unless that is negative. */
static int time_runs(struct trial *run, int other_cpu)
{
    struct trial beside = *run;
    pthread_attr_t attributes;
    pthread_t thread;
    cpu_set_t cpus;

    if (other_cpu < 0)
        return time_run(run), run->error;
    CPU_ZERO(&cpus);
    CPU_SET(other_cpu, &cpus);
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
    int error = pthread_create(&thread, &attributes, time_run, &beside);

    pthread_attr_destroy(&attributes);
    if (error)
        return -error;
    time_run(run);
    pthread_join(thread, NULL);
    run->packets += beside.packets;
    run->cpu_ns += beside.cpu_ns;
    return run->error ? run->error : beside.error;
}

static json_t *time_subject(json_t *order)
{
    struct traffic traffic = {0};
    struct trial run = {0};
    const char *source;
    const char *slot;
    const char *name;
    int other_cpu;

    if (json_unpack(order, "{s:s, s:s, s:s, s:i, s:i}", "source", &source, "slot", &slot, "subject",
                    &name, "packets", &run.packets, "other_cpu", &other_cpu))
        return report_error(EINVAL, "bad order to run"), NULL;
    int subject = rig_program(name) >= 0 ? rig_program(name) : instance_program(instance, name);
    struct textbook_counters before = {0};
    struct textbook_counters after = {0};

    if (order_traffic(order, &traffic) || rig_set(".data.traffic", &traffic) ||
        rig_set(slot, &subject) || read_counts(&before))
        return NULL;
    run.source = rig_program(source);
    run.frame = traffic.frames[traffic.families == ONLY_IPV6];
    int error = time_runs(&run, other_cpu);

    if (error)
        return report_errno(error, "cannot run %s", name), NULL;
    if (read_counts(&after))
        return NULL;
    return json_pack("{s:f, s:i, s:I, s:I, s:i}", "ns", run.cpu_ns / run.packets, "packets",
                     run.packets, "passed", (json_int_t)(after.passed - before.passed), "refused",
                     (json_int_t)(after.dropped - before.dropped), "last_verdict",
                     (int)run.last_verdict);
}

static json_t *obey(json_t *order)
{
    return json_object_get(order, "rules") ? load_rules(order) : time_subject(order);
}

int main(int count, char **arguments)
{
    rig = count == 2 ? bpf_object__open(arguments[1]) : NULL;
    if (!rig || bpf_object__load(rig))
        return report_error(EINVAL, "usage, as root: test_run RIG_OBJECT"), EXIT_FAILURE;
    return instance_open_private(&instance) ? EXIT_FAILURE : serve_orders(obey);
}

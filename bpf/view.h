/* How a stage finds the state of the run that it is part of. */
#pragma once

#include "maps.h"

/* Clang 14 builds a compound literal on the stack first, and 512 bytes serve eight calls. */
#define ZERO(record) __builtin_memset(&(record), 0, sizeof(record))

/*
 * Makes clang keep `pointer` as it is. Otherwise it works the sum out again for each member, and
 * clang 16 does so before its test for NULL.
 */
#define TESTED(pointer)                       \
    ({                                        \
        __auto_type settled = (pointer);      \
        __asm__ volatile("" : "+r"(settled)); \
        settled;                              \
    })

/* Array lookups are inlined by the kernel, and those with these keys never fail. */

INLINE struct control *the_control(void)
{
    u32 zero = 0;

    return bpf_map_lookup_elem(&control, &zero);
}

INLINE struct sightings *the_sightings(void)
{
    u32 zero = 0;

    return bpf_map_lookup_elem(&sightings, &zero);
}

INLINE struct crowd *the_crowd(void)
{
    u32 zero = 0;

    return bpf_map_lookup_elem(&crowd, &zero);
}

INLINE const struct config *config_in(u32 generation)
{
    u32 index = generation & 1;

    return bpf_map_lookup_elem(&configs, &index);
}

INLINE const struct config *config_of(const struct workspace *work)
{
    return config_in(work->generation);
}

INLINE struct cpu *cpu_at(u32 index)
{
    return bpf_map_lookup_elem(&cpus, &index);
}

INLINE struct cpu *cpu_of(const struct workspace *work)
{
    return cpu_at(work->cpu);
}

/* Network hooks run with bottom halves off, so nothing else uses this CPU's records. */
INLINE u32 this_cpu(void)
{
    return DECISION_CALLERS + bpf_get_smp_processor_id();
}

/* The generation is read once, so a run sees one config from start to end. */
INLINE struct workspace *begin_run_as(u32 index, u32 generation)
{
    struct workspace *work = bpf_map_lookup_elem(&workspaces, &(u32){index});

    if (work) {
        work->cpu = index;
        work->generation = generation;
    }
    return work;
}

INLINE struct workspace *begin_run(const struct control *control)
{
    return begin_run_as(this_cpu(), LOAD_ONCE(control->generation));
}

/* The same state, for inline code that may never need a workspace. */
struct scene {
    const struct control *control;
    const struct config *config;
    struct cpu *cpu;
    u32 generation;
};

INLINE bool open_scene(struct scene *scene)
{
    scene->control = the_control();
    if (UNLIKELY(!scene->control))
        return false;
    scene->generation = LOAD_ONCE(scene->control->generation);
    scene->config = config_in(scene->generation);
    if (UNLIKELY(!scene->config))
        return false;
    scene->cpu = cpu_at(this_cpu());
    return LIKELY(scene->cpu);
}

INLINE struct workspace *begin_run_in(const struct scene *scene)
{
    return begin_run_as(this_cpu(), scene->generation);
}

INLINE bool find_scene(const struct workspace *work, struct scene *scene)
{
    *scene = (struct scene){the_control(), config_of(work), cpu_of(work), work->generation};
    return scene->control && scene->config && scene->cpu;
}

/*
 * Linux 6.1 takes keys and values only from the stack or a map, and does not know that a stage's
 * arguments point into one. So keys go by value, and values through a fresh lookup.
 */

INLINE void *table_find(void *table, u64 key)
{
    return bpf_map_lookup_elem(table, &key);
}

INLINE long table_remove(void *table, u64 key)
{
    return bpf_map_delete_elem(table, &key);
}

/* `value` is a member of `work`. */
INLINE long table_put(void *table, u64 key, const struct workspace *work, const void *value,
                      u64 flags)
{
    const void *same = bpf_map_lookup_elem(&workspaces, &(u32){work->cpu});

    return same ? bpf_map_update_elem(table, &key, same + (value - (const void *)work), flags) : -1;
}

/* From 1 to `most`, a power of two. Linux 6.1 learns nothing of a size from its not being 0. */
INLINE u64 size_within(u64 size, u64 most)
{
    return within(size - 1, most) + 1;
}

INLINE const struct service *service_at(const struct config *config, u32 index)
{
    return TESTED(&config->services[within(index, MAX_SERVICES)]);
}

INLINE const struct quota *quota_at(const struct config *config, u32 index)
{
    return TESTED(&config->quotas[within(index, MAX_QUOTAS)]);
}

INLINE const struct rule *rule_at(const struct config *config, u32 slot)
{
    return TESTED(&config->rules[within(slot, MAX_RULES)]);
}

INLINE bool service_has_stage(const struct service *service, enum stage stage)
{
    return service->stage_start[stage] != service->stage_start[stage + 1];
}

INLINE bool reads_keys(const struct config *config)
{
    const u8 *sources = config->interest.sources_in;

    return sources[HTTP_IN_HEADER] | sources[HTTP_IN_COOKIE] | sources[HTTP_IN_QUERY];
}

INLINE bool is_ephemeral(const struct config *config, u16 port)
{
    return port >= config->first_ephemeral_port && port <= config->last_ephemeral_port;
}

/* Linux 6.1 does not know that swapping two bytes gives 16 bits. */
INLINE u64 port_index(const struct packet *packet)
{
    return within(packet->ends.server_port, PORTS);
}

INLINE void mark_port(const struct packet *packet, enum port_state state)
{
    struct control *control = the_control();
    u8 *port = control ? &TESTED(control)->ports[port_index(packet)] : NULL;

    /* A bit that is lost to a race is set again by the next connection. */
    if (port && !(*port & state))
        *port |= state;
}

INLINE void tally(const struct workspace *work, enum tally what)
{
    struct cpu *cpu = cpu_of(work);

    if (cpu)
        cpu->tallies[what]++;
}

/* Up to a tick behind the true time, at a seventh of the cost. */
INLINE u64 coarse_now(struct cpu *cpu)
{
    u64 jiffies = bpf_jiffies64();

    if (UNLIKELY(jiffies != cpu->clock_jiffies)) {
        cpu->clock_jiffies = jiffies;
        cpu->clock_ns = bpf_ktime_get_ns();
    }
    return cpu->clock_ns;
}

INLINE u32 coarse_seconds(struct cpu *cpu)
{
    return coarse_now(cpu) / NS_PER_SECOND;
}

/* Guards our own resources. CPUs may race on a budget, which then yields a little more. */
INLINE bool spend_budget(u64 *whole_at, u64 now, u32 per_second, u32 burst)
{
    u64 interval = NS_PER_SECOND / per_second;
    u64 next = larger(*whole_at, now) + interval;

    if (next - now > burst * interval)
        return false;
    *whole_at = next;
    return true;
}

INLINE void refund_budget(u64 *whole_at, u32 per_second)
{
    *whole_at -= smaller(*whole_at, NS_PER_SECOND / per_second);
}

#include "datapath/status.h"

#include "datapath/handle.h"
#include "datapath/hooks.h"
#include "datapath/interfaces.h"
#include "datapath/keys.h"
#include "datapath/maps.h"

const char *const guard_names[] = {
    [GUARD_ABSENT] = "absent", [GUARD_NONE] = "none",       [GUARD_TC] = "tc",
    [GUARD_XDP] = "xdp",       [GUARD_UNKNOWN] = "unknown",
};

static void add_interface(struct instance_status *status, const char *name, unsigned ifindex,
                          enum guard guard)
{
    if (status->interface_count == MAX_INTERFACES)
        return;

    struct interface_status *interface = &status->interfaces[status->interface_count++];

    *interface = (struct interface_status){.ifindex = ifindex, .guard = guard};
    snprintf(interface->name, sizeof(interface->name), "%.*s", IF_NAMESIZE - 1, name);
}

int instance_status(const struct instance *instance, const struct live_rules *live,
                    struct instance_status *status)
{
    const struct strings *names = &live->ruleset->settings.interfaces;
    bool at_home = handle_is_at_home(instance);
    struct devices devices = {0};
    int error = at_home ? interfaces_find(names, &devices) : 0;
    size_t named = devices.count;

    *status = (struct instance_status){.agent_alive = instance_has_agent(instance)};
    /* One that was renamed, or that a killed reload left behind, is guarded all the same. */
    if (at_home)
        interfaces_add_touched(instance, &devices);
    for (size_t i = 0; i < devices.count; i++) {
        const struct device *device = &devices.items[i];
        enum guard guard = hooks_guard_of(instance, interfaces_sentry(&devices, device));

        if (i < named || guard != GUARD_NONE)
            add_interface(status, device->name, device->ifindex, guard);
    }
    for (size_t i = 0; i < names->count; i++) {
        if (!at_home || !if_nametoindex(names->items[i]))
            add_interface(status, names->items[i], 0, at_home ? GUARD_ABSENT : GUARD_UNKNOWN);
    }
    return error;
}

static void add_words(u64 *sums, const u64 *words, size_t size)
{
    for (size_t i = 0; i < size / sizeof(u64); i++)
        sums[i] += LOAD_ONCE(words[i]);
}

void instance_counters(const struct instance *instance, const struct live_rules *live,
                       struct counters *counters)
{
    memset(counters, 0, sizeof(*counters));
    for (const struct cpu *cpu = instance->cpus;
         cpu < instance->cpus + instance->cpu_count + DECISION_CALLERS; cpu++) {
        add_words(counters->tallies, cpu->tallies, sizeof(cpu->tallies));
        for (size_t i = 0; i < live->ruleset->rule_count; i++)
            add_words((u64 *)&counters->rules[i], (const u64 *)&cpu->rules[live->rule_slots[i]],
                      sizeof(struct rule_counters));
    }
}

int instance_table_usage(const struct instance *instance, const u64 *occupancy,
                         struct table_usage usage[USAGE_TABLES])
{
    static const char *const others[USAGE_TABLES - BUCKET_TABLES] = {
        "flows", "bans", "diverts", "handshakes", "meter_logs",
    };

    for (size_t i = 0; i < USAGE_TABLES; i++) {
        const char *name = i < BUCKET_TABLES ? bucket_table_names[i] : others[i - BUCKET_TABLES];
        int map = instance_map(instance, name);
        s64 entries;

        if (occupancy && i < BUCKET_TABLES)
            entries = (s64)occupancy[i];
        else if (!strcmp(name, "flows"))
            entries = (s64)LOAD_ONCE(instance->control->flows);
        else
            entries = map_walk(map, NULL, NULL);
        if (entries < 0)
            return (int)entries;
        usage[i] = (struct table_usage){name, entries, map_info(map).max_entries};
    }
    return 0;
}

#include "datapath/load.h"

#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "datapath/hooks.h"
#include "datapath/kernel_message.h"
#include "datapath/maps.h"
#include "xdp429.skel.h"

#define OLDEST_KERNEL "6.1"
#define LOGS "meter_logs"

static void close_object(struct bpf_object **object)
{
    bpf_object__close(*object);
}

static int check_table_size(const struct instance *instance, const char *map, const char *key,
                            u32 wanted)
{
    u32 size = map_info(instance_map(instance, map)).max_entries;

    if (size == wanted)
        return 0;
    return report_error(EBUSY,
                        "%s cannot change from %u to %u while attached; keep it at %u, or run "
                        "'xdp429 detach' first, which empties every bucket",
                        key, size, wanted, size);
}

int check_table_sizes(const struct instance *instance, const struct settings *settings)
{
    int error = check_table_size(instance, "proven_buckets", "max-clients", settings->max_clients);

    if (!error)
        error = check_table_size(instance, "flows", "max-connections", settings->max_connections);
    return error;
}

static bool keeps_logs(const struct ruleset *ruleset)
{
    for (size_t i = 0; i < ruleset->rule_count; i++) {
        if (ruleset->rules[i].algorithm == ALGORITHM_SLIDING_LOG)
            return true;
    }
    return false;
}

/* A client that loses its log is refused too soon. But logs are large, so only their users pay. */
static u32 logs_wanted(const struct instance *instance, const struct ruleset *ruleset)
{
    u32 pinned = map_info(pins_find(&instance->maps, LOGS)).max_entries;

    return larger(pinned, keeps_logs(ruleset) ? ruleset->settings.max_clients : 0);
}

bool logs_suffice(const struct instance *instance, const struct ruleset *ruleset)
{
    return logs_wanted(instance, ruleset) == map_info(pins_find(&instance->maps, LOGS)).max_entries;
}

static void size_maps(struct bpf_object *object, const struct instance *instance,
                      const struct settings *settings)
{
    const struct {
        const char *map;
        u32 entries;
    } sizes[] = {
        {"cpus", instance->cpu_count + DECISION_CALLERS},
        {"workspaces", instance->cpu_count + DECISION_CALLERS},
        {"unproven_buckets", settings->max_clients},
        {"proven_buckets", settings->max_clients},
        {"flows", settings->max_connections},
    };

    for (size_t i = 0; i < LENGTH_OF(sizes); i++)
        bpf_map__set_max_entries(bpf_object__find_map_by_name(object, sizes[i].map),
                                 sizes[i].entries);
}

/* If the pinned table is too small, it is let go. No rule was using it, or it would not be. */
static void size_logs(struct bpf_object *object, struct instance *instance,
                      const struct ruleset *ruleset)
{
    struct bpf_map *logs = bpf_object__find_map_by_name(object, LOGS);

    bpf_map__set_max_entries(logs,
                             larger(bpf_map__max_entries(logs), logs_wanted(instance, ruleset)));
    if (!logs_suffice(instance, ruleset))
        pins_drop(&instance->maps, LOGS);
}

static bool fits(const struct bpf_map *map, int pinned)
{
    struct bpf_map_info info = map_info(pinned);

    return info.type == bpf_map__type(map) && info.key_size == bpf_map__key_size(map) &&
           info.value_size == bpf_map__value_size(map) &&
           info.max_entries == bpf_map__max_entries(map) &&
           info.map_flags == bpf_map__map_flags(map);
}

static int reuse_maps(struct bpf_object *object, const struct instance *instance)
{
    struct bpf_map *map;

    bpf_object__for_each_map(map, object)
    {
        int pinned = pins_find(&instance->maps, bpf_map__name(map));

        if (pinned < 0)
            continue;
        if (!fits(map, pinned))
            return report_error(EPROTO,
                                "this version of xdp429 cannot use the attached table '%s'; run "
                                "'xdp429 detach' first",
                                bpf_map__name(map));

        int error = bpf_map__reuse_fd(map, pinned);

        if (error)
            return report_errno(error, "cannot reuse the table '%s'", bpf_map__name(map));
    }
    return 0;
}

static int report_load_failure(int error)
{
    struct utsname system;

    uname(&system);
    if (strverscmp(system.release, OLDEST_KERNEL) < 0)
        return report_error(error, "Linux %s is too old; boot " OLDEST_KERNEL " or newer",
                            system.release);
    if (error == -EPERM)
        return report_error(error, "the kernel does not let this process load BPF programs; it "
                                   "needs CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON");
    if (error == -ENOMEM)
        return report_error(error, "there is not enough memory for the tables; lower max-clients");
    return report_error(error,
                        "Linux %s refused the datapath (%s); set XDP429_DEBUG=1 to see its reasons",
                        system.release, strerror(-error));
}

static int pin_new_maps(struct bpf_object *object, struct instance *instance)
{
    struct bpf_map *map;
    int error = directory_make(instance->directory, "maps");

    bpf_object__for_each_map(map, object)
    {
        AUTO_FREE char *path = text_format("maps/%s", bpf_map__name(map));

        /* Each set of programs has its own scratch, whose layout is then free to change. */
        if (error || bpf_map__is_internal(map) || !strcmp(path, "maps/workspaces") ||
            pins_find(&instance->maps, bpf_map__name(map)) >= 0)
            continue;
        unlinkat(instance->directory, path, 0);
        error = pin_create(instance->directory, path, bpf_map__fd(map))
                    ?: pins_add(&instance->maps, bpf_map__name(map),
                                pin_open(instance->directory, path));
    }
    return error ? report_errno(error, "cannot pin the maps") : 0;
}

/* An interface that has yet to appear may want it too. */
static bool may_want_xdp(const struct settings *settings, const struct devices *devices)
{
    bool wants = settings->mode != MODE_TC && devices->count < settings->interfaces.count;

    for (size_t i = 0; i < devices->count; i++)
        wants |= hooks_want_xdp(&devices->items[i], settings->mode);
    return wants;
}

/* Verifying them all takes most of a second. */
static const char *const optional_programs[] = {"xdp_gate", "tc_after_xdp", "decide", "exchange"};

static bool is_needed(const char *optional, const struct settings *settings,
                      const struct devices *devices)
{
    if (!strcmp(optional, "decide"))
        return settings->decisions.kind != ENDPOINT_OFF;
    if (!strcmp(optional, "exchange"))
        return settings->fleet.server.kind != ENDPOINT_OFF;
    return may_want_xdp(settings, devices);
}

bool programs_suffice(const struct pins *programs, const struct settings *settings,
                      const struct devices *devices)
{
    for (size_t i = 0; i < LENGTH_OF(optional_programs); i++) {
        if (is_needed(optional_programs[i], settings, devices) &&
            pins_find(programs, optional_programs[i]) < 0)
            return false;
    }
    return true;
}

static void choose_programs(struct bpf_object *object, const struct settings *settings,
                            const struct devices *devices)
{
    for (size_t i = 0; i < LENGTH_OF(optional_programs); i++)
        bpf_program__set_autoload(bpf_object__find_program_by_name(object, optional_programs[i]),
                                  is_needed(optional_programs[i], settings, devices));
}

static int keep_programs(struct bpf_object *object, struct pins *programs)
{
    struct bpf_program *program;

    bpf_object__for_each_program(program, object)
    {
        if (!bpf_program__autoload(program))
            continue;

        int fd = fcntl(bpf_program__fd(program), F_DUPFD_CLOEXEC, 0);
        int error = pins_add(programs, bpf_program__name(program), fd < 0 ? -errno : fd);

        if (error)
            return report_errno(error, "cannot keep the program '%s'", bpf_program__name(program));
    }
    return 0;
}

int load_programs(struct instance *instance, const struct ruleset *ruleset,
                  const struct devices *devices, struct pins *programs)
{
    const struct settings *settings = &ruleset->settings;
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "xdp429");
    size_t size;
    const void *code = xdp429_bpf__elf_bytes(&size);

    kernel_message_listen();

    CLEANUP(close_object) struct bpf_object *object = bpf_object__open_mem(code, size, &options);

    if (!object)
        return report_errno(errno, "cannot read the BPF code in this binary");
    size_maps(object, instance, settings);
    size_logs(object, instance, ruleset);
    if (!instance->is_private)
        choose_programs(object, settings, devices);

    int error = reuse_maps(object, instance);

    if (error)
        return error;
    error = bpf_object__load(object);
    if (error)
        return report_load_failure(error);
    error = pin_new_maps(object, instance);
    return error ? error : keep_programs(object, programs);
}

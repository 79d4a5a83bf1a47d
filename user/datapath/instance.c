#include "datapath/instance.h"

#include <bpf/libbpf.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "datapath/device.h"
#include "datapath/handle.h"
#include "datapath/maps.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
#define CLAIM_ATTEMPTS 20
#define CLAIM_PAUSE_US 10000

static struct instance *new_handle(const char *name)
{
    struct instance *instance = must(calloc(1, sizeof(*instance)));

    snprintf(instance->name, sizeof(instance->name), "%s", name);
    instance->root = instance->directory = instance->blobs = instance->command_lock = -1;
    instance->cpu_count = libbpf_num_possible_cpus();
    return instance;
}

static int check_name(const char *name)
{
    if (!*name || strlen(name) > INSTANCE_NAME_MAX || name[strspn(name, NAME_CHARACTERS)])
        return report_error(EINVAL,
                            "'%s' cannot name an instance; use up to %d letters, digits, '-' "
                            "and '_'",
                            name, INSTANCE_NAME_MAX);
    return 0;
}

/* A descriptor of its own each time, because a forked child would share the handle's. */
static int take_command_lock(struct instance *instance)
{
    AUTO_CLOSE int lock = directory_open(instance->directory, ".");

    if (lock < 0)
        return lock;
    while (flock(lock, LOCK_EX)) {
        if (errno != EINTR)
            return -errno;
    }
    if (directory_is_removed(lock))
        return -ENOENT;
    instance->command_lock = take_fd(&lock);
    return 0;
}

/* Returns -ENOENT, unreported, if the directory is not there or is removed meanwhile. */
static int enter_directory(struct instance *instance, enum instance_use use)
{
    if (instance->root < 0)
        return instance->root;

    int error = use == INSTANCE_ATTACH ? directory_make(instance->root, instance->name) : 0;

    if (!error) {
        instance->directory = directory_open(instance->root, instance->name);
        error = instance->directory < 0 ? instance->directory : 0;
    }
    if (!error && use != INSTANCE_LOOK)
        error = take_command_lock(instance);
    if (error && error != -ENOENT)
        return report_errno(error, "cannot open " PINS_ROOT "/%s", instance->name);
    return error;
}

static int open_directory(const char *name, enum instance_use use, struct instance **opened)
{
    int error = check_name(name);

    while (!error) {
        AUTO_INSTANCE struct instance *instance = new_handle(name);

        instance->root = pins_open_root(use == INSTANCE_ATTACH);
        error = enter_directory(instance, use);
        if (!error) {
            *opened = TAKE(instance);
            return 0;
        }
        /* The command that we waited for was a detach. */
        if (error == -ENOENT && use == INSTANCE_ATTACH && instance->root >= 0)
            error = 0;
    }
    return error;
}

int handle_open_directory(const char *name, struct instance **instance)
{
    return open_directory(name, INSTANCE_ATTACH, instance);
}

static void *map_array(const struct instance *instance, const char *name, size_t value_size,
                       size_t count, int *error)
{
    int fd = pins_find(&instance->maps, name);
    struct bpf_map_info info = map_info(fd);
    void *memory = MAP_FAILED;

    if (*error)
        return NULL;
    if (fd < 0)
        *error = -ENOENT;
    else if (info.value_size != value_size || info.max_entries != count)
        *error = -EPROTO;
    else
        memory = mmap(NULL, value_size * count, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (!*error && memory == MAP_FAILED)
        *error = report_errno(errno, "cannot map '%s' into memory", name);
    return *error ? NULL : memory;
}

static int read_pins(struct instance *instance, const char *path, struct pins *pins)
{
    int error = pins_read(instance->directory, path, pins);

    if (error && error != -ENOENT)
        return report_errno(error, "cannot open " PINS_ROOT "/%s/%s", instance->name, path);
    return error;
}

int handle_map(struct instance *instance)
{
    size_t cpus = instance->cpu_count + DECISION_CALLERS;

    handle_unmap(instance);

    int error = read_pins(instance, "maps", &instance->maps);

    instance->control = map_array(instance, "control", sizeof(struct control), 1, &error);
    if (!error && instance->control->version && instance->control->version != STATE_VERSION)
        error = -EPROTO;
    instance->configs = map_array(instance, "configs", sizeof(struct config), 2, &error);
    instance->cpus = map_array(instance, "cpus", sizeof(struct cpu), cpus, &error);
    instance->decisions =
        map_array(instance, "decisions", sizeof(struct decision), DECISION_CALLERS, &error);
    if (!error)
        error = read_pins(instance, "programs", &instance->programs);
    if (!error) {
        instance->blobs = directory_open(instance->directory, "blobs");
        error = instance->blobs < 0 ? -ENOENT : 0;
    }
    if (error)
        handle_unmap(instance);
    return error;
}

static void unmap_array(void *memory, size_t size)
{
    if (memory)
        munmap(memory, size);
}

void handle_unmap(struct instance *instance)
{
    size_t cpus = instance->cpu_count + DECISION_CALLERS;

    unmap_array(TAKE(instance->control), sizeof(struct control));
    unmap_array(TAKE(instance->configs), 2 * sizeof(struct config));
    unmap_array(TAKE(instance->cpus), cpus * sizeof(struct cpu));
    unmap_array(TAKE(instance->decisions), DECISION_CALLERS * sizeof(struct decision));
    pins_close(&instance->maps);
    pins_close(&instance->programs);
    cleanup_close(&instance->blobs);
    instance->blobs = -1;
}

int instance_seal_rules(struct instance *instance)
{
    /* The kernel lets nobody make a map's read-only mapping writable. */
    if (mmap(instance->configs, 2 * sizeof(struct config), PROT_READ, MAP_SHARED | MAP_FIXED,
             pins_find(&instance->maps, "configs"), 0) == MAP_FAILED)
        return report_errno(errno, "cannot make the rules read-only");
    pins_drop(&instance->maps, "configs");
    pins_drop(&instance->maps, "blobs");
    return 0;
}

bool handle_is_at_home(const struct instance *instance)
{
    return instance->control->network_namespace == network_namespace();
}

static int report_not_attached(const char *name)
{
    if (!strcmp(name, DEFAULT_INSTANCE))
        return report_error(ENOENT, "not attached; start with 'xdp429 run' or 'xdp429 attach'");
    return report_error(ENOENT,
                        "instance '%s' is not attached; start it with 'xdp429 run' or "
                        "'xdp429 attach'",
                        name);
}

int instance_open(const char *name, enum instance_use use, struct instance **opened)
{
    AUTO_INSTANCE struct instance *instance = NULL;
    int error = open_directory(name, use, &instance);

    if (!error)
        error = handle_map(instance);
    if (!error && !instance_is_attached(instance))
        error = -ENOENT;
    if (error == -EPROTO)
        return report_error(error,
                            "instance '%s' was attached by a version of xdp429 that keeps its "
                            "state differently; use that version, or run 'xdp429 detach' first",
                            name);
    if (error == -ENOENT && use != INSTANCE_ATTACH)
        return report_not_attached(name);
    if (error && (error != -ENOENT || !instance))
        return error;
    *opened = TAKE(instance);
    return 0;
}

int instance_open_private(struct instance **opened)
{
    AUTO_INSTANCE struct instance *instance = new_handle("private");

    instance->is_private = true;
    instance->root = pins_open_private_root();
    if (instance->root < 0)
        return report_errno(instance->root, "cannot make a BPF file system");

    int error = enter_directory(instance, INSTANCE_ATTACH);

    if (!error)
        *opened = TAKE(instance);
    return error;
}

void instance_close(struct instance **handle)
{
    struct instance *instance = TAKE(*handle);

    if (!instance)
        return;
    /* This succeeds only if nothing is attached, and the directory served as a lock alone. */
    if (instance->command_lock >= 0 && !directory_is_removed(instance->directory) &&
        !unlinkat(instance->root, instance->name, AT_REMOVEDIR))
        pins_tidy_root(instance->root);
    handle_unmap(instance);
    instance_unlock(instance);
    cleanup_close(&instance->directory);
    cleanup_close(&instance->root);
    free(instance);
}

int instance_lock(struct instance *instance)
{
    int error = instance->command_lock < 0 ? take_command_lock(instance) : 0;

    if (error && error != -ENOENT)
        return report_errno(error, "cannot lock instance '%s'", instance->name);
    if (!error && instance_is_attached(instance))
        return 0;
    instance_unlock(instance);
    return -ENOENT;
}

void instance_unlock(struct instance *instance)
{
    cleanup_close(&instance->command_lock);
    instance->command_lock = -1;
}

bool instance_is_attached(const struct instance *instance)
{
    return instance->control && instance_config(instance)->documents[DOCUMENT_RULES].size &&
           !directory_is_removed(instance->blobs) &&
           !faccessat(instance->directory, "blobs", F_OK, AT_EACCESS);
}

bool instance_was_upgraded(const struct instance *instance)
{
    AUTO_CLOSE int pinned = pin_open(instance->directory, "programs/tc_gate");

    return pinned >= 0 && program_id(pinned) != program_id(instance_program(instance, "tc_gate"));
}

static int find_pin(const struct pins *pins, const char *kind, const char *name)
{
    int fd = pins_find(pins, name);

    return fd >= 0 ? fd : report_error(fd, "the datapath has no %s named '%s'", kind, name);
}

int instance_map(const struct instance *instance, const char *name)
{
    return find_pin(&instance->maps, "map", name);
}

int instance_program(const struct instance *instance, const char *name)
{
    return find_pin(&instance->programs, "program", name);
}

int instance_claim_agent(const struct instance *instance)
{
    AUTO_CLOSE int claim = directory_open(instance->directory, "agent");

    if (claim < 0)
        return report_errno(claim, "cannot open " PINS_ROOT "/%s/agent", instance->name);
    /* instance_has_agent holds the lock too, for an instant. */
    for (int attempt = 0; attempt < CLAIM_ATTEMPTS; attempt++) {
        if (!flock(claim, LOCK_EX | LOCK_NB))
            return take_fd(&claim);
        usleep(CLAIM_PAUSE_US);
    }
    return report_error(EBUSY, "an agent is already running for instance '%s'", instance->name);
}

bool instance_has_agent(const struct instance *instance)
{
    AUTO_CLOSE int probe = directory_open(instance->directory, "agent");

    return probe >= 0 && flock(probe, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
}

#include "datapath/blobs.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "datapath/maps.h"

struct blob_name {
    char text[12];
};

static struct blob_name name_of(u32 slot)
{
    struct blob_name name;

    snprintf(name.text, sizeof(name.text), "%u", slot);
    return name;
}

static int create_blob(const struct image *image)
{
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE | BPF_F_INNER_MAP);
    size_t size = image->count * sizeof(union cell);
    AUTO_CLOSE int blob = bpf_map_create(BPF_MAP_TYPE_ARRAY, "blob", sizeof(u32),
                                         sizeof(union cell), larger(image->count, 1), &options);

    if (blob < 0 || !size)
        return take_fd(&blob);

    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, blob, 0);

    if (memory == MAP_FAILED)
        return -errno;
    memcpy(memory, image->cells, size);
    munmap(memory, size);
    return bpf_map_freeze(blob) ? -errno : take_fd(&blob);
}

int blob_store(const struct instance *instance, u32 slot, const struct image *image)
{
    AUTO_CLOSE int blob = create_blob(image);

    if (blob < 0)
        return report_errno(blob, "cannot make a table of %zu bytes",
                            image->count * sizeof(union cell));

    /* A map of maps gives back only an ID, and opening that needs CAP_SYS_ADMIN. Hence the pin. */
    unlinkat(instance->blobs, name_of(slot).text, 0);

    int error = pin_create(instance->blobs, name_of(slot).text, blob);

    /* The kernel maps it, even for reading, only through a descriptor that may write. */
    if (!error && fchmodat(instance->blobs, name_of(slot).text, 0666, 0))
        error = -errno;
    if (!error)
        error = bpf_map_update_elem(instance_map(instance, "blobs"), &slot, &blob, BPF_ANY);
    return error ? report_errno(error, "cannot store a table") : 0;
}

void blob_discard(const struct instance *instance, u32 slot)
{
    if (faccessat(instance->blobs, name_of(slot).text, F_OK, 0))
        return;
    bpf_map_delete_elem(instance_map(instance, "blobs"), &slot);
    unlinkat(instance->blobs, name_of(slot).text, 0);
}

void blob_wait_for_programs(const struct instance *instance, u32 slot)
{
    AUTO_CLOSE int blob = pin_open(instance->blobs, name_of(slot).text);

    bpf_map_update_elem(instance_map(instance, "blobs"), &slot, &blob, BPF_ANY);
}

static int map_blob(const struct instance *instance, struct document document, struct blob *blob)
{
    if (!document.size)
        return 0;

    AUTO_CLOSE int fd = pin_open(instance->blobs, name_of(document.blob).text);

    if (fd < 0)
        return fd;

    size_t size = map_info(fd).max_entries * sizeof(union cell);
    void *cells = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);

    if (cells == MAP_FAILED)
        return -errno;
    *blob = (struct blob){cells, document.size, size};
    return 0;
}

static int copy_live(const struct instance *instance, unsigned kinds, struct snapshot *snapshot)
{
    const struct config *config = &instance->configs[snapshot->generation & 1];
    int error = 0;

    memcpy(snapshot->lists, config->lists, sizeof(snapshot->lists));
    memcpy(snapshot->quotas, config->quotas, sizeof(snapshot->quotas));
    for (size_t slot = 0; slot < MAX_RULES; slot++)
        snapshot->members[slot] = config->rules[slot].members;
    for (size_t kind = 0; !error && kind < DOCUMENT_KINDS; kind++) {
        if (kinds & 1U << kind)
            error = map_blob(instance, config->documents[kind], &snapshot->blobs[kind]);
    }
    return error;
}

/* Nothing that a generation names is touched until the next has begun. */
int snapshot_take(const struct instance *instance, unsigned kinds, struct snapshot *snapshot)
{
    int error;

    do {
        snapshot_free(snapshot);
        snapshot->generation = __atomic_load_n(&instance->control->generation, __ATOMIC_ACQUIRE);
        error = copy_live(instance, kinds, snapshot);
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
    } while (snapshot->generation != LOAD_ONCE(instance->control->generation));

    if (error == -ENOENT)
        return report_error(error, "instance '%s' has been detached", instance->name);
    return error ? report_errno(error, "cannot read the live rules and lists") : 0;
}

void snapshot_free(struct snapshot *snapshot)
{
    for (struct blob *blob = snapshot->blobs; blob < snapshot->blobs + DOCUMENT_KINDS; blob++) {
        if (blob->cells)
            munmap((void *)blob->cells, blob->mapped_size);
        *blob = (struct blob){0};
    }
}

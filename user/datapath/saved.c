#include "datapath/saved.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "datapath/clock.h"

#define DEFAULT_ROOT "/var/lib/xdp429"
#define SAVED_VERSION 1

struct file_header {
    char magic[6];
    u16 version;
    u64 size; /* of what follows */
};

static const char magic[] = "xdp429";

static const char *state_root(void)
{
    const char *root = getenv("XDP429_STATE_DIR");

    return root && *root ? root : DEFAULT_ROOT;
}

static char *path_of(const struct instance *instance, const char *file)
{
    return text_format("%s/%s/%s", state_root(), instance->name, file);
}

static int write_whole(int directory, const char *file, const void *bytes, size_t size)
{
    struct file_header header = {.version = SAVED_VERSION, .size = size};
    int fd = openat(directory, file, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);

    if (fd < 0)
        return -errno;

    AUTO_FCLOSE FILE *stream = must(fdopen(fd, "w"));

    memcpy(header.magic, magic, sizeof(header.magic));
    if (!fwrite(&header, sizeof(header), 1, stream) || !fwrite(bytes, size, 1, stream) ||
        fflush(stream) || fsync(fd))
        return -errno;
    return 0;
}

static int replace_file(const struct instance *instance, const char *file, const void *bytes,
                        size_t size)
{
    AUTO_FREE char *path = path_of(instance, "");

    if (size &&
        ((mkdir(state_root(), 0700) && errno != EEXIST) || (mkdir(path, 0700) && errno != EEXIST)))
        return -errno;

    AUTO_CLOSE int directory = directory_open(AT_FDCWD, path);
    int error = directory < 0 ? directory : 0;

    if (!error && size)
        error = write_whole(directory, "unfinished", bytes, size);
    if (!error &&
        (size ? renameat(directory, "unfinished", directory, file) : unlinkat(directory, file, 0)))
        error = -errno;
    if (!error && fsync(directory))
        error = -errno;
    return !size && error == -ENOENT ? 0 : error;
}

/* Nothing to save is no file. */
static void save(const struct instance *instance, const char *file, const void *bytes, size_t size)
{
    AUTO_FREE char *path = path_of(instance, file);
    int error = instance->is_private ? 0 : replace_file(instance, file, bytes, size);

    if (error)
        report_warning("this will not outlast a reboot: cannot write %s: %s", path,
                       strerror(-error));
}

static void set_aside(const struct instance *instance, const char *file)
{
    AUTO_FREE char *path = path_of(instance, file);
    AUTO_FREE char *aside = text_format("%s.unreadable", path);

    report_warning("%s is damaged or from another version, so it was not restored; it is now %s",
                   path, rename(path, aside) ? path : aside);
}

/* NULL if there is nothing to restore. */
static void *load(const struct instance *instance, const char *file, size_t *size)
{
    if (instance->is_private)
        return NULL;

    AUTO_FREE char *path = path_of(instance, file);
    AUTO_FCLOSE FILE *stream = fopen(path, "re");
    struct file_header header;
    struct stat status;

    if (!stream || fstat(fileno(stream), &status)) {
        if (errno != ENOENT)
            report_warning("cannot restore %s: %s", path, strerror(errno));
        return NULL;
    }
    if (fread(&header, sizeof(header), 1, stream) &&
        !memcmp(header.magic, magic, sizeof(header.magic)) && header.version == SAVED_VERSION &&
        header.size && header.size == status.st_size - sizeof(header)) {
        AUTO_FREE void *bytes = must(malloc(header.size));

        *size = header.size;
        if (fread(bytes, header.size, 1, stream))
            return TAKE(bytes);
    }
    set_aside(instance, file);
    return NULL;
}

/* The monotonic clock starts again at each boot, so the files tell expiry by the wall clock. */
static void add_shifted(struct entries *entries, struct entry entry, s64 shift, s64 now)
{
    s64 until = entry.until + shift;

    if (entry.until != FOREVER && until <= now)
        return;
    if (entry.until != FOREVER)
        entry.until = smaller(until, FOREVER - 1);
    entries_add(entries, entry);
}

static s64 wall_offset_seconds(void)
{
    return (s64)wall_offset_ns() / (s64)NS_PER_SECOND;
}

void saved_write_lists(const struct instance *instance, const struct entries *entries)
{
    AUTO_ENTRIES struct entries dated = {0};
    s64 shift = wall_offset_seconds();

    for (size_t i = 0; i < entries->count; i++)
        add_shifted(&dated, entries->items[i], shift, 0);
    save(instance, "lists", dated.items, dated.count * sizeof(struct entry));
}

void saved_read_lists(const struct instance *instance, struct entries *entries)
{
    size_t size = 0;
    AUTO_FREE struct entry *dated = load(instance, "lists", &size);
    s64 shift = -wall_offset_seconds();
    s64 now = monotonic_seconds();
    bool sound = !(size % sizeof(struct entry));

    for (size_t i = 0; dated && sound && i < size / sizeof(struct entry); i++) {
        sound = entry_is_sound(&dated[i]);
        add_shifted(entries, dated[i], shift, now);
    }
    if (!sound) {
        entries_free(entries);
        set_aside(instance, "lists");
    }
}

void saved_write_members(const struct instance *instance, const struct members *members)
{
    AUTO_MEMBERS struct members added = *members;
    AUTO_IMAGE struct image image = {0};

    added.entries = (struct entries){0};
    for (size_t i = 0; i < members->entries.count; i++) {
        if (members->entries.items[i].kind == MEMBER_COMMAND)
            entries_add(&added.entries, members->entries.items[i]);
    }

    size_t size = added.entries.count ? members_pack(&added, &image) : 0;

    save(instance, "members", image.cells, size);
}

void saved_read_members(const struct instance *instance, struct members *members)
{
    size_t size = 0;
    AUTO_FREE void *bytes = load(instance, "members", &size);

    if (bytes && members_unpack(bytes, size, members)) {
        members_free(members);
        members->plan_count = 0;
        set_aside(instance, "members");
    }
}

void saved_write_plans(const struct instance *instance, const char *text)
{
    save(instance, "plans", text, strlen(text));
}

char *saved_read_plans(const struct instance *instance)
{
    size_t size = 0;
    AUTO_FREE char *bytes = load(instance, "plans", &size);

    return bytes ? must(strndup(bytes, size)) : NULL;
}

void saved_write_secret(const struct instance *instance, const struct http_digest_key *secret)
{
    save(instance, "secret", secret, sizeof(*secret));
}

bool saved_read_secret(const struct instance *instance, struct http_digest_key *secret)
{
    size_t size = 0;
    AUTO_FREE struct http_digest_key *saved = load(instance, "secret", &size);

    if (!saved)
        return false;
    if (size != sizeof(*secret)) {
        set_aside(instance, "secret");
        return false;
    }
    *secret = *saved;
    return true;
}

void saved_write_ledger(const struct instance *instance, const void *lines, size_t size)
{
    save(instance, "fleet-bans", lines, size);
}

void *saved_read_ledger(const struct instance *instance, size_t line_size, size_t *count)
{
    size_t size = 0;
    void *lines = load(instance, "fleet-bans", &size);

    if (size % line_size)
        set_aside(instance, "fleet-bans");
    *count = lines && !(size % line_size) ? size / line_size : 0;
    return lines;
}

bool saved_forget(const struct instance *instance)
{
    AUTO_FREE char *path = path_of(instance, "");
    AUTO_FREE char *forgotten = text_format("%s/%s.forgotten", state_root(), instance->name);
    bool existed = !access(path, F_OK);

    /* All at once, or a kill could leave members without the secret of their digests. */
    directory_remove(AT_FDCWD, forgotten);
    directory_remove(AT_FDCWD, rename(path, forgotten) ? path : forgotten);
    return existed;
}

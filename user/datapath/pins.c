#include "datapath/pins.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define ROOT_NAME "xdp429"
#define STAGING "staging"

/*
 * `ip netns exec` mounts a fresh /sys, which hides the one that the rest of the system sees. Init
 * still sees it, and so does this command's parent, for a container that does not show init.
 */
static char *system_view(const char *path)
{
    return text_format("/proc/%d/%s", access("/proc/1/root", F_OK) ? getppid() : 1, path);
}

static bool is_bpffs(const char *path)
{
    struct statfs system;

    return !statfs(path, &system) && (u32)system.f_type == BPF_FS_MAGIC;
}

static bool in_own_mount_namespace(void)
{
    AUTO_FREE char *path = system_view("ns/mnt");
    struct stat ours;
    struct stat systems;

    return !stat("/proc/self/ns/mnt", &ours) && !stat(path, &systems) &&
           ours.st_ino != systems.st_ino;
}

static int mount_bpffs(void)
{
    /* Two commands must not both mount, or the second would hide the first one's pins. */
    AUTO_CLOSE int lock = directory_open(AT_FDCWD, "/sys/fs");

    flock(lock, LOCK_EX);
    if (is_bpffs(PINS_MOUNT))
        return 0;
    if (in_own_mount_namespace())
        return report_error(ENODEV, "a mount made here would vanish with this command; first run "
                                    "'mount -t bpf bpf " PINS_MOUNT "' outside its namespace");
    if (mount("bpf", PINS_MOUNT, "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0700"))
        return report_errno(errno, "cannot mount the BPF file system on " PINS_MOUNT);
    return 0;
}

int pins_open_root(bool create)
{
    AUTO_FREE char *system_mount = system_view("root" PINS_MOUNT);
    bool hidden = !is_bpffs(PINS_MOUNT) && is_bpffs(system_mount);
    AUTO_FREE char *path = text_format("%s/" ROOT_NAME, hidden ? system_mount : PINS_MOUNT);
    int root = -ENOENT;

    if (geteuid())
        return report_error(EPERM, "this command needs root; run it with sudo");
    if (!create) {
        root = directory_open(AT_FDCWD, path);
        return root >= 0 || root == -ENOENT ? root : report_errno(root, "cannot open %s", path);
    }

    int error = hidden ? 0 : mount_bpffs();

    if (error)
        return error;
    /* Another instance's `detach` may remove it in between. */
    while (root == -ENOENT) {
        if (mkdir(path, 0700) && errno != EEXIST)
            return report_errno(errno, "cannot make %s", path);
        root = directory_open(AT_FDCWD, path);
    }
    return root >= 0 ? root : report_errno(root, "cannot open %s", path);
}

void pins_tidy_root(int root)
{
    unlinkat(root, "../" ROOT_NAME, AT_REMOVEDIR);
}

int pins_open_private_root(void)
{
    AUTO_CLOSE int context = fsopen("bpf", FSOPEN_CLOEXEC);

    if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
        return -errno;

    int root = fsmount(context, FSMOUNT_CLOEXEC, 0);

    return root < 0 ? -errno : root;
}

/* Before Linux 6.5 the calls for pins take no directory. */
static char *path_through(int directory, const char *path)
{
    return text_format("/proc/self/fd/%d/%s", directory, path);
}

int pin_open(int directory, const char *path)
{
    AUTO_FREE char *whole = path_through(directory, path);

    return bpf_obj_get(whole);
}

int pin_create(int directory, const char *path, int fd)
{
    AUTO_FREE char *whole = path_through(directory, path);

    return bpf_obj_pin(fd, whole);
}

int pins_add(struct pins *pins, const char *name, int fd)
{
    if (fd < 0)
        return fd;
    if (pins->count == MAX_PINS) {
        close(fd);
        return -E2BIG;
    }

    struct pin *pin = &pins->items[pins->count++];

    snprintf(pin->name, sizeof(pin->name), "%.*s", (int)sizeof(pin->name) - 1, name);
    pin->fd = fd;
    return 0;
}

int pins_find(const struct pins *pins, const char *name)
{
    for (size_t i = 0; i < pins->count; i++) {
        if (!strcmp(pins->items[i].name, name))
            return pins->items[i].fd;
    }
    return -ENOENT;
}

void pins_drop(struct pins *pins, const char *name)
{
    for (size_t i = 0; i < pins->count; i++) {
        if (!strcmp(pins->items[i].name, name)) {
            close(pins->items[i].fd);
            pins->items[i] = pins->items[--pins->count];
        }
    }
}

static bool is_still_at(int directory, const char *path, int opened)
{
    struct stat named;
    struct stat held;

    return !fstatat(directory, path, &named, 0) && !fstat(opened, &held) &&
           named.st_ino == held.st_ino;
}

int pins_read(int directory, const char *path, struct pins *pins)
{
    for (;;) {
        AUTO_LISTING DIR *listing = listing_open(directory, path);
        int error = 0;

        if (!listing)
            return -errno;
        for (const char *name; !error && (name = listing_next(listing));)
            error = pins_add(pins, name, pin_open(dirfd(listing), name));
        /* For a caller without the lock, pins_publish may have come in between. */
        if (is_still_at(directory, path, dirfd(listing)))
            return error;
        pins_close(pins);
    }
}

void pins_close(struct pins *pins)
{
    while (pins->count)
        close(pins->items[--pins->count].fd);
}

int pins_publish(int directory, const char *path, const struct pins *pins)
{
    directory_remove(directory, STAGING);

    int error = directory_make(directory, path);

    if (!error)
        error = directory_make(directory, STAGING);
    for (size_t i = 0; !error && i < pins->count; i++) {
        AUTO_FREE char *staged = text_format(STAGING "/%s", pins->items[i].name);

        error = pin_create(directory, staged, pins->items[i].fd);
    }
    if (!error && renameat2(directory, STAGING, directory, path, RENAME_EXCHANGE))
        error = -errno;
    directory_remove(directory, STAGING);
    return error;
}

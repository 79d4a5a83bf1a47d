#include "datapath/directory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

int directory_open(int directory, const char *path)
{
    int fd = openat(directory, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

bool directory_is_removed(int directory)
{
    struct stat status;

    return fstat(directory, &status) || !status.st_nlink;
}

int directory_make(int directory, const char *path)
{
    if (mkdirat(directory, path, 0755) && errno != EEXIST)
        return -errno;
    /* Whatever the umask, the agent must get in after it has given up root. */
    return fchmodat(directory, path, 0755, 0) ? -errno : 0;
}

void directory_remove(int directory, const char *path)
{
    AUTO_LISTING DIR *listing = listing_open(directory, path);

    for (const char *name; (name = listing_next(listing));) {
        if (unlinkat(dirfd(listing), name, 0))
            directory_remove(dirfd(listing), name);
    }
    unlinkat(directory, path, AT_REMOVEDIR);
}

DIR *listing_open(int directory, const char *path)
{
    int fd = directory_open(directory, path);

    return fd < 0 ? NULL : must(fdopendir(fd));
}

const char *listing_next(DIR *listing)
{
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (entry->d_name[0] != '.')
            return entry->d_name;
    }
    return NULL;
}

void listing_close(DIR **listing)
{
    if (*listing)
        closedir(*listing);
}

/*
 * The BPF file system. Paths are relative to a directory's descriptor, so that they work from any
 * mount namespace, and for a process that can no longer enter the root-only top directory:
 *
 *     /sys/fs/bpf/xdp429/NAME/    locked by the command that is changing the instance
 *         agent/                  locked by the agent
 *         blobs/SLOT              frozen, and open to all who get this far; there while attached
 *         interfaces/IFINDEX/     made before an interface is touched, removed after
 *             xdp                 its link
 *             clsact/             there if we made the qdisc
 *         maps/NAME, programs/NAME
 *
 * Only pins_open_root reports its failures.
 */
#pragma once

#include "base.h"
#include "datapath/directory.h"

#define PINS_MOUNT "/sys/fs/bpf"
#define PINS_ROOT PINS_MOUNT "/xdp429"
#define MAX_PINS 48

/* Open descriptors of maps or programs, by the names that they have in bpf/. */
struct pins {
    struct pin {
        char name[32];
        int fd;
    } items[MAX_PINS];
    size_t count;
};

#define AUTO_PINS CLEANUP(pins_close)

/* Without `create`, returns -ENOENT, unreported, if nothing was ever attached. */
int pins_open_root(bool create);

/* Removes the top directory if no instance is left in it. */
void pins_tidy_root(int root);

/* A file system of its own, which is mounted nowhere and ends with its last descriptor. */
int pins_open_private_root(void);

int pin_open(int directory, const char *path);
int pin_create(int directory, const char *path, int fd);

/* Takes over `fd`. */
int pins_add(struct pins *pins, const char *name, int fd);
int pins_find(const struct pins *pins, const char *name);
int pins_read(int directory, const char *path, struct pins *pins);
void pins_drop(struct pins *pins, const char *name);
void pins_close(struct pins *pins);

/* Replaces all the pins of a directory in one step. */
int pins_publish(int directory, const char *path, const struct pins *pins);

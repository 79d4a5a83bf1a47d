/*
 * A handle on one limiter's pinned state. Here and in the other headers of this folder, a function
 * that fails has reported why, unless its comment says otherwise.
 *
 * Functions that only look take a const handle. They need no lock, may run in several threads, and
 * keep working after the process has given up its user and every capability. Functions that change
 * something need root and the command lock.
 */
#pragma once

#include "config.h"
#include "control.h"
#include "cpu.h"
#include "datapath/pins.h"
#include "decision.h"
#include "rules/report.h"

#define DEFAULT_INSTANCE "default"
#define INSTANCE_NAME_MAX 32 /* letters, digits, '-' and '_' */

struct instance {
    char name[INSTANCE_NAME_MAX + 1];

    /* The kernel's own memory, mapped. */
    struct control *control;
    struct config *configs;
    struct decision *decisions;
    struct cpu *cpus;
    unsigned cpu_count; /* possible CPUs; `cpus` has DECISION_CALLERS more */

    /* The rest is for this folder alone. */
    struct pins maps;
    struct pins programs;
    int root;      /* the directory that holds every instance's */
    int directory; /* this one's */
    int blobs;
    int command_lock;
    bool is_private;
    bool protects;
    struct address protected_client;
};

enum instance_use {
    INSTANCE_LOOK,
    INSTANCE_CHANGE, /* also takes the command lock */
    INSTANCE_ATTACH, /* the same, but nothing need be attached: call instance_attach next */
};

#define AUTO_INSTANCE CLEANUP(instance_close)

/* -ENOENT when nothing is attached under this name. */
int instance_open(const char *name, enum instance_use use, struct instance **opened);
void instance_close(struct instance **handle);

/*
 * For instance_attach, like INSTANCE_ATTACH. This instance has no name on the system, saves nothing
 * and vanishes with its handle. Give it rules that name no interface, and test-run its programs.
 */
int instance_open_private(struct instance **opened);

/* Waits for other commands. Returns -ENOENT, unreported, if one of them detached the instance. */
int instance_lock(struct instance *instance);
void instance_unlock(struct instance *instance);

/* Gives up, for good, this handle's means to write the rules and lists. */
int instance_seal_rules(struct instance *instance);

/* False once it has been detached, even if another has since been attached under its name. */
bool instance_is_attached(const struct instance *instance);

/* Whether `attach` has replaced the programs since this handle was opened. It needs root. */
bool instance_was_upgraded(const struct instance *instance);

/* Descriptors that belong to the handle; -ENOENT for an unknown name. */
int instance_map(const struct instance *instance, const char *name);
int instance_program(const struct instance *instance, const char *name);

/* A descriptor that marks an agent as alive until it is closed; -EBUSY if another is. */
int instance_claim_agent(const struct instance *instance);
bool instance_has_agent(const struct instance *instance);

/* Valid until the change after next; see datapath/live.h for a copy that stays. */
static inline const struct config *instance_config(const struct instance *instance)
{
    return &instance
                ->configs[__atomic_load_n(&instance->control->generation, __ATOMIC_ACQUIRE) & 1];
}

/*
 * The kernel lists neither namespaces nor a program's users. But a program that has lost its pin
 * lives only while something uses it, and every guarded interface uses this one.
 */
#include "datapath/abandoned.h"

#include <signal.h>
#include <unistd.h>

#include "datapath/handle.h"
#include "datapath/maps.h"

#define WITNESS "tc_egress"
#define WITNESS_PIN "programs/" WITNESS
#define LOOKS 20
#define LOOK_PAUSE_US 50000 /* the kernel lets go of pins and namespaces some time later */

static bool dies_unpinned(int directory, u32 id)
{
    if (unlinkat(directory, WITNESS_PIN, 0))
        return false;
    for (int look = 1;; look++) {
        usleep(LOOK_PAUSE_US);

        AUTO_CLOSE int program = bpf_prog_get_fd_by_id(id);

        if (program == -ENOENT)
            return true;
        if (look == LOOKS) {
            pin_create(directory, WITNESS_PIN, program);
            return false;
        }
    }
}

bool instance_is_abandoned(struct instance *instance)
{
    if (!instance->control || !instance->control->version || handle_is_at_home(instance) ||
        instance_has_agent(instance))
        return false;

    u32 id = program_id(pins_find(&instance->programs, WITNESS));
    AUTO_CLOSE int reopened = id ? bpf_prog_get_fd_by_id(id) : -ENOENT;
    sigset_t all, before;

    /* Without the right to open it by its number, the pin could not be put back. */
    if (reopened < 0)
        return false;
    close(take_fd(&reopened));
    pins_close(&instance->programs);
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);

    bool died = dies_unpinned(instance->directory, id);

    sigprocmask(SIG_SETMASK, &before, NULL);
    return died;
}

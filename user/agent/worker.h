/*
 * Workers: the processes that read the network. Each is forked from the supervisor with all that it
 * needs already open, gives up every privilege, does one duty, and dies with the supervisor.
 *
 * Nothing is ever sent to a worker. It follows the rules by itself; when something that it
 * inherited changes, a new one takes over and the old one retires: it accepts nothing more, and
 * ends when its clients are served. A duty has its process to itself, so its state is static.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "agent/certificates.h"
#include "agent/sandbox.h"
#include "datapath/live.h"

struct event_base;
struct fleet_post;

/* What a worker inherits. */
struct post {
    const struct instance *instance;
    struct live_rules *live; /* as of the last live_rules_refresh */
    struct event_base *loop;
    int listener; /* for a duty outside the sandbox */
    const struct sandbox *sandbox;
    const struct certificates *certificates;
    const gnutls_datum_t *ticket_key;
    const struct fleet_post *fleet;
    pthread_mutex_t *turn; /* shared by all of the agent's processes, and robust */
};

struct duty {
    const char *name;
    int (*start)(struct post *post);
    void (*retire)(void); /* NULL for a duty whose worker is simply ended */
    bool (*is_idle)(void);
};

extern const struct duty responder_duty, observer_duty, decider_duty, fleet_duty;

struct identity {
    uid_t uid;
    gid_t gid;
};

/* The account of this name; for NULL, `xdp429` if there is one, and otherwise `nobody`. */
int worker_identity(const char *user, struct identity *identity);

/*
 * Turns a freshly forked child of `supervisor` into a worker. It writes a byte to `ready`, and
 * closes it, once it is serving.
 */
void worker_run(const struct duty *duty, struct post *post, const struct identity *identity,
                pid_t supervisor, int ready) __attribute__((noreturn));

void worker_retire(pid_t pid);

/* The supervisor's workers, and all that they inherit from it. */
#pragma once

#include "agent/fleet_liaison.h"
#include "agent/sockets.h"
#include "agent/worker.h"

enum role {
    ROLE_RESPONDER,
    ROLE_OBSERVER,
    ROLE_DECIDER,
    ROLE_FLEET,
    ROLES,
};

#define RETIREES_MAX 16

struct crew {
    struct instance *instance;
    struct live_rules *live;
    struct identity identity;
    struct sandbox sandbox;
    struct certificates *certificates;
    gnutls_datum_t ticket_key; /* the same for every responder, so that sessions resume */
    struct liaison liaison;
    pthread_mutex_t *turn;
    int claim; /* these two are the supervisor's alone, and its workers close them */
    int link_news;

    struct position {
        pid_t worker; /* 0 for none */
        bool stale;   /* its worker has inherited something that has since changed */
        struct listening listening;
    } positions[ROLES];
    pid_t retirees[RETIREES_MAX];
    unsigned retirements;
};

/* Sets up all that does not come from the instance or its rules. */
int crew_init(struct crew *crew);

/* Ends every worker at once, and frees everything. */
void crew_free(struct crew *crew);

/* Starts a worker where one is missing or stale, and waits until it serves. */
int crew_fill(struct crew *crew);

/* Collects the workers that have ended, and reports those that should not have. */
void crew_reap(struct crew *crew);

#include "agent/crew.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/counters.h"

static const struct duty *const duties[ROLES] = {
    [ROLE_RESPONDER] = &responder_duty,
    [ROLE_OBSERVER] = &observer_duty,
    [ROLE_DECIDER] = &decider_duty,
    [ROLE_FLEET] = &fleet_duty,
};

int crew_init(struct crew *crew)
{
    pthread_mutexattr_t attributes;
    void *shared = mmap(NULL, sizeof(pthread_mutex_t), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    *crew = (struct crew){.sandbox = SANDBOX_CLOSED, .claim = -1, .link_news = -1};
    for (int role = 0; role < ROLES; role++)
        crew->positions[role].listening.fd = -1;
    crew->turn = must(shared == MAP_FAILED ? NULL : shared);
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(crew->turn, &attributes);
    if (gnutls_session_ticket_key_generate(&crew->ticket_key))
        return report_error(EIO, "cannot make a key for TLS session tickets");
    return 0;
}

static void end_worker(pid_t *worker)
{
    if (*worker && !kill(*worker, SIGKILL))
        waitpid(*worker, NULL, 0);
    *worker = 0;
}

static void forget_secrets(struct crew *crew)
{
    certificates_free(&crew->certificates);
    if (crew->ticket_key.data)
        explicit_bzero(crew->ticket_key.data, crew->ticket_key.size);
    gnutls_free(crew->ticket_key.data);
}

void crew_free(struct crew *crew)
{
    for (int role = 0; role < ROLES; role++) {
        end_worker(&crew->positions[role].worker);
        listening_close(&crew->positions[role].listening);
    }
    for (int i = 0; i < RETIREES_MAX; i++)
        end_worker(&crew->retirees[i]);
    sandbox_close(&crew->sandbox);
    liaison_free(&crew->liaison);
    forget_secrets(crew);
    munmap(crew->turn, sizeof(pthread_mutex_t));
    cleanup_close(&crew->link_news);
    cleanup_close(&crew->claim);
    live_rules_free(&crew->live);
    instance_close(&crew->instance);
}

/* In a new worker: keep only what this role needs. */
static int shed(struct crew *crew, enum role role)
{
    struct sandbox *sandbox = &crew->sandbox;

    if (role == ROLE_RESPONDER) {
        if (setns(sandbox->namespace, CLONE_NEWNET))
            return report_errno(errno, "cannot enter the responder's network namespace");
    } else {
        forget_secrets(crew);
        for (int i = 0; i < LISTENERS; i++)
            close(sandbox->listeners[i]);
        close(sandbox->queue);
    }
    if (role != ROLE_FLEET)
        liaison_free(&crew->liaison);
    close(sandbox->namespace);
    close(sandbox->steering);
    close(crew->claim);
    close(crew->link_news);
    for (enum role other = 0; other < ROLES; other++)
        if (other != role)
            cleanup_close(&crew->positions[other].listening.fd);
    return 0;
}

static void become_worker(struct crew *crew, enum role role, pid_t supervisor, int ready)
{
    struct post post;

    if (shed(crew, role) || instance_seal_rules(crew->instance))
        _exit(EXIT_FAILURE);
    post = (struct post){
        .instance = crew->instance,
        .live = crew->live,
        .listener = crew->positions[role].listening.fd,
        .sandbox = &crew->sandbox,
        .certificates = crew->certificates,
        .ticket_key = &crew->ticket_key,
        .fleet = &crew->liaison.post,
        .turn = crew->turn,
    };
    worker_run(duties[role], &post, &crew->identity, supervisor, ready);
}

static int hire(struct crew *crew, enum role role)
{
    pid_t *worker = &crew->positions[role].worker;
    pid_t supervisor = getpid();
    AUTO_CLOSE int ready = -1;
    int ends[2];
    char byte;

    if (role == ROLE_FLEET && liaison_open(&crew->liaison, crew->instance))
        return -ECHILD;
    if (pipe2(ends, O_CLOEXEC))
        return report_errno(errno, "cannot start %s", duties[role]->name);
    ready = ends[0];
    fflush(NULL);
    *worker = fork();
    if (!*worker) {
        close(ready);
        become_worker(crew, role, supervisor, ends[1]);
    }
    close(ends[1]);
    if (*worker < 0) {
        *worker = 0;
        return report_errno(errno, "cannot start %s", duties[role]->name);
    }
    if (read(ready, &byte, 1) == 1)
        return 0;
    end_worker(worker);
    return report_error(ECHILD, "%s did not start", duties[role]->name);
}

/* The listeners stay open, so whoever connects before the successor is ready only waits. */
static void retire(struct crew *crew, struct position *position)
{
    pid_t *retiree = &crew->retirees[crew->retirements++ % RETIREES_MAX];

    end_worker(retiree);
    *retiree = position->worker;
    position->worker = 0;
    worker_retire(*retiree);
}

int crew_fill(struct crew *crew)
{
    int error = 0;

    for (enum role role = 0; role < ROLES; role++) {
        struct position *position = &crew->positions[role];
        bool wanted = role == ROLE_FLEET ? crew->liaison.access.description != NULL
                                         : role != ROLE_DECIDER || position->listening.fd >= 0;

        if (position->stale && !duties[role]->retire)
            end_worker(&position->worker);
        if (position->stale && position->worker)
            retire(crew, position);
        position->stale = false;
        if (wanted && !position->worker)
            error = hire(crew, role) ?: error;
    }
    return error;
}

void crew_reap(struct crew *crew)
{
    int status;

    for (int i = 0; i < RETIREES_MAX; i++)
        if (crew->retirees[i] && waitpid(crew->retirees[i], NULL, WNOHANG))
            crew->retirees[i] = 0;
    for (enum role role = 0; role < ROLES; role++) {
        pid_t *worker = &crew->positions[role].worker;

        if (!*worker || waitpid(*worker, &status, WNOHANG) <= 0)
            continue;
        report_warning("%s died (%s); starting another", duties[role]->name,
                       WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited");
        counter_step(crew->instance, COUNTER_WORKER_CRASHES);
        *worker = 0;
    }
}

/*
 * The supervisor. It keeps root, never reads the network, and ten times a second brings its workers
 * into line with the instance: see worker.h.
 */
#include "agent/agent.h"

#include <malloc.h>

#include "agent/crew.h"
#include "agent/notify.h"
#include "datapath/file_lists.h"
#include "datapath/lifecycle.h"
#include "datapath/responder.h"
#include "datapath/rtnetlink.h"

#define TICK_NS (100 * NS_PER_MS)
#define TICKS_PER_CHORE 10
#define TICKS_FOR_SOCKETS 20

/* A socket that cannot be opened is tried again, in silence, until it can. */
static int move_sockets(struct crew *crew, bool silent)
{
    const struct settings *settings = &crew->live->ruleset->settings;
    const struct {
        enum role role;
        const struct endpoint *endpoint;
        const char *key;
    } sockets[] = {
        {ROLE_OBSERVER, &settings->metrics, "metrics"},
        {ROLE_DECIDER, &settings->decisions, "decisions"},
    };
    int error = 0;

    for (size_t i = 0; i < LENGTH_OF(sockets); i++) {
        struct position *position = &crew->positions[sockets[i].role];
        bool was_open = position->listening.fd >= 0;
        int result = listening_move(&position->listening, sockets[i].endpoint,
                                    silent ? NULL : sockets[i].key);

        position->stale |= result > 0 || (result < 0 && was_open);
        error = result < 0 ? result : error;
    }
    return error;
}

/* The workers of an agent that was killed hold its sockets until they have died too. */
static int await_sockets(struct crew *crew)
{
    for (int tick = 0; tick < TICKS_FOR_SOCKETS && move_sockets(crew, true) == -EADDRINUSE; tick++)
        usleep(TICK_NS / 1000);
    return 0;
}

static void replace_all_workers(struct crew *crew)
{
    for (int role = 0; role < ROLES; role++)
        crew->positions[role].stale = true;
}

static int apply_rules(struct crew *crew)
{
    const struct ruleset *ruleset = crew->live->ruleset;
    struct identity before = crew->identity;
    int error = worker_identity(ruleset->settings.user, &crew->identity);

    if (before.uid != crew->identity.uid)
        replace_all_workers(crew);
    crew->positions[ROLE_RESPONDER].stale |= certificates_update(&crew->certificates, ruleset);
    error = move_sockets(crew, false) ?: error;

    int fleet_changed = fleet_access_update(&crew->liaison.access, &ruleset->settings.fleet);

    crew->positions[ROLE_FLEET].stale |= fleet_changed > 0;
    error = fleet_changed < 0 ? fleet_changed : error;
    malloc_trim(0);
    return error;
}

/* An `attach` brings new programs. Under the lock it is never half done. */
static void follow_upgrade(struct crew *crew)
{
    AUTO_INSTANCE struct instance *other = NULL;
    struct instance *old = crew->instance;
    bool upgraded;

    if (instance_lock(old))
        return;
    upgraded = instance_was_upgraded(old) && !instance_open(old->name, INSTANCE_LOOK, &other);
    instance_unlock(old);
    if (!upgraded)
        return;
    instance_close(&crew->instance);
    crew->instance = TAKE(other);
    live_rules_refresh(crew->instance, &crew->live);
    sandbox_connect(&crew->sandbox, crew->instance);
    replace_all_workers(crew);
}

static int open_sandbox(struct crew *crew)
{
    crew->positions[ROLE_RESPONDER].stale = true;
    return sandbox_open(&crew->sandbox, crew->instance->name)
               ?: sandbox_connect(&crew->sandbox, crew->instance);
}

static int follow_links(struct crew *crew)
{
    if (!instance_lock(crew->instance)) {
        instance_guard_interfaces(crew->instance);
        file_lists_follow_addresses(crew->instance);
        instance_unlock(crew->instance);
        malloc_trim(0);
    }
    if (sandbox_is_linked(&crew->sandbox))
        return 0;
    report_warning("the responder's veth was deleted; making another");
    responder_withdraw(crew->instance);
    sandbox_close(&crew->sandbox);
    return open_sandbox(crew);
}

static int start(struct crew *crew, const char *instance_name)
{
    int error = instance_open(instance_name, INSTANCE_LOOK, &crew->instance);

    if (error)
        return error;
    crew->claim = instance_claim_agent(crew->instance);
    if (crew->claim < 0)
        return crew->claim;
    crew->link_news = rtnetlink_subscribe_to_links();
    if (crew->link_news < 0)
        return report_errno(crew->link_news, "cannot watch for new interfaces");
    instance_refresh_clock(crew->instance);
    return live_rules_read(crew->instance, &crew->live)
?: await_sockets(crew) ?: apply_rules(crew) ?: open_sandbox(crew) ?: follow_links(crew) ?: crew_fill(crew);
}

static int tick(struct crew *crew, bool with_chores)
{
    bool rules_changed = live_rules_refresh(crew->instance, &crew->live) > 0;
    bool links_changed = rtnetlink_has_news(crew->link_news);

    if (rules_changed) {
        follow_upgrade(crew);
        apply_rules(crew);
    }
    if (links_changed) {
        int error = follow_links(crew);

        if (error)
            return error;
    }
    if (with_chores) {
        instance_refresh_clock(crew->instance);
        move_sockets(crew, true);
        crew_reap(crew);
    }
    if (rules_changed || links_changed || with_chores)
        crew_fill(crew);
    liaison_tick(&crew->liaison, crew->instance, &crew->live->ruleset->settings.fleet);
    return 0;
}

static int supervise(struct crew *crew, const sigset_t *stop)
{
    const struct timespec pause = {.tv_nsec = TICK_NS};
    int error = 0;

    notify_service_manager("READY=1");
    for (unsigned ticks = 1; !error && sigtimedwait(stop, NULL, &pause) < 0; ticks++) {
        if (!instance_is_attached(crew->instance)) {
            report_note("the instance was detached, so the agent stops");
            break;
        }
        error = tick(crew, ticks % TICKS_PER_CHORE == 0);
    }
    notify_service_manager("STOPPING=1");
    return error;
}

sigset_t agent_block_stop_signals(void)
{
    sigset_t stop;

    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    return stop;
}

int agent_run(const char *instance_name)
{
    CLEANUP(crew_free) struct crew crew;
    int error = crew_init(&crew);
    sigset_t stop = agent_block_stop_signals();

    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);

    error = error ?: start(&crew, instance_name) ?: supervise(&crew, &stop);
    if (crew.claim >= 0)
        responder_withdraw(crew.instance);
    return error;
}

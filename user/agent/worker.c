#include "agent/worker.h"

#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/loop.h"

#define RETIRE_SIGNAL SIGUSR1
#define RETIRE_CHECK_NS (100 * NS_PER_MS)
#define RETIRE_CHECKS 350 /* longer than the datapath lets a diverted connection last */
#define NOBODY 65534

static struct {
    const struct duty *duty;
    struct event *timer;
    unsigned checks;
} worker;

int worker_identity(const char *user, struct identity *identity)
{
    const struct passwd *account = getpwnam(user ? user : "xdp429");

    if (user && !account)
        return report_error(ENOENT, "user: there is no account named '%s'", user);
    if (account && !account->pw_uid)
        return report_error(EPERM, "user: '%s' is root; name an unprivileged account", user);
    *identity = account ? (struct identity){account->pw_uid, account->pw_gid}
                        : (struct identity){NOBODY, NOBODY};
    return 0;
}

void worker_retire(pid_t pid)
{
    kill(pid, RETIRE_SIGNAL);
}

static int give_up_privileges(const struct identity *identity)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    /* Not dumpable, so that others who run as `nobody` cannot read its keys or take its maps. */
    if (setgroups(0, NULL) || setgid(identity->gid) || setuid(identity->uid) ||
        syscall(SYS_capset, &header, none) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_DUMPABLE, 0))
        return report_errno(errno, "cannot give up the agent's privileges");
    return 0;
}

static void raise_descriptor_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit))
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

static void end_when_idle(int fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    if (worker.duty->is_idle() || ++worker.checks == RETIRE_CHECKS)
        event_base_loopbreak(argument);
    else
        loop_after(worker.timer, RETIRE_CHECK_NS);
}

static void retire(int fd, short what, void *loop)
{
    (void)fd;
    (void)what;
    worker.duty->retire();
    worker.timer = loop_timer(loop, end_when_idle, loop);
    loop_after(worker.timer, RETIRE_CHECK_NS);
}

/* SIGINT and SIGTERM stay blocked: it is for the supervisor to end its workers. */
static int listen_for_retirement(struct event_base *loop)
{
    sigset_t signals;
    int fd;

    sigemptyset(&signals);
    sigaddset(&signals, RETIRE_SIGNAL);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    fd = signalfd(-1, &signals, 0);
    if (fd < 0)
        return report_errno(errno, "cannot wait for signals");
    loop_watch(loop, fd, EV_READ, retire, loop);
    return 0;
}

void worker_run(const struct duty *duty, struct post *post, const struct identity *identity,
                pid_t supervisor, int ready)
{
    worker.duty = duty;
    prctl(PR_SET_NAME, duty->name);
    raise_descriptor_limit();
    /* A change of user clears the parent-death signal, so that comes second. */
    if (give_up_privileges(identity) || prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != supervisor)
        _exit(EXIT_FAILURE);
    post->loop = must(event_base_new());
    if (listen_for_retirement(post->loop) || duty->start(post) || write(ready, "", 1) != 1)
        _exit(EXIT_FAILURE);
    close(ready);
    _exit(event_base_dispatch(post->loop) ? EXIT_FAILURE : EXIT_SUCCESS);
}

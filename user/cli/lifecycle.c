/* run, attach, agent, detach and reload. */
#include "datapath/lifecycle.h"

#include "agent/agent.h"
#include "cli/saved_plans.h"
#include "cli/source.h"
#include "cli/ssh_guard.h"
#include "datapath/status.h"

/* What `attach` and `reload` share, between loading the rules and putting them in force. */
static enum exit_status prepare(const struct invocation *invocation, struct instance *instance,
                                const struct live_rules *live, struct ruleset *ruleset)
{
    if (live)
        source_keep_interfaces(ruleset, live);
    if (!ruleset->settings.interfaces.count) {
        report_error(EINVAL, "which interface? Name it after the command, or set interfaces under "
                             "[global]; 'ip link' lists them");
        return EXIT_BAD_INPUT;
    }
    saved_plans_restore(instance, ruleset);
    ssh_guard_lists(invocation, instance);
    return exit_status_of(ssh_guard_rules(invocation, instance, ruleset, false));
}

static void tell_of_undone_tuning(const struct live_rules *before, const struct source *source)
{
    if (!before || !before->tuned)
        return;

    AUTO_FREE char *differences = source_differences(before->ruleset, source->ruleset);

    if (*differences)
        report_note("this undoes what 'set' and the like had changed; now different: %s",
                    differences);
}

static void tell_what_is_in_force(const struct instance *instance, const char *verb)
{
    AUTO_LIVE_RULES struct live_rules *live = NULL;
    struct instance_status status;

    if (live_rules_read(instance, &live) || instance_status(instance, live, &status))
        return;
    printf("%s: %zu rule%s on ", verb, live->ruleset->rule_count,
           plural(live->ruleset->rule_count));
    for (size_t i = 0; i < status.interface_count; i++) {
        fputs(i ? ", " : "", stdout);
        print_escaped(stdout, status.interfaces[i].name);
        printf(" (%s)", guard_names[status.interfaces[i].guard]);
    }
    putchar('\n');
    fflush(stdout);
}

struct attachment {
    struct instance *instance; /* still locked */
    bool was_attached;
};

static void attachment_close(struct attachment *attachment)
{
    instance_close(&attachment->instance);
}

static enum exit_status attach(const struct invocation *invocation, bool to_serve,
                               struct attachment *attachment)
{
    unsigned flags = invocation->flags[FLAG_WAIT] ? ATTACH_AWAIT_INTERFACES : 0;
    AUTO_LIVE_RULES struct live_rules *live = NULL;
    AUTO_SOURCE struct source source = {0};

    /* Before the lock: a long list should not hold up a ban, and a bad file needs no root. */
    if (source_is_named(invocation) && source_load(invocation, NULL, &source))
        return EXIT_BAD_INPUT;
    if (instance_open(invocation->instance, INSTANCE_ATTACH, &attachment->instance))
        return EXIT_FAILED;

    struct instance *instance = attachment->instance;

    attachment->was_attached = instance_is_attached(instance);
    if (attachment->was_attached && to_serve && instance_has_agent(instance))
        return exit_status_of(
            report_error(EBUSY, "it is already running: change it with 'xdp429 set' or 'xdp429 "
                                "reload', or start another with --instance NAME"));
    if (attachment->was_attached && live_rules_read(instance, &live))
        return EXIT_FAILED;
    if (!source.ruleset && source_load(invocation, live, &source))
        return EXIT_BAD_INPUT;

    enum exit_status status = prepare(invocation, instance, live, source.ruleset);

    if (status || instance_attach(instance, source.ruleset, source.path, flags))
        return status ? status : EXIT_FAILED;
    tell_of_undone_tuning(live, &source);
    tell_what_is_in_force(instance, live ? "upgraded" : "attached");
    return EXIT_DONE;
}

enum exit_status command_attach(const struct invocation *invocation)
{
    CLEANUP(attachment_close) struct attachment attachment = {0};

    return attach(invocation, false, &attachment);
}

enum exit_status command_run(const struct invocation *invocation)
{
    CLEANUP(attachment_close) struct attachment attachment = {0};

    /* One that comes during the attach is left for the agent, so that it still ends in a detach. */
    agent_block_stop_signals();

    enum exit_status status = attach(invocation, true, &attachment);

    if (status)
        return status;
    instance_unlock(attachment.instance);

    /* The workers inherit this handle too. */
    int error = instance_seal_rules(attachment.instance) ?: agent_run(invocation->instance);

    /* An agent that fails takes away only limits that it brought, and that no other agent serves.
     */
    if (!instance_is_attached(attachment.instance) ||
        (error && (attachment.was_attached || instance_has_agent(attachment.instance))))
        return exit_status_of(error);
    instance_close(&attachment.instance);

    int detached = instance_detach(invocation->instance, 0);

    if (!detached)
        puts("detached");
    return exit_status_of(error || detached == -ENOENT ? error : detached);
}

enum exit_status command_agent(const struct invocation *invocation)
{
    return exit_status_of(agent_run(invocation->instance));
}

enum exit_status command_detach(const struct invocation *invocation)
{
    int error =
        instance_detach(invocation->instance, invocation->flags[FLAG_FORGET] ? DETACH_FORGET : 0);

    if (error && error != -ENOENT)
        return EXIT_FAILED;
    puts(error ? "nothing was attached" : "detached");
    return EXIT_DONE;
}

static int find_last_file(const char *name, char **path)
{
    AUTO_INSTANCE struct instance *instance = NULL;
    AUTO_LIVE_RULES struct live_rules *live = NULL;

    if (instance_open(name, INSTANCE_LOOK, &instance) || live_rules_read(instance, &live))
        return -EIO;
    if (!live->path)
        return report_error(ENOENT, "no file was ever loaded, since these rules came from flags: "
                                    "name one with -c, or use 'xdp429 set'");
    *path = text_format("%s", live->path);
    return 0;
}

/* A failed copy or template leaves an empty file, which must not lift every limit. */
static int check_not_empty(const struct source *source)
{
    if (source->ruleset->rule_count || source->ruleset->settings.origin.line)
        return 0;
    return report_error(EINVAL, "%s has no section: to run with no rules, write [global] in it",
                        source->path);
}

enum exit_status command_reload(const struct invocation *invocation)
{
    const char *file = invocation->flags[FLAG_CONFIG];
    AUTO_INSTANCE struct instance *instance = NULL;
    AUTO_LIVE_RULES struct live_rules *live = NULL;
    AUTO_SOURCE struct source source = {0};
    AUTO_FREE char *last_file = NULL;

    if (!file && find_last_file(invocation->instance, &last_file))
        return EXIT_FAILED;
    if (source_load_file(invocation, file ? file : last_file, &source) ||
        check_not_empty(&source)) {
        report_note("nothing was changed");
        return EXIT_BAD_INPUT;
    }
    if (instance_open(invocation->instance, INSTANCE_CHANGE, &instance) ||
        live_rules_read(instance, &live))
        return EXIT_FAILED;

    enum exit_status status = prepare(invocation, instance, live, source.ruleset);

    if (status || instance_reload(instance, source.ruleset, source.path))
        return status ? status : EXIT_FAILED;
    tell_of_undone_tuning(live, &source);
    tell_what_is_in_force(instance, "reloaded");
    return EXIT_DONE;
}

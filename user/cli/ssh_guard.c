#include "cli/ssh_guard.h"

#include <unistd.h>

#include "datapath/lifecycle.h"
#include "datapath/lists.h"
#include "datapath/live.h"
#include "rules/ruleset.h"
#include "rules/values.h"

#define VARIABLE "SSH_CONNECTION"
#define MAX_ANCESTORS 64

/* Below these, typing stalls. */
#define USABLE_PACKETS_PER_SECOND 10
#define USABLE_BYTES_PER_SECOND 2000

struct session {
    struct address client;
    struct address server;
    u16 port;
};

/* The value of the first record of /proc/PID/FILE that starts with `name`, or NULL. */
static char *read_process_record(pid_t pid, const char *file, int separator, const char *name)
{
    AUTO_FCLOSE FILE *stream = fopen(short_format("/proc/%d/%s", pid, file).text, "re");
    AUTO_FREE char *record = NULL;
    size_t size = 0;

    while (stream && getdelim(&record, &size, separator, stream) > 0)
        if (!strncmp(record, name, strlen(name)))
            return text_format("%s", record + strlen(name));
    return NULL;
}

/* sudo and su strip the variable, but the login shell above them still has it. */
static char *find_variable(void)
{
    pid_t pid = getpid();

    for (int depth = 0; depth < MAX_ANCESTORS && pid > 1; depth++) {
        char *value = read_process_record(pid, "environ", '\0', VARIABLE "=");

        if (value)
            return value;

        AUTO_FREE char *parent = read_process_record(pid, "status", '\n', "PPid:");

        pid = parent ? (pid_t)strtol(parent, NULL, 10) : 0;
    }
    return NULL;
}

static bool scan_host(char *text, struct address *address)
{
    text[strcspn(text, "%")] = '\0';
    return scan_address(text, address);
}

/* The variable reads "CLIENT PORT SERVER PORT". */
static bool find_session(const struct invocation *invocation, struct session *session)
{
    AUTO_FREE char *value = invocation->flags[FLAG_FORCE] ? NULL : find_variable();
    char *rest = value;
    char *words[4];

    for (size_t i = 0; i < LENGTH_OF(words); i++)
        if (!(words[i] = strsep(&rest, " ")))
            return false;
    session->port = strtoul(words[3], NULL, 10);
    return scan_host(words[0], &session->client) && scan_host(words[2], &session->server);
}

void ssh_guard_lists(const struct invocation *invocation, struct instance *instance)
{
    struct session session;

    if (find_session(invocation, &session))
        instance_protect(instance, &session.client);
}

static bool holds(const struct prefixes *list, const struct address *address)
{
    for (size_t i = 0; i < list->count; i++)
        if (prefix_contains(&list->items[i], address))
            return true;
    return false;
}

static bool is_too_tight(const struct rule_spec *rule)
{
    double usable =
        rule->count == COUNT_BYTES ? USABLE_BYTES_PER_SECOND : USABLE_PACKETS_PER_SECOND;

    if (!rule_counts_traffic(rule))
        return !rule->limit.amount;
    return (double)rule->limit.amount * NS_PER_SECOND < usable * (double)rule->limit.window_ns;
}

/* `any` promises to spare SSH, so it may not touch the session at all. */
static const struct rule_spec *find_choking_rule(const struct ruleset *ruleset,
                                                 const struct session *session)
{
    for (const struct rule_spec *rule = ruleset->rules; rule < ruleset->rules + ruleset->rule_count;
         rule++) {
        if (rule->action == ACTION_LOG || !rule_names_port(ruleset, rule, session->port, false))
            continue;
        if (rule->addresses.count && !holds(&rule->addresses, &session->server))
            continue;
        if (rule->ports.any || is_too_tight(rule))
            return rule;
    }
    return NULL;
}

static bool is_allowed_for_good(const struct instance *instance, const struct address *client,
                                enum list_source source)
{
    struct standing standing;

    return instance_is_attached(instance) && !instance_look_up(instance, client, &standing) &&
           standing.allowed_until[source] == FOREVER;
}

static bool is_allowed_by_file(const struct ruleset *ruleset, const struct address *client)
{
    const struct client_list *allow = &ruleset->settings.allow;

    return holds(&allow->written.prefixes, client) || holds(&allow->read.prefixes, client);
}

static int refuse(const struct rule_spec *rule, const struct session *session)
{
    struct short_text client = format_address(&session->client);

    if (rule->ports.any)
        return report_error(
            EPERM,
            "rule %s would limit this SSH session, from %s: add %u to ssh-ports, or use --force",
            rule->name, client.text, session->port);
    return report_error(EPERM,
                        "rule %s would cut off this SSH session, from %s to port %u: allow that "
                        "address, or use --force",
                        rule->name, client.text, session->port);
}

int ssh_guard_rules(const struct invocation *invocation, const struct instance *instance,
                    const struct ruleset *rules, bool keeps_lists)
{
    struct session session;

    if (!find_session(invocation, &session) ||
        is_allowed_for_good(instance, &session.client, LIST_COMMAND))
        return 0;
    if (keeps_lists ? is_allowed_for_good(instance, &session.client, LIST_FILE)
                    : is_allowed_by_file(rules, &session.client))
        return 0;

    const struct rule_spec *rule = find_choking_rule(rules, &session);

    return rule ? refuse(rule, &session) : 0;
}

int ssh_guard_unallow(const struct invocation *invocation, const struct instance *instance,
                      const struct prefixes *clients)
{
    AUTO_LIVE_RULES struct live_rules *live = NULL;
    struct session session;

    if (!find_session(invocation, &session) || !holds(clients, &session.client) ||
        is_allowed_for_good(instance, &session.client, LIST_FILE))
        return 0;

    int error = live_rules_read(instance, &live);
    const struct rule_spec *rule = error ? NULL : find_choking_rule(live->ruleset, &session);

    return rule ? refuse(rule, &session) : error;
}

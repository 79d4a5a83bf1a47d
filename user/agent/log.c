#include "agent/log.h"

#include <jansson.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

#include "agent/counters.h"
#include "agent/labels.h"
#include "datapath/events.h"

static const char *const kind_names[] = {
    [EVENT_LIMITED] = "limited",
    [EVENT_QUIET_LIMITED] = "quiet_limited",
    [EVENT_BANNED] = "banned",
};

static struct {
    struct post *post;
    struct events *events;
} logger;

static void write_json(const struct client_event *event, const struct live_quota *quota,
                       const char *time, const char *client)
{
    json_t *line = must(json_pack(
        "{s:s, s:s, s:s, s:s*, s:s, s:I, s:b}", "time", time, "event", kind_names[event->kind],
        "rule", quota->rule->name, "plan", quota->plan ? quota->plan->name : NULL, "client", client,
        "seconds", (json_int_t)event->seconds, "dry_run", quota->rule->action == ACTION_LOG));

    json_dumpf(line, stdout, JSON_COMPACT);
    json_decref(line);
}

static void write_text(const struct client_event *event, const struct live_quota *quota,
                       const char *time, const char *client)
{
    printf("%s %s client=%s rule=%s", time, kind_names[event->kind], client, quota->rule->name);
    if (quota->plan)
        printf(" plan=%s", quota->plan->name);
    printf(" seconds=%u%s", event->seconds,
           quota->rule->action == ACTION_LOG ? " dry_run=true" : "");
}

/* A reader of the log that has stalled must not stall the metrics. */
static bool can_write(void)
{
    struct pollfd output = {.fd = STDOUT_FILENO, .events = POLLOUT};

    return poll(&output, 1, 0) == 1;
}

static void write_event(const struct client_event *event)
{
    const struct live_rules *live = logger.post->live;
    const struct live_quota *quota = &live->quotas[event->quota % MAX_QUOTAS];
    char stamp[sizeof("2000-01-01T00:00:00Z")];
    time_t now = time(NULL);
    struct tm parts;

    if (!quota->rule || event->kind >= LENGTH_OF(kind_names) || !can_write()) {
        counter_step(logger.post->instance, COUNTER_LINES_SKIPPED);
        return;
    }
    strftime(stamp, sizeof(stamp), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
    if (live->ruleset->settings.log_format == LOG_FORMAT_JSON)
        write_json(event, quota, stamp, label_client(quota, &event->client).text);
    else
        write_text(event, quota, stamp, label_client(quota, &event->client).text);
    putchar('\n');
    fflush(stdout);
}

int log_start(struct post *post)
{
    logger.post = post;
    return events_open(post->instance, write_event, &logger.events) ?: events_fd(logger.events);
}

void log_write(void)
{
    live_rules_refresh(logger.post->instance, &logger.post->live);
    events_visit(logger.events);
}

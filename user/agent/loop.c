#include "agent/loop.h"

#include "rules/report.h"

struct event *loop_watch(struct event_base *loop, int fd, short what, event_callback_fn callback,
                         void *argument)
{
    struct event *event = must(event_new(loop, fd, what, callback, argument));

    event_add(event, NULL);
    return event;
}

struct event *loop_timer(struct event_base *loop, event_callback_fn callback, void *argument)
{
    return must(evtimer_new(loop, callback, argument));
}

void loop_after(struct event *event, u64 delay_ns)
{
    struct timeval delay = {(time_t)(delay_ns / NS_PER_SECOND),
                            (suseconds_t)(delay_ns % NS_PER_SECOND / 1000)};

    event_add(event, &delay);
}

void loop_forget(struct event **event)
{
    if (*event)
        event_free(TAKE(*event));
}

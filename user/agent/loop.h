/* Shorthands for libevent, with times in nanoseconds. */
#pragma once

#include <event2/event.h>

#include "base.h"

/* A new event that is already waiting for `what` on `fd`. */
struct event *loop_watch(struct event_base *loop, int fd, short what, event_callback_fn callback,
                         void *argument);

/* A new timer that is not yet set. */
struct event *loop_timer(struct event_base *loop, event_callback_fn callback, void *argument);

/* Sets or moves an event's timeout. */
void loop_after(struct event *event, u64 delay_ns);

/* Frees an event, if there is one. */
void loop_forget(struct event **event);

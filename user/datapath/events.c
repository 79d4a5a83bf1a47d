#include "datapath/events.h"

#include <bpf/libbpf.h>

struct events {
    struct ring_buffer *ring;
    event_visitor visit;
};

static int take_sample(void *argument, void *sample, size_t size)
{
    const struct events *events = argument;

    if (size >= sizeof(struct client_event))
        events->visit(sample);
    return 0;
}

int events_open(const struct instance *instance, event_visitor visit, struct events **opened)
{
    AUTO_FREE struct events *events = must(calloc(1, sizeof(*events)));

    events->visit = visit;
    events->ring = ring_buffer__new(instance_map(instance, "events"), take_sample, events, NULL);
    if (!events->ring)
        return report_errno(errno, "cannot read the datapath's events");
    *opened = TAKE(events);
    return 0;
}

int events_fd(const struct events *events)
{
    return ring_buffer__epoll_fd(events->ring);
}

void events_visit(struct events *events)
{
    ring_buffer__consume(events->ring);
}

/* What the datapath has to tell: clients that began to be limited, or were banned. */
#pragma once

#include "buckets.h"
#include "datapath/instance.h"

struct events;

typedef void (*event_visitor)(const struct client_event *event);

/* An instance's events have one reader at a time. */
int events_open(const struct instance *instance, event_visitor visit, struct events **opened);

/* Readable when there is something to visit. */
int events_fd(const struct events *events);
void events_visit(struct events *events);

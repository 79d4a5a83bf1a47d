/*
 * Where packets wait under a leaky bucket, since BPF cannot hold one. They arrive down the
 * responder's veth with a ticket, and go back the same way, unchanged, when they are due.
 */
#pragma once

#include "agent/worker.h"

/* Call it with privileges, inside the sandbox. It reports nothing. */
int queue_open_socket(u32 ifindex);

void queue_start(const struct post *post);

/* Takes in nothing more, but still releases what it has. */
void queue_retire(void);
bool queue_is_empty(void);

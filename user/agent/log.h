/* One line on standard output when a client begins to be limited, or is banned. */
#pragma once

#include "agent/worker.h"

/* Returns a descriptor that is readable when there is something for log_write to write. */
int log_start(struct post *post);
void log_write(void);

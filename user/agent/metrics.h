/* The Prometheus text format. */
#pragma once

#include "datapath/live.h"

/* It writes nothing unless it succeeds. */
int metrics_write(const struct instance *instance, const struct live_rules *live, FILE *out);

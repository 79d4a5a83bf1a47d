/* Everything that bears on one client. The report is JSON, and the text is printed from that. */
#pragma once

#include <jansson.h>

#include "datapath/survey.h"

/* Of a prefix: how many of the entries and buckets inside it are shown. */
#define INSIDE_SHOWN 20

struct inspection {
    const struct instance *instance;
    const struct live_rules *live;
    struct survey *survey; /* taken only for a prefix that holds many clients */
};

/* NULL after a failure. */
json_t *inspect_report(struct inspection *inspection, const struct prefix *client);

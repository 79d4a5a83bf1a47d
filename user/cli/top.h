/* What the two faces of `top` share: the report, which is JSON, and how it is shown. */
#pragma once

#include "cli/ranking.h"
#include "cli/table.h"

/* The rates of the first report are taken over this long, so that it comes at once. */
#define FIRST_INTERVAL_NS (250 * NS_PER_MS)

struct top {
    const struct instance *instance;
    struct survey *survey;
    struct selection selection;
    u64 interval_ns;
};

/* Takes a survey. It fails once the instance is detached. */
int top_refresh(struct top *top);

/* Of the last survey; NULL after a failure. */
json_t *top_report(const struct top *top);

char *top_headline(const json_t *report);

extern const struct column top_rule_columns[];
extern const struct column top_client_columns[];

/* Until the user leaves. */
int top_on_screen(struct top *top);

/* Puts a question to the kernel's own matcher and limiter: see decision.h. */
#pragma once

#include "datapath/instance.h"

/* Each caller has one record, and so one question at a time. */
enum decision_caller {
    CALLER_AGENT,
    CALLER_CLI,
};

/*
 * Clears the caller's record, all but `head`, and returns it to be filled in. If two processes may
 * be the same caller, they must take turns from here until they have read the answer.
 */
struct decision *decision_begin(const struct instance *instance, enum decision_caller caller);

/* Leaves the answer in the record. It reports nothing. */
int decision_ask(const struct instance *instance, struct decision *decision);

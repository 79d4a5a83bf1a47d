/* Puts a question to the kernel's own matcher and limiter: see decision.h. */
#pragma once

#include "datapath/instance.h"

/*
 * Clears the one record, all but `head`, and returns it to be filled in. Processes must take turns
 * from here until they have read the answer.
 */
struct decision *decision_begin(const struct instance *instance);

/* Leaves the answer in the record. It reports nothing. */
int decision_ask(const struct instance *instance, struct decision *decision);

/* Wipes the head, whose keys and cookies must not stay in a pinned map. */
void decision_end(struct decision *decision);

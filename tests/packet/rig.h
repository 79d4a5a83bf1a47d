/* The real programs, loaded on no interface, and fed one frame at a time. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "datapath/instance.h"
#include "frame.h"

/* Runs the tests once through XDP, and once through TC. */
int rig_run_on_both_hooks(const struct CMUnitTest *tests, size_t count);

extern struct instance *rig_instance;

/* Replaces the rules, and starts every bucket and counter afresh. */
void rig_load(const char *rules);

/* Replaces the rules as `reload` does. */
void rig_reload(const char *rules);

/* Sends the frame `times` times, and returns how often it passed. Threads may share it. */
unsigned rig_send(const struct description *what, unsigned times);

u64 rig_decisions(unsigned rule, enum verdict verdict);
u64 rig_tally(enum tally tally);

/* The agent: the responder, the metrics, the decision endpoint and the log of an instance. */
#pragma once

#include <signal.h>
#include <stdio.h>

/* Holds SIGINT and SIGTERM back for agent_run to find, and returns that set. */
sigset_t agent_block_stop_signals(void);

/*
 * Serves the attached instance of this name, and returns 0 on SIGINT or SIGTERM or once the
 * instance is detached. It leaves the limits in force, and both signals blocked, so that the
 * caller may detach undisturbed. The caller must not hold the instance's command lock.
 */
int agent_run(const char *instance_name);

/* Writes what /metrics would serve. It needs no running agent. */
int agent_print_metrics(const char *instance_name, FILE *out);

/* What it takes to reach the fleet's server, and only root may have: its password, its socket. */
#pragma once

#include "rules/model.h"

struct fleet_access {
    char *password;    /* NULL for none */
    char *description; /* of the settings; NULL when there is no fleet, or no way to reach it */
};

/* Refuses settings that cannot work. A password file that only root can read earns a warning. */
int fleet_access_check(const struct fleet_settings *settings);

/* Reads the password again. Returns 1 if it or the settings have changed, 0 if not, or an error. */
int fleet_access_update(struct fleet_access *access, const struct fleet_settings *settings);
void fleet_access_free(struct fleet_access *access);

/* In the supervisor: if a worker has asked on `line`, sends it a socket connected to `path`. */
void fleet_access_serve(int line, const char *path);

/* In the worker: that socket, or a negative errno, unreported. */
int fleet_access_dial(int line);

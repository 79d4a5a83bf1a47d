/* Tells systemd, if it started us, how we are: "READY=1", say. */
#pragma once

void notify_service_manager(const char *state);

/*
 * What outlasts a detach and a reboot: the commands' allows, bans and plan members, and the secret
 * that digests keys. Each is a file in /var/lib/xdp429/NAME, or under $XDP429_STATE_DIR.
 *
 * A change is saved just before it takes effect. So a kill leaves nothing in force that a reboot
 * would undo, and running the command again finishes it.
 *
 * Trouble with these files earns a warning and never stops a limit from taking effect. A file that
 * cannot be understood is moved aside, not overwritten.
 */
#pragma once

#include "datapath/instance.h"
#include "datapath/members.h"

void saved_write_lists(const struct instance *instance, const struct entries *entries);
void saved_read_lists(const struct instance *instance, struct entries *entries);

void saved_write_members(const struct instance *instance, const struct members *members);
void saved_read_members(const struct instance *instance, struct members *members);

/* As text; the caller frees what is read, which is NULL if there are none. */
void saved_write_plans(const struct instance *instance, const char *text);
char *saved_read_plans(const struct instance *instance);

void saved_write_secret(const struct instance *instance, const struct http_digest_key *secret);
bool saved_read_secret(const struct instance *instance, struct http_digest_key *secret);

/* The agent's lines about a fleet's bans; the caller frees what is read. */
void saved_write_ledger(const struct instance *instance, const void *lines, size_t size);
void *saved_read_ledger(const struct instance *instance, size_t line_size, size_t *count);

/* Returns whether there was anything to delete. */
bool saved_forget(const struct instance *instance);

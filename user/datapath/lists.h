/* The allow and deny lists and the plans' members: those from files, and those from commands. */
#pragma once

#include "datapath/entries.h"
#include "datapath/instance.h"
#include "datapath/members.h"

/* Adds allows and bans. Each replaces an entry of the same kind for the same client. */
int instance_lists_add(struct instance *instance, const struct entry *entries, size_t count);

/*
 * Removes the commands' entries of this kind that lie within `clients`, and returns how many. For
 * LIST_DENY that includes automatic bans, and the strikes toward them are forgotten.
 */
int instance_lists_remove(struct instance *instance, enum list_kind kind,
                          const struct prefix *clients, size_t count);

/* Replaces all of the commands' allows and bans. */
int instance_lists_write(struct instance *instance, struct entries *entries);

/* Appends the entries that have not expired. */
int instance_lists_read(const struct instance *instance, enum list_source source,
                        struct entries *entries);

/* Each client leaves any other plan of the same rule that a command had put it in. */
int instance_members_add(struct instance *instance, const char *plan, const struct prefix *clients,
                         size_t count);

/* Removes what commands added within `clients`, and returns how many. */
int instance_members_remove(struct instance *instance, const char *plan,
                            const struct prefix *clients, size_t count);

/* Removes all the members of a plan that is gone. */
int instance_members_forget(struct instance *instance, const char *plan);

int instance_members_read(const struct instance *instance, struct members *members);

/* What the datapath's tables say of one client. Times that have passed read as 0. */
struct standing {
    u32 allowed_until[LIST_SOURCES];
    u32 denied_until[LIST_SOURCES];
    bool trusted_proxy;
    u16 plan_quotas[MAX_RULES]; /* by rule slot; 0 for no plan */
};

int instance_look_up(const struct instance *instance, const struct address *client,
                     struct standing *standing);

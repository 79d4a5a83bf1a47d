/*
 * Attaching, changing the rules, and detaching. Each either takes effect whole or leaves what was
 * in force. The key values in a ruleset are replaced by their digests on the way.
 */
#pragma once

#include "datapath/instance.h"
#include "rules/model.h"

enum attach_flag {
    /* An interface that does not exist yet earns a warning, and is left for the agent. */
    ATTACH_AWAIT_INTERFACES = 1 << 0,
};

/*
 * Loads this binary's programs and puts them in force, over those of an attached instance if there
 * is one. `ruleset` has had its lists read. `path` is the absolute path of its file, or NULL.
 */
int instance_attach(struct instance *instance, struct ruleset *ruleset, const char *path,
                    unsigned flags);

/* The same, but it loads programs only if the rules need one that is not loaded. */
int instance_reload(struct instance *instance, struct ruleset *ruleset, const char *path);

/*
 * Applies the ruleset of live_rules_read after its rules or plans were edited. Interfaces, lists
 * and what was read from members' files stay as they are.
 */
int instance_tune(struct instance *instance, struct ruleset *ruleset);

/*
 * Digests keys with another secret from now on. Members that are key values are read again from the
 * file last loaded. What commands added by key, and the keys' buckets, no longer match.
 */
int instance_replace_secret(struct instance *instance, const struct http_digest_key *secret);

/*
 * Guards the live rules' interfaces that have appeared, or been made anew, since they were applied.
 * Returns how many it guarded.
 */
int instance_guard_interfaces(struct instance *instance);

enum detach_flag {
    /* Also deletes the saved bans, allows, plan members and digest secret. */
    DETACH_FORGET = 1 << 0,
};

/*
 * Removes an instance of any version, and whatever an interrupted command left of one. It takes the
 * command lock itself. Returns -ENOENT, unreported, if there was nothing to remove.
 */
int instance_detach(const char *name, unsigned flags);

/*
 * Makes this handle refuse, with -EPERM, any change of the lists that would deny `client`, such as
 * the far end of the SSH session that is making it. The message suggests --force.
 */
void instance_protect(struct instance *instance, const struct address *client);

/* Call it after the wall clock steps, and now and then. It needs no lock and no privilege. */
void instance_refresh_clock(const struct instance *instance);

/* The commands, and what the command line hands them. */
#pragma once

#include "rules/section.h"

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_BAD_INPUT = 2, /* bad usage, or a bad file */
};

/* The flags that are not keys of the file. */
enum flag {
    FLAG_CONFIG,
    FLAG_WAIT,
    FLAG_FOR,
    FLAG_FROM,
    FLAG_ALL,
    FLAG_SORT,
    FLAG_LINES,
    FLAG_INTERVAL,
    FLAG_FORGET,
    FLAG_FORCE,
    FLAG_JSON,
    FLAG_INSTANCE,
    FLAG_HELP,
    FLAGS,
};

#define BIT(number) (1U << (number))
#define MANY (~0U)

/* A key of the file, given as a flag. An empty value puts the key back to its default. */
struct key_flag {
    enum section_kind kind;
    const struct key_definition *key;
    const char *value;
};

struct invocation {
    const char *instance;
    const char *flags[FLAGS]; /* each one's value; "" if it takes none, NULL if it was not given */
    struct key_flag *keys;
    size_t key_count;
    char **operands;
    size_t operand_count;
};

struct command {
    const char *name;
    const char *operands;
    const char *summary;
    enum exit_status (*run)(const struct invocation *invocation);
    unsigned least_operands;
    unsigned most_operands;
    unsigned flags;      /* bits of enum flag, beside --instance and --help */
    unsigned sections;   /* bits of enum section_kind, whose keys it takes as flags */
    const char *details; /* for its own help */
};

/* Ends with a command that has no name. */
extern const struct command commands[];

static inline enum exit_status exit_status_of(int error)
{
    return error < 0 ? EXIT_FAILED : EXIT_DONE;
}

static inline const char *plural(u64 count)
{
    return count == 1 ? "" : "s";
}

/* In lifecycle.c. */
enum exit_status command_run(const struct invocation *invocation);
enum exit_status command_attach(const struct invocation *invocation);
enum exit_status command_agent(const struct invocation *invocation);
enum exit_status command_detach(const struct invocation *invocation);
enum exit_status command_reload(const struct invocation *invocation);

/* In tune.c. */
enum exit_status command_set(const struct invocation *invocation);
enum exit_status command_unset(const struct invocation *invocation);
enum exit_status command_plan(const struct invocation *invocation);
enum exit_status command_unplan(const struct invocation *invocation);

/* In clients.c. */
enum exit_status command_allow(const struct invocation *invocation);
enum exit_status command_ban(const struct invocation *invocation);
enum exit_status command_unallow(const struct invocation *invocation);
enum exit_status command_unban(const struct invocation *invocation);
enum exit_status command_join(const struct invocation *invocation);
enum exit_status command_leave(const struct invocation *invocation);
enum exit_status command_reset(const struct invocation *invocation);

/* Each in the file of its name. */
enum exit_status command_check(const struct invocation *invocation);
enum exit_status command_rules(const struct invocation *invocation);
enum exit_status command_lists(const struct invocation *invocation);
enum exit_status command_status(const struct invocation *invocation);
enum exit_status command_top(const struct invocation *invocation);
enum exit_status command_inspect(const struct invocation *invocation);
enum exit_status command_dry_run(const struct invocation *invocation);
enum exit_status command_metrics(const struct invocation *invocation);

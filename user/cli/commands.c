/* The table that drives dispatch and help. */
#include "cli/command.h"

#define LOOKS BIT(FLAG_JSON)
#define GUARDED BIT(FLAG_FORCE)
#define ATTACHES (BIT(FLAG_CONFIG) | BIT(FLAG_WAIT) | GUARDED)
#define SETTINGS_AND_RULE (BIT(SECTION_GLOBAL) | BIT(SECTION_RULE))

#define ABOUT_SOURCES                                                                  \
    "With a rule's flags and no -c, no file is read: the flags make one rule, named\n" \
    "'default'. Interfaces and other flags override a file's [global] keys.\n"

#define ABOUT_CLIENTS                                                                    \
    "CLIENT is an address, a prefix, a key's digest (key:...), or - for key values on\n" \
    "standard input, one to a line.\n"

#define ABOUT_DEFAULTS "An empty value, as in --burst '', puts a key back to its default.\n"

/* clang-format off */
const struct command commands[] = {
    {"run", "[INTERFACE...]", "attach, and serve as the agent until stopped",
     command_run, 0, MANY, ATTACHES, SETTINGS_AND_RULE,
     ABOUT_SOURCES "SIGINT or SIGTERM detaches. A crash leaves the limits in force.\n\n"
     "  xdp429 run eth0 --port 80 --limit 100/min\n"},
    {"attach", "[INTERFACE...]", "put the limits in force, or upgrade them in place",
     command_attach, 0, MANY, ATTACHES, SETTINGS_AND_RULE,
     ABOUT_SOURCES "With neither, an attached instance keeps its file, or else its rules.\n"},
    {"agent", "", "serve the responder, metrics and decisions of what is attached",
     command_agent, 0, 0, 0, 0, "Stopping it leaves the limits in force.\n"},
    {"detach", "", "lift all limits",
     command_detach, 0, 0, BIT(FLAG_FORGET), 0, NULL},
    {"check", "[INTERFACE...]", "validate the rules without root, and say what each does",
     command_check, 0, MANY, BIT(FLAG_CONFIG) | LOOKS, SETTINGS_AND_RULE, ABOUT_SOURCES},
    {"reload", "", "apply the file last loaded, or another: all or nothing",
     command_reload, 0, 0, BIT(FLAG_CONFIG) | GUARDED, 0,
     "It undoes 'set' and 'unset'. Balances stay, and so do the bans, allows, plans and\n"
     "members that commands made.\n"},
    {"set", "RULE", "add or tune a rule, until the next reload",
     command_set, 1, 1, GUARDED, BIT(SECTION_RULE),
     ABOUT_DEFAULTS "\n  xdp429 set web --limit 200/min\n"},
    {"unset", "RULE", "remove a rule, until the next reload",
     command_unset, 1, 1, 0, 0, NULL},
    {"rules", "", "print the live rules, as a file that loads back",
     command_rules, 0, 0, LOOKS, 0, NULL},
    {"plan", "PLAN", "add or tune a plan: another limit for some clients of a rule",
     command_plan, 1, 1, 0, BIT(SECTION_PLAN),
     ABOUT_DEFAULTS "'xdp429 join' gives it members.\n\n"
     "  xdp429 plan paid --rule api --limit 50000/h\n"},
    {"unplan", "PLAN", "remove a plan",
     command_unplan, 1, 1, 0, 0, NULL},
    {"join", "PLAN CLIENT...", "make clients members of a plan",
     command_join, 1, MANY, BIT(FLAG_FROM), 0, ABOUT_CLIENTS},
    {"leave", "PLAN CLIENT...", "undo 'join'",
     command_leave, 1, MANY, BIT(FLAG_FROM), 0, ABOUT_CLIENTS},
    {"allow", "CLIENT...", "exempt clients from every rule and ban",
     command_allow, 0, MANY, BIT(FLAG_FOR) | BIT(FLAG_FROM), 0, ABOUT_CLIENTS},
    {"unallow", "CLIENT...", "undo 'allow'",
     command_unallow, 0, MANY, BIT(FLAG_FROM) | GUARDED, 0, ABOUT_CLIENTS},
    {"ban", "CLIENT...", "drop everything from clients",
     command_ban, 0, MANY, BIT(FLAG_FOR) | BIT(FLAG_FROM) | GUARDED, 0,
     ABOUT_CLIENTS "\n  xdp429 ban 203.0.113.7 --for 10m\n"},
    {"unban", "CLIENT...", "undo 'ban', and lift automatic bans",
     command_unban, 0, MANY, BIT(FLAG_FROM), 0, ABOUT_CLIENTS},
    {"lists", "", "show who is allowed, banned or in a plan",
     command_lists, 0, 0, BIT(FLAG_ALL) | LOOKS, 0, NULL},
    {"reset", "CLIENT...", "refill clients' buckets",
     command_reset, 0, MANY, 0, 0, ABOUT_CLIENTS},
    {"status", "", "show what is attached, and what it has done",
     command_status, 0, 0, LOOKS, 0, NULL},
    {"top", "[RULE]", "watch the rules and their heaviest clients",
     command_top, 0, 1, BIT(FLAG_SORT) | BIT(FLAG_LINES) | BIT(FLAG_INTERVAL) | LOOKS, 0,
     "On a terminal it is live: s or the arrows sort, r picks a rule, space pauses, and\n"
     "q quits. Piped, it prints one report as plain text.\n"},
    {"inspect", "CLIENT...", "say why a client is limited, and when it gets in again",
     command_inspect, 0, MANY, LOOKS, 0,
     ABOUT_CLIENTS "\n  xdp429 inspect 203.0.113.7\n"},
    {"dry-run", "[RULE]", "say whom the rules with 'action = log' would have limited",
     command_dry_run, 0, 1, BIT(FLAG_ALL) | LOOKS, 0,
     "For a RULE that is enforced, it says whom that has limited.\n"},
    {"metrics", "", "print what Prometheus would scrape",
     command_metrics, 0, 0, LOOKS, 0, NULL},
    {0},
};
/* clang-format on */

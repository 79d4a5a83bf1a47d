/* set, unset, plan and unplan: each edits the live rules and applies them whole. */
#include "cli/arguments.h"
#include "cli/explain.h"
#include "cli/saved_plans.h"
#include "cli/source.h"
#include "cli/ssh_guard.h"
#include "datapath/lifecycle.h"
#include "datapath/lists.h"
#include "datapath/saved.h"

struct editor {
    struct instance *instance;
    struct live_rules *live;
    struct section section; /* the one that the operand names, if `found` */
    bool found;
};

#define AUTO_EDITOR CLEANUP(editor_close)

static void editor_close(struct editor *editor)
{
    live_rules_free(&editor->live);
    instance_close(&editor->instance);
}

static int editor_open(const struct invocation *invocation, enum section_kind kind,
                       struct editor *editor)
{
    if (instance_open(invocation->instance, INSTANCE_CHANGE, &editor->instance) ||
        live_rules_read(editor->instance, &editor->live))
        return -EIO;
    editor->found =
        section_find(editor->live->ruleset, kind, invocation->operands[0], &editor->section);
    return 0;
}

/* Adds the section if it is new, and gives it the flags. */
static enum exit_status edit(const struct invocation *invocation, enum section_kind kind,
                             struct editor *editor)
{
    if (!invocation->key_count) {
        report_error(EINVAL, "say what to change, as in --limit 200/min");
        return EXIT_BAD_INPUT;
    }
    if (editor_open(invocation, kind, editor))
        return EXIT_FAILED;

    struct ruleset *ruleset = editor->live->ruleset;

    if (!editor->found && section_add(ruleset, kind, invocation->operands[0], &editor->section))
        return EXIT_BAD_INPUT;
    if (arguments_apply(invocation, &editor->section))
        return EXIT_BAD_INPUT;
    if (!source_vet(ruleset))
        return EXIT_DONE;
    if (editor->found)
        report_note("nothing was changed; to take a key away, give its flag an empty value");
    else
        report_note("no %s is named '%s', so this would have added one", section_names[kind],
                    invocation->operands[0]);
    return EXIT_BAD_INPUT;
}

static enum exit_status report_missing(enum section_kind kind, const char *name)
{
    return exit_status_of(report_error(ENOENT, "no %s is named '%s': 'xdp429 rules' shows them",
                                       section_names[kind], name));
}

enum exit_status command_set(const struct invocation *invocation)
{
    AUTO_EDITOR struct editor editor = {0};
    enum exit_status status = edit(invocation, SECTION_RULE, &editor);

    if (status)
        return status;

    struct ruleset *ruleset = editor.live->ruleset;

    if (source_check_certificates(ruleset, editor.section.fields))
        return EXIT_BAD_INPUT;
    if (ssh_guard_rules(invocation, editor.instance, ruleset, true) ||
        instance_tune(editor.instance, ruleset))
        return EXIT_FAILED;
    explain_print(&editor.section);
    return EXIT_DONE;
}

enum exit_status command_unset(const struct invocation *invocation)
{
    AUTO_EDITOR struct editor editor = {0};

    if (editor_open(invocation, SECTION_RULE, &editor))
        return EXIT_FAILED;
    if (!editor.found)
        return report_missing(SECTION_RULE, invocation->operands[0]);

    struct ruleset *ruleset = editor.live->ruleset;

    for (size_t i = 0; i < ruleset->plan_count; i++)
        if (&ruleset->rules[ruleset->plans[i].rule] == editor.section.fields)
            return exit_status_of(
                report_error(EBUSY, "rule %1$s has a plan: run 'xdp429 unplan %2$s' first",
                             editor.section.name, ruleset->plans[i].name));
    section_remove(&editor.section);
    if (ruleset_validate(ruleset) || instance_tune(editor.instance, ruleset))
        return EXIT_FAILED;
    printf("removed rule %s\n", editor.section.name);
    return EXIT_DONE;
}

enum exit_status command_plan(const struct invocation *invocation)
{
    AUTO_EDITOR struct editor editor = {0};
    enum exit_status status = edit(invocation, SECTION_PLAN, &editor);

    if (status)
        return status;

    AUTO_FREE char *before = saved_read_plans(editor.instance);

    saved_plans_update(editor.instance, &editor.section, !editor.found);
    if (instance_tune(editor.instance, editor.live->ruleset)) {
        saved_write_plans(editor.instance, before ? before : "");
        return EXIT_FAILED;
    }
    explain_print(&editor.section);
    return EXIT_DONE;
}

enum exit_status command_unplan(const struct invocation *invocation)
{
    const char *name = invocation->operands[0];
    AUTO_EDITOR struct editor editor = {0};

    if (editor_open(invocation, SECTION_PLAN, &editor))
        return EXIT_FAILED;
    if (editor.found) {
        name = editor.section.name;
        section_remove(&editor.section);
        if (instance_tune(editor.instance, editor.live->ruleset))
            return EXIT_FAILED;
    }

    bool was_saved = saved_plans_remove(editor.instance, name);

    if (!was_saved && !editor.found)
        return report_missing(SECTION_PLAN, name);
    /* The members of a file's plan wait for the reload that brings it back. */
    if (was_saved && instance_members_forget(editor.instance, name))
        return EXIT_FAILED;
    printf("removed plan %s\n", name);
    return EXIT_DONE;
}

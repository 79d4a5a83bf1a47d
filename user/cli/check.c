#include "cli/explain.h"
#include "cli/json.h"
#include "cli/source.h"

static size_t length_of(const struct client_list *list)
{
    return list->written.prefixes.count + list->written.keys.count + list->read.prefixes.count +
           list->read.keys.count;
}

static json_t *add_explanation(json_t *sections, size_t index, struct section section)
{
    json_t *object = json_array_get(sections, index);

    json_object_set_new(object, "most-admitted", json_integer((json_int_t)most_admitted(&section)));
    json_object_set_new(object, "explanation", explain(&section));
    return object;
}

static void print_as_json(const struct source *source)
{
    const struct ruleset *ruleset = source->ruleset;
    const struct settings *settings = &ruleset->settings;
    json_t *all = json_pack("{sb so s{sI sI sI}}", "valid", true, "file", json_text(source->path),
                            "entries", "allow", (json_int_t)length_of(&settings->allow), "deny",
                            (json_int_t)length_of(&settings->deny), "trusted-proxies",
                            (json_int_t)length_of(&settings->trusted_proxies));

    json_object_update_new(all, json_ruleset(ruleset));
    for (size_t i = 0; i < ruleset->rule_count; i++)
        add_explanation(json_object_get(all, "rules"), i,
                        section_of_rule(ruleset, &ruleset->rules[i]));
    for (size_t i = 0; i < ruleset->plan_count; i++) {
        const struct plan_spec *plan = &ruleset->plans[i];
        json_t *object =
            add_explanation(json_object_get(all, "plans"), i, section_of_plan(ruleset, plan));

        json_object_set_new(object, "member-count",
                            json_integer((json_int_t)length_of(&plan->members)));
    }
    print_json(all);
}

static void print_length(const char *name, const struct client_list *list)
{
    size_t length = length_of(list);

    if (length || list->files.count)
        printf("%s: %zu %s\n", name, length, length == 1 ? "entry" : "entries");
}

static void print_as_text(const struct ruleset *ruleset)
{
    for (size_t i = 0; i < ruleset->rule_count; i++) {
        struct section section = section_of_rule(ruleset, &ruleset->rules[i]);

        explain_print(&section);
    }
    for (size_t i = 0; i < ruleset->plan_count; i++) {
        struct section section = section_of_plan(ruleset, &ruleset->plans[i]);

        explain_print(&section);
        print_length("  members", &ruleset->plans[i].members);
    }
    print_length("allow", &ruleset->settings.allow);
    print_length("deny", &ruleset->settings.deny);
    print_length("trusted-proxies", &ruleset->settings.trusted_proxies);
    if (!ruleset->settings.interfaces.count)
        puts("No interface is named: give one to 'run' or 'attach'.");
    printf("ok: %zu rule%s\n", ruleset->rule_count, plural(ruleset->rule_count));
}

/* The faults go to standard error as ever, and into the JSON as well. */
static enum exit_status check_as_json(const struct invocation *invocation, struct source *source)
{
    AUTO_FREE char *messages = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&messages, &size));

    report_to(stream);

    int error = source_load(invocation, NULL, source);

    report_to(NULL);
    fclose(stream);
    fputs(messages, stderr);
    if (!error) {
        print_as_json(source);
        return EXIT_DONE;
    }
    messages[size ? size - 1 : 0] = '\0';
    print_json(json_pack("{sb ss}", "valid", false, "error", messages));
    return EXIT_BAD_INPUT;
}

enum exit_status command_check(const struct invocation *invocation)
{
    AUTO_SOURCE struct source source = {0};

    if (invocation->flags[FLAG_JSON])
        return check_as_json(invocation, &source);
    if (source_load(invocation, NULL, &source))
        return EXIT_BAD_INPUT;
    print_as_text(source.ruleset);
    return EXIT_DONE;
}

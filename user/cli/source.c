#include "cli/source.h"

#include <unistd.h>

#include "agent/certificates.h"
#include "agent/fleet_access.h"
#include "cli/arguments.h"
#include "datapath/compile.h"
#include "rules/text.h"

#define FLAGS_RULE "default"

void source_free(struct source *source)
{
    ruleset_free(&source->ruleset);
    free(source->path);
}

bool source_is_named(const struct invocation *invocation)
{
    return invocation->flags[FLAG_CONFIG] || arguments_have_keys(invocation, SECTION_RULE);
}

static int apply_arguments(const struct invocation *invocation, struct ruleset *ruleset)
{
    const struct key_definition *interfaces = key_find(SECTION_GLOBAL, "interfaces");
    struct section section = section_of_settings(ruleset);

    if (invocation->operand_count)
        section_clear(&section, interfaces);
    if (arguments_apply(invocation, &section))
        return -EINVAL;
    for (size_t i = 0; i < invocation->operand_count; i++)
        if (section_set(&section, interfaces, invocation->operands[i], "/", 0))
            return -EINVAL;
    if (!arguments_have_keys(invocation, SECTION_RULE))
        return 0;
    if (!section_find(ruleset, SECTION_RULE, FLAGS_RULE, &section) &&
        section_add(ruleset, SECTION_RULE, FLAGS_RULE, &section))
        return -EINVAL;
    return arguments_apply(invocation, &section);
}

int source_vet(struct ruleset *ruleset)
{
    return ruleset_validate(ruleset) || config_check(ruleset) ? -EINVAL : 0;
}

int source_check_certificates(const struct ruleset *ruleset, const struct rule_spec *rule)
{
    struct section section = section_of_rule(ruleset, rule);
    char problem[CERTIFICATE_PROBLEM_MAX];

    for (size_t i = 0; i < rule->tls_certs.count; i++) {
        int error = certificate_check(rule->tls_certs.items[i], rule->tls_keys.items[i], problem);

        if (error == -EACCES)
            report_warning("rule %s: %s", rule->name, problem);
        else if (error)
            return section_error(&section, "tls-cert", "%s", problem);
    }
    return 0;
}

static int finish_loading(const struct invocation *invocation, struct ruleset *ruleset)
{
    if (apply_arguments(invocation, ruleset) || source_vet(ruleset) || ruleset_read_lists(ruleset))
        return -EINVAL;
    for (size_t i = 0; i < ruleset->rule_count; i++)
        if (source_check_certificates(ruleset, &ruleset->rules[i]))
            return -EINVAL;
    return fleet_access_check(&ruleset->settings.fleet) ? -EINVAL : 0;
}

int source_load_file(const struct invocation *invocation, const char *file, struct source *source)
{
    AUTO_FREE char *directory = getcwd(NULL, 0);

    source->path = absolute_path(directory ? directory : "/", file);
    return ruleset_read(file, &source->ruleset) ? -EINVAL
                                                : finish_loading(invocation, source->ruleset);
}

int source_load(const struct invocation *invocation, const struct live_rules *live,
                struct source *source)
{
    bool is_named = source_is_named(invocation);
    const char *file = invocation->flags[FLAG_CONFIG];

    if (!is_named && live)
        file = live->path;
    else if (!is_named && (!access(DEFAULT_RULES_FILE, F_OK) || errno != ENOENT))
        file = DEFAULT_RULES_FILE;
    if (file)
        return source_load_file(invocation, file, source);
    if (!live && !invocation->operand_count && !invocation->key_count)
        return report_error(ENOENT, "there is no " DEFAULT_RULES_FILE
                                    ": name a file with -c, or give a rule, as in 'xdp429 run eth0 "
                                    "--port 80 --limit 100/min'");
    if (is_named || !live)
        source->ruleset = ruleset_new();
    else if (ruleset_parse(live->text, strlen(live->text), &source->ruleset))
        return -EINVAL;
    return finish_loading(invocation, source->ruleset);
}

void source_keep_interfaces(struct ruleset *ruleset, const struct live_rules *live)
{
    struct section from = section_of_settings(live->ruleset);
    struct section to = section_of_settings(ruleset);

    if (!ruleset->settings.interfaces.count)
        section_copy_key(&from, &to, key_find(SECTION_GLOBAL, "interfaces"));
}

static void note_if_different(FILE *out, struct section section, const struct ruleset *other,
                              bool only_if_missing)
{
    struct section twin = section_of_settings(other);

    if (!section.name || section_find(other, section.kind, section.name, &twin)) {
        AUTO_FREE char *text = section_print(&section);
        AUTO_FREE char *twins_text = section_print(&twin);

        if (only_if_missing || !strcmp(text, twins_text))
            return;
    }
    fputs(ftell(out) ? ", " : "", out);
    if (section.name)
        fprintf(out, "%s %s", section_names[section.kind], section.name);
    else
        fputs("[global]", out);
}

static void note_differences(FILE *out, const struct ruleset *one, const struct ruleset *other,
                             bool only_if_missing)
{
    note_if_different(out, section_of_settings(one), other, only_if_missing);
    for (size_t i = 0; i < one->rule_count; i++)
        note_if_different(out, section_of_rule(one, &one->rules[i]), other, only_if_missing);
    for (size_t i = 0; i < one->plan_count; i++)
        note_if_different(out, section_of_plan(one, &one->plans[i]), other, only_if_missing);
}

char *source_differences(const struct ruleset *one, const struct ruleset *other)
{
    char *text;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));

    note_differences(out, one, other, false);
    note_differences(out, other, one, true);
    return must(fclose(out) ? NULL : text);
}

#include "rules/section.h"

#include <ctype.h>
#include <stdarg.h>

#include "rules/pool.h"
#include "rules/ruleset.h"
#include "rules/text.h"
#include "rules/value_types.h"

struct section section_of_settings(const struct ruleset *ruleset)
{
    struct settings *settings = (struct settings *)&ruleset->settings;

    return (struct section){(struct ruleset *)ruleset, SECTION_GLOBAL, NULL, settings,
                            &settings->origin};
}

struct section section_of_rule(const struct ruleset *ruleset, const struct rule_spec *rule)
{
    return (struct section){(struct ruleset *)ruleset, SECTION_RULE, rule->name, (void *)rule,
                            (struct origin *)&rule->origin};
}

struct section section_of_plan(const struct ruleset *ruleset, const struct plan_spec *plan)
{
    return (struct section){(struct ruleset *)ruleset, SECTION_PLAN, plan->name, (void *)plan,
                            (struct origin *)&plan->origin};
}

bool section_find(const struct ruleset *ruleset, enum section_kind kind, const char *name,
                  struct section *section)
{
    const struct rule_spec *rule = kind == SECTION_RULE ? ruleset_find_rule(ruleset, name) : NULL;
    const struct plan_spec *plan = kind == SECTION_PLAN ? ruleset_find_plan(ruleset, name) : NULL;

    if (rule)
        *section = section_of_rule(ruleset, rule);
    if (plan)
        *section = section_of_plan(ruleset, plan);
    return rule || plan;
}

/* Names go into headers, labels and command lines as they are. */
static bool is_name(const char *name)
{
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && (at == name || !strchr("-_.", *at)))
            return false;
    return *name && strlen(name) <= NAME_LENGTH_MAX;
}

int section_add(struct ruleset *ruleset, enum section_kind kind, const char *name,
                struct section *section)
{
    const char *noun = section_names[kind];
    bool is_rule = kind == SECTION_RULE;
    size_t *count = is_rule ? &ruleset->rule_count : &ruleset->plan_count;
    size_t most = is_rule ? LENGTH_OF(ruleset->rules) : LENGTH_OF(ruleset->plans);

    if (!is_name(name))
        return report_error(EINVAL,
                            "'%.80s' cannot name a %s: use up to %d letters, digits, '-', '_' and "
                            "'.', a letter or digit first",
                            name, noun, NAME_LENGTH_MAX);
    if (section_find(ruleset, kind, name, section))
        return report_error(EINVAL, "%s '%s' is already on line %u: merge the two, or rename one",
                            noun, name, section->origin->line);
    if (*count == most)
        return report_error(EINVAL, "%s '%s' is one more than the %zu there can be", noun, name,
                            most);

    const char *copy = pool_copy(ruleset->pool, name);

    if (is_rule)
        ruleset->rules[(*count)++] = (struct rule_spec){.name = copy};
    else
        ruleset->plans[(*count)++] = (struct plan_spec){.name = copy};
    section_find(ruleset, kind, name, section);
    return 0;
}

void section_remove(const struct section *section)
{
    struct ruleset *ruleset = section->ruleset;

    if (section->kind == SECTION_RULE) {
        struct rule_spec *rule = section->fields;

        memmove(rule, rule + 1, (ruleset->rules + --ruleset->rule_count - rule) * sizeof(*rule));
    } else {
        struct plan_spec *plan = section->fields;

        memmove(plan, plan + 1, (ruleset->plans + --ruleset->plan_count - plan) * sizeof(*plan));
    }
}

static size_t index_of(const struct section *section, const struct key_definition *key)
{
    return key - section_keys[section->kind];
}

static struct field field_of(const struct section *section, const struct key_definition *key)
{
    return (struct field){key, (char *)section->fields + key->offset, section->ruleset->pool, "/"};
}

static int add_item(const struct field *field, const char *item)
{
    if (has_control_characters(item))
        return report_error(EINVAL, "%s holds a tab, a line break or another control character",
                            field->key->name);
    return field->key->type->add(field, item);
}

/* Closes up "8000 - 8010 / tcp". */
static void close_up_ports(char *text)
{
    char *to = text;

    for (const char *from = text; *from; from++) {
        size_t blanks = strspn(from, BLANKS);

        if (blanks &&
            ((from[blanks] && strchr("-/", from[blanks])) || (to > text && strchr("-/", to[-1]))))
            from += blanks - 1;
        else
            *to++ = *from;
    }
    *to = '\0';
}

static int add_items(const struct field *field, const char *value)
{
    const struct value_type *type = field->key->type;
    AUTO_FREE char *copy = text_format("%s", value);
    char *cursor = copy;
    size_t count = 0;

    if (type->form != FORM_WORDS && type->form != FORM_NAMES)
        return add_item(field, value);
    /* A whole list may be in quotes, unless a path could have a comma. */
    if (type->form == FORM_WORDS && (type != &paths_type || strstr(copy, ", ")))
        unquote(copy);
    if (type == &ports_type)
        close_up_ports(copy);
    for (char *item; (item = next_item(&cursor, type->form == FORM_WORDS ? BLANKS "," : ","));
         count++)
        if (add_item(field, item))
            return -EINVAL;
    return count ? 0 : report_error(EINVAL, "%s has no value", field->key->name);
}

int section_set(const struct section *section, const struct key_definition *key, const char *value,
                const char *directory, unsigned line)
{
    struct origin *origin = section->origin;
    struct field field = field_of(section, key);
    size_t index = index_of(section, key);

    if (!*value)
        return report_error(EINVAL, "%s has no value", key->name);
    if (origin->given[index] && !key_repeats(key))
        return report_error(EINVAL, "%s is given twice: keep one", key->name);
    if (!origin->given[index]) {
        memset(field.value, 0, key->type->size);
        origin->given[index] = true;
        origin->lines[index] = line;
    }
    field.directory = directory;
    return add_items(&field, value);
}

void section_clear(const struct section *section, const struct key_definition *key)
{
    struct field field = field_of(section, key);

    section->origin->given[index_of(section, key)] = false;
    memset(field.value, 0, key->type->size);
    if (key->fallback)
        add_item(&field, key->fallback);
}

void section_copy_key(const struct section *from, const struct section *to,
                      const struct key_definition *key)
{
    struct field field = field_of(to, key);
    size_t index = 0;

    if (!section_has(from, key->name))
        return;
    memset(field.value, 0, key->type->size);
    to->origin->given[index_of(to, key)] = true;
    for (char *item; (item = section_item(from, key, index)); index++) {
        key->type->add(&field, item);
        free(item);
    }
}

bool section_has(const struct section *section, const char *key_name)
{
    const struct key_definition *key = key_find(section->kind, key_name);

    return key && section->origin->given[index_of(section, key)];
}

unsigned section_line(const struct section *section, const char *key_name)
{
    if (!section_has(section, key_name))
        return section->origin->line;
    return section->origin->lines[index_of(section, key_find(section->kind, key_name))];
}

char *section_item(const struct section *section, const struct key_definition *key, size_t index)
{
    struct field field = field_of(section, key);

    return key->type->item(&field, index);
}

int section_error(const struct section *section, const char *key_name, const char *format, ...)
{
    REPORT_AT(section->ruleset->source, section_line(section, key_name));
    char message[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    if (!section->name)
        return report_error(EINVAL, "%s", message);
    return report_error(EINVAL, "%s %s: %s", section_names[section->kind], section->name, message);
}

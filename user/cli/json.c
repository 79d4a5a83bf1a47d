#include "cli/json.h"

#include "ranges.h"
#include "rules/value_types.h"

void print_json(json_t *value)
{
    json_dumpf(must(value), stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(value);
}

json_t *json_text(const char *text)
{
    json_t *string = text ? json_string(text) : json_null();
    AUTO_FREE char *escaped = NULL;
    size_t size;

    if (string)
        return string;

    FILE *out = must(open_memstream(&escaped, &size));

    print_escaped(out, text);
    fclose(out);
    return json_string(escaped);
}

const char *string_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

json_int_t number_in(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

json_t *json_seconds(u32 seconds)
{
    return seconds == FOREVER ? json_null() : json_integer(seconds);
}

static json_t *json_key(const struct section *section, const struct key_definition *key)
{
    const struct value_type *type = key->type;
    AUTO_FREE char *first = section_item(section, key, 0);

    if (key_repeats(key)) {
        json_t *items = json_array();

        for (char *item; (item = section_item(section, key, json_array_size(items))); free(item))
            json_array_append_new(items, json_text(item));
        return items;
    }
    if (type == &switch_type)
        return json_boolean(!strcmp(first, "yes"));
    /* These read as 0 when they are not set. */
    if (first && !key->fallback && !section_has(section, key->name) && type != &burst_type &&
        *first == '0')
        return json_null();
    if (first && (type == &number_type || type == &prefix_length_type || type == &status_type ||
                  type == &burst_type))
        return json_integer(strtoll(first, NULL, 10));
    return json_text(first);
}

json_t *json_section(struct section section)
{
    json_t *object = section.name ? json_pack("{ss}", "name", section.name) : json_object();

    for (const struct key_definition *key = section_keys[section.kind]; key->name; key++)
        json_object_set_new(object, key->name, json_key(&section, key));
    return object;
}

json_t *json_ruleset(const struct ruleset *ruleset)
{
    json_t *rules = json_array();
    json_t *plans = json_array();

    for (size_t i = 0; i < ruleset->rule_count; i++)
        json_array_append_new(rules, json_section(section_of_rule(ruleset, &ruleset->rules[i])));
    for (size_t i = 0; i < ruleset->plan_count; i++)
        json_array_append_new(plans, json_section(section_of_plan(ruleset, &ruleset->plans[i])));
    return json_pack("{so so so}", "global", json_section(section_of_settings(ruleset)), "rules",
                     rules, "plans", plans);
}

/* A ruleset as a file. */
#include "rules/ruleset.h"

#include "rules/section.h"
#include "rules/text.h"

#define LINE_WIDTH 100

static bool needs_quotes(const struct key_definition *key, const char *item)
{
    AUTO_FREE char *copy = text_format("%s", item);
    enum value_form form = key->type->form;

    use_plain_spaces(copy);
    return strcmp(trim(copy), item) != 0 || strpbrk(item, ";#\"'") ||
           (form == FORM_NAMES && strchr(item, ',')) || (form == FORM_WORDS && strpbrk(item, ", "));
}

static int print_item(FILE *out, const struct key_definition *key, const char *item)
{
    int width = 0;

    if (!needs_quotes(key, item))
        return fprintf(out, "%s", item);
    fputc('"', out);
    for (; *item; item++)
        width += fprintf(out, "%s%c", strchr("\"\\", *item) ? "\\" : "", *item);
    fputc('"', out);
    return width + 2;
}

/* A long list repeats its key on each line. */
static void print_key(FILE *out, const struct section *section, const struct key_definition *key)
{
    size_t width = 0;

    for (size_t index = 0;; index++) {
        AUTO_FREE char *item = section_item(section, key, index);

        if (width && (!item || key_is_free_text(key) || width + 2 + strlen(item) > LINE_WIDTH)) {
            fputc('\n', out);
            width = 0;
        }
        if (!item)
            return;
        width += width ? fprintf(out, ", ") : fprintf(out, "%s = ", key->name);
        width += print_item(out, key, item);
    }
}

static void print_section(FILE *out, struct section section)
{
    if (section.name)
        fprintf(out, "\n[%s %s]\n", section_names[section.kind], section.name);
    else
        fputs("[global]\n", out);
    for (const struct key_definition *key = section_keys[section.kind]; key->name; key++)
        if (section_has(&section, key->name))
            print_key(out, &section, key);
}

char *section_print(const struct section *section)
{
    char *text;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));

    print_section(out, *section);
    return must(fclose(out) ? NULL : text);
}

char *ruleset_print(const struct ruleset *ruleset)
{
    char *text;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));

    print_section(out, section_of_settings(ruleset));
    for (size_t i = 0; i < ruleset->rule_count; i++)
        print_section(out, section_of_rule(ruleset, &ruleset->rules[i]));
    for (size_t i = 0; i < ruleset->plan_count; i++)
        print_section(out, section_of_plan(ruleset, &ruleset->plans[i]));
    return must(fclose(out) ? NULL : text);
}

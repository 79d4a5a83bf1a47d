#include "rules/rules_file.h"

#include <ini.h>

#include "rules/section.h"
#include "rules/values.h"

#define SECTION_FORMS "[global], [rule NAME] or [plan NAME]"

struct parser {
    struct ruleset *ruleset;
    struct text *text;
    const char *directory;
    struct section section; /* has no ruleset before the first heading */
    bool has_settings;
    size_t indent; /* of the line being read */

    /* The list that the next line may carry on, if it is indented further or a comma led to it. */
    const struct key_definition *list;
    size_t list_indent;
    bool after_comma;

    int error;
};

static int read_heading(struct parser *parser, char *line)
{
    use_plain_spaces(line);

    size_t length = strcspn(line, "]");

    if (!line[length] || !strchr(";#", *trim(line + length + 1)))
        return report_error(EINVAL, "'%.80s' is not one of " SECTION_FORMS, line);
    line[length] = '\0';
    line = trim(line + 1);
    length = strcspn(line, BLANKS ":");

    struct short_text word = short_format("%.*s", (int)length, line);
    char *name = line + length + strspn(line + length, BLANKS ":");
    enum section_kind kind = 0;

    while (kind < SECTION_KINDS && !same_keyword(word.text, section_names[kind]))
        kind++;
    if (kind == SECTION_KINDS || (kind == SECTION_GLOBAL) != !*name)
        return report_error(EINVAL, "'[%.80s]' is not one of " SECTION_FORMS, line);
    unquote(name);
    if (kind == SECTION_GLOBAL) {
        parser->section = section_of_settings(parser->ruleset);
        if (parser->has_settings)
            return report_error(EINVAL, "[global] is already on line %u: merge the two",
                                parser->section.origin->line);
        parser->has_settings = true;
    } else if (section_add(parser->ruleset, kind, name, &parser->section)) {
        return -EINVAL;
    }
    parser->section.origin->line = parser->text->line;
    parser->list = NULL;
    return 0;
}

static int report_unknown_key(enum section_kind kind, const char *name)
{
    const struct key_definition *nearest = key_nearest(kind, name);
    AUTO_FREE char *known = NULL;
    size_t size;

    for (enum section_kind other = 0; other < SECTION_KINDS; other++)
        if (key_find(other, name))
            return report_error(EINVAL, "%s belongs under [%s%s], not in a %s section", name,
                                section_names[other], other == SECTION_GLOBAL ? "" : " NAME",
                                section_names[kind]);
    if (nearest)
        return report_error(EINVAL, "'%s' is not a key: did you mean %s?", name, nearest->name);

    FILE *out = must(open_memstream(&known, &size));

    for (const struct key_definition *key = section_keys[kind]; key->name; key++)
        fprintf(out, "%s%s", key == section_keys[kind] ? "" : ", ", key->name);
    fclose(out);
    /* A stray line in a plan is likely to be a member's secret. */
    if (kind == SECTION_PLAN)
        return report_error(EINVAL, "a plan's keys are %s; this line has none of them", known);
    return report_error(EINVAL, "'%.80s' is not a key; a %s section has %s", name,
                        section_names[kind], known);
}

/* What looks like a comment after free text could as well be part of it. */
static int cut_comment(const struct key_definition *key, char *value)
{
    char *comment = find_comment(value);
    size_t quoted = quoted_length(value);
    bool all_quoted = quoted && key_is_free_text(key) &&
                      strchr(";#", value[quoted + strspn(value + quoted, BLANKS)]);

    if (all_quoted)
        comment = value + quoted;
    if (key_is_free_text(key) && comment != value && !all_quoted) {
        if (strstr(value, " ;") || strstr(value, "\t;") || strstr(value, " # "))
            return report_error(EINVAL, "put the %s in \"quotes\", to show where a comment begins",
                                key->name);
    } else if (comment) {
        *comment = '\0';
    }
    return 0;
}

static int read_value(struct parser *parser, const struct key_definition *key, char *value)
{
    bool is_list = key->type->form == FORM_WORDS || key->type->form == FORM_NAMES;

    if (!key_is_free_text(key) && !quoted_length(value))
        use_plain_spaces(value);
    if (cut_comment(key, value))
        return -EINVAL;
    value = trim(value);
    parser->list = is_list ? key : NULL;
    parser->after_comma = *value && value[strlen(value) - 1] == ',';
    if (!is_list)
        unquote(value);
    /* An empty list of clients is harmless. An empty `path` would widen a rule to everything. */
    if (!*value && is_list && parser->section.kind == SECTION_GLOBAL)
        return 0;
    return section_set(&parser->section, key, value, parser->directory, parser->text->line);
}

static int read_pair(struct parser *parser, const char *written_name, const char *written_value)
{
    AUTO_FREE char *name = text_format("%s", written_name);
    AUTO_FREE char *value = text_format("%s", written_value);

    if (!parser->section.ruleset)
        return report_error(EINVAL, "'%.80s' comes before any " SECTION_FORMS, name);

    const struct key_definition *key = key_find(parser->section.kind, trim(name));

    if (!key)
        return report_unknown_key(parser->section.kind, trim(name));
    parser->list_indent = parser->indent;
    return read_value(parser, key, trim(value));
}

static int handle_pair(void *context, const char *section, const char *name, const char *value)
{
    struct parser *parser = context;
    REPORT_AT(parser->ruleset->source, parser->text->line);

    (void)section;
    parser->error = read_pair(parser, name, value);
    return !parser->error;
}

static bool carries_on_list(const struct parser *parser, const char *line)
{
    if (!parser->list || (!parser->after_comma && parser->indent <= parser->list_indent))
        return false;

    struct short_text word = short_format("%.*s", (int)strcspn(line, BLANKS "=:"), line);
    char after = line[strlen(word.text) + strspn(line + strlen(word.text), BLANKS)];

    return after != '=' && !key_find(parser->section.kind, word.text) &&
           (parser->after_comma || !key_nearest(parser->section.kind, word.text) || after == ':');
}

/* Returns 1 for a line of the form "key = value". */
static int read_line(struct parser *parser, char *line)
{
    REPORT_AT(parser->ruleset->source, parser->text->line);

    parser->indent = strspn(line, BLANKS);
    line = trim(line);
    if (!*line || *line == ';' || *line == '#')
        return 0;
    if (*line == '[')
        return read_heading(parser, line);
    if (carries_on_list(parser, line))
        return read_value(parser, parser->list, line);
    if (strpbrk(line, "=:"))
        return 1;
    if (parser->section.kind == SECTION_PLAN)
        return report_error(EINVAL, "this line is not of the form 'key = value'");
    return report_error(EINVAL, "'%.80s' is not of the form 'key = value'", line);
}

/* Hands inih only the pairs: it would hide empty and repeated sections, and cut long names. */
static char *next_pair(char *buffer, int size, void *context)
{
    struct parser *parser = context;

    for (char *line; !parser->error && (line = text_next_line(parser->text));) {
        int outcome = read_line(parser, line);

        if (outcome > 0) {
            snprintf(buffer, size, "%s", trim(line));
            return buffer;
        }
        parser->error = outcome;
    }
    return NULL;
}

int rules_file_parse(struct ruleset *ruleset, struct text *text, const char *directory)
{
    struct parser parser = {.ruleset = ruleset, .text = text, .directory = directory};

    ini_allow_multiline = ini_allow_inline_comments = ini_allow_bom = false;
    ini_use_stack = ini_allow_realloc = false;
    ini_max_line = ini_initial_alloc = (int)text->size + 3;
    if (ini_parse_stream(next_pair, &parser, handle_pair, &parser) && !parser.error)
        return report_error(ENOMEM, "out of memory");
    return parser.error;
}

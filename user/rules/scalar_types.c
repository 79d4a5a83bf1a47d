/* Keys that take one value. */
#include "rules/value_types.h"

#include <jansson.h>

#include "rules/pool.h"
#include "rules/text.h"
#include "rules/values.h"

static char *only(size_t index, const char *text)
{
    return index || !text ? NULL : text_format("%s", text);
}

/* Every enum of the model is as wide as a u32. */
static int keyword_add(const struct field *field, const char *item)
{
    return parse_keyword(item, field->key->words, field->value);
}

static char *keyword_item(const struct field *field, size_t index)
{
    return only(index, field->key->words[*(u32 *)field->value]);
}

const struct value_type keyword_type = {sizeof(u32), FORM_SINGLE, keyword_add, keyword_item};

static int switch_add(const struct field *field, const char *item)
{
    static const char *const words[] = {"yes", "no", "true", "false", "on", "off", "1", "0", NULL};
    u32 index;

    if (parse_keyword(item, words, &index))
        return -EINVAL;
    *(bool *)field->value = index % 2 == 0;
    return 0;
}

static char *switch_item(const struct field *field, size_t index)
{
    return only(index, *(bool *)field->value ? "yes" : "no");
}

const struct value_type switch_type = {sizeof(bool), FORM_SINGLE, switch_add, switch_item};

static int number_add(const struct field *field, const char *item)
{
    u64 number;

    if (parse_number(item, field->key->least, field->key->most, &number))
        return -EINVAL;
    *(u32 *)field->value = number;
    return 0;
}

static char *number_item(const struct field *field, size_t index)
{
    return only(index, short_format("%u", *(u32 *)field->value).text);
}

const struct value_type number_type = {sizeof(u32), FORM_SINGLE, number_add, number_item};

static int prefix_length_add(const struct field *field, const char *item)
{
    return number_add(field, item + (*item == '/'));
}

const struct value_type prefix_length_type = {sizeof(u32), FORM_SINGLE, prefix_length_add,
                                              number_item};

static int status_add(const struct field *field, const char *item)
{
    static const char *const codes[] = {"429", "503", "402", NULL};
    u32 index;

    if (parse_keyword(item, codes, &index))
        return -EINVAL;
    *(u32 *)field->value = strtoul(item, NULL, 10);
    return 0;
}

const struct value_type status_type = {sizeof(u32), FORM_SINGLE, status_add, number_item};

static int seconds_add(const struct field *field, const char *item)
{
    u32 *seconds = field->value;

    if (parse_seconds(item, seconds))
        return -EINVAL;
    if (*seconds < field->key->least || *seconds > field->key->most)
        return report_error(EINVAL, "%s '%.80s' is not from %us to %s", field->key->name, item,
                            field->key->least,
                            format_duration(field->key->most * NS_PER_SECOND).text);
    return 0;
}

static char *seconds_item(const struct field *field, size_t index)
{
    return only(index, format_duration(*(u32 *)field->value * NS_PER_SECOND).text);
}

const struct value_type seconds_type = {sizeof(u32), FORM_SINGLE, seconds_add, seconds_item};

static int limit_add(const struct field *field, const char *item)
{
    return parse_limit(item, field->value);
}

static char *limit_item(const struct field *field, size_t index)
{
    return only(index, format_limit(field->value).text);
}

const struct value_type limit_type = {sizeof(struct limit), FORM_SINGLE, limit_add, limit_item};

static int burst_add(const struct field *field, const char *item)
{
    bool bytes;

    return parse_amount(item, field->value, &bytes);
}

static char *burst_item(const struct field *field, size_t index)
{
    return only(index, format_amount(*(u64 *)field->value, false).text);
}

const struct value_type burst_type = {sizeof(u64), FORM_SINGLE, burst_add, burst_item};

static bool is_key_name(enum key kind, const char *name)
{
    if (kind != KEY_QUERY)
        return is_token(name, strlen(name));
    return *name && !strpbrk(name, " \t&=#");
}

static int key_spec_add(const struct field *field, const char *item)
{
    size_t length = strcspn(item, ": \t");
    const char *name = item + length + strspn(item + length, ": \t");
    struct key_spec *key = field->value;

    for (enum key kind = 0; key_kind_names[kind]; kind++) {
        bool named = kind != KEY_IP && kind != KEY_GLOBAL;

        if (!same_keyword(short_format("%.*s", (int)length, item).text, key_kind_names[kind]))
            continue;
        if (named ? !is_key_name(kind, name) : item[length])
            break;
        *key = (struct key_spec){kind, named ? pool_copy(field->pool, name) : NULL};
        return 0;
    }
    return report_error(
        EINVAL, "'%.80s' is not one of ip, global, header:NAME, cookie:NAME or query:NAME", item);
}

static char *key_spec_item(const struct field *field, size_t index)
{
    const struct key_spec *key = field->value;

    if (index || !key->name)
        return only(index, key_kind_names[key->kind]);
    return text_format("%s:%s", key_kind_names[key->kind], key->name);
}

const struct value_type key_spec_type = {sizeof(struct key_spec), FORM_SINGLE, key_spec_add,
                                         key_spec_item};

static int string_add(const struct field *field, const char *item)
{
    *(const char **)field->value = pool_copy(field->pool, item);
    return 0;
}

static char *string_item(const struct field *field, size_t index)
{
    return only(index, *(const char **)field->value);
}

static int word_add(const struct field *field, const char *item)
{
    if (strchr(item, ' '))
        return report_error(EINVAL, "%s '%.80s' is more than one word", field->key->name, item);
    return string_add(field, item);
}

const struct value_type word_type = {sizeof(char *), FORM_SINGLE, word_add, string_item};

static int message_add(const struct field *field, const char *item)
{
    json_t *utf8 = json_string(item);

    if (!utf8)
        return report_error(EINVAL, "'%.80s' is not UTF-8: save the file as UTF-8", item);
    json_decref(utf8);
    return string_add(field, item);
}

const struct value_type message_type = {sizeof(char *), FORM_TEXT, message_add, string_item};

static int file_add(const struct field *field, const char *item)
{
    AUTO_FREE char *path = absolute_path(field->directory, item);

    return string_add(field, path);
}

const struct value_type file_type = {sizeof(char *), FORM_SINGLE, file_add, string_item};

static int header_name_add(const struct field *field, const char *item)
{
    if (!is_token(item, strlen(item)))
        return report_error(EINVAL, "'%.80s' is not a header's name, such as X-Real-IP", item);
    return string_add(field, item);
}

const struct value_type header_name_type = {sizeof(char *), FORM_SINGLE, header_name_add,
                                            string_item};

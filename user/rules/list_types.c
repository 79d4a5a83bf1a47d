/* Keys that take several items. */
#include "rules/value_types.h"

#include <ctype.h>
#include <net/if.h>

#include "rules/list_file.h"
#include "rules/patterns.h"
#include "rules/pool.h"
#include "rules/values.h"

static int strings_item_add(const struct field *field, const char *item)
{
    strings_add(field->pool, field->value, item);
    return 0;
}

static char *strings_item(const struct field *field, size_t index)
{
    const struct strings *strings = field->value;

    return index < strings->count ? text_format("%s", strings->items[index]) : NULL;
}

static char *copy_in_case(const char *text, int (*change)(int))
{
    char *copy = text_format("%s", text);

    for (char *at = copy; *at; at++)
        *at = (char)change((unsigned char)*at);
    return copy;
}

static int interface_add(const struct field *field, const char *item)
{
    const struct strings *names = field->value;

    if (strlen(item) >= IF_NAMESIZE || strpbrk(item, "/: "))
        return report_error(EINVAL, "'%.80s' is not an interface's name: 'ip link' lists them",
                            item);
    if (strings_hold(names, item))
        return 0;
    if (names->count == MAX_INTERFACES)
        return report_error(EINVAL, "there are more than %d interfaces", MAX_INTERFACES);
    return strings_item_add(field, item);
}

const struct value_type interfaces_type = {sizeof(struct strings), FORM_WORDS, interface_add,
                                           strings_item};

static int client_add(const struct field *field, const char *item)
{
    return list_add(field->pool, field->value, item);
}

static char *prefixes_item(const struct field *field, size_t index)
{
    const struct prefixes *prefixes = field->value;

    if (index >= prefixes->count)
        return NULL;
    return text_format("%s", format_client(&prefixes->items[index]).text);
}

const struct value_type clients_type = {sizeof(struct prefixes), FORM_WORDS, client_add,
                                        prefixes_item};

static int prefix_add(const struct field *field, const char *item)
{
    if (!strncasecmp(item, DIGEST_MARK, strlen(DIGEST_MARK)))
        return report_error(EINVAL, "%s takes addresses and prefixes, not keys", field->key->name);
    return client_add(field, item);
}

const struct value_type prefixes_type = {sizeof(struct prefixes), FORM_WORDS, prefix_add,
                                         prefixes_item};

static int member_add(const struct field *field, const char *item)
{
    return members_add(field->pool, field->value, item);
}

/* Key values are never printed. */
static char *members_item(const struct field *field, size_t index)
{
    struct clients *members = field->value;

    return prefixes_item(&(struct field){.value = &members->prefixes}, index);
}

const struct value_type members_type = {sizeof(struct clients), FORM_NAMES, member_add,
                                        members_item};

static int file_add(const struct field *field, const char *item)
{
    AUTO_FREE char *path = absolute_path(field->directory, item);

    if (strstr(item, "://"))
        return report_error(EINVAL, "'%.80s' is a URL: download it, and name the file", item);
    return strings_item_add(field, path);
}

const struct value_type files_type = {sizeof(struct strings), FORM_NAMES, file_add, strings_item};

static int pattern_add(const struct field *field, const char *item,
                       int (*compile)(const char *, struct http_pattern *))
{
    struct http_pattern pattern;

    return compile(item, &pattern) ? -EINVAL : strings_item_add(field, item);
}

static int method_add(const struct field *field, const char *item)
{
    AUTO_FREE char *method = copy_in_case(item, toupper);

    for (const char *at = method; *at; at++)
        if (!isupper((unsigned char)*at) && !strchr("-_", *at))
            return report_error(EINVAL, "'%.80s' is not a method, such as GET or POST", item);
    if (!strcmp(method, "ANY") || !strcmp(method, "ALL"))
        return report_error(EINVAL, "'%s' is not a method: leave the key out to match all", item);
    return pattern_add(field, method, pattern_compile_method);
}

const struct value_type methods_type = {sizeof(struct strings), FORM_WORDS, method_add,
                                        strings_item};

static int host_add(const struct field *field, const char *item)
{
    AUTO_FREE char *host = copy_in_case(item, tolower);

    return pattern_add(field, host, pattern_compile_host);
}

const struct value_type hosts_type = {sizeof(struct strings), FORM_WORDS, host_add, strings_item};

static int path_add(const struct field *field, const char *item)
{
    return pattern_add(field, item, pattern_compile_path);
}

const struct value_type paths_type = {sizeof(struct strings), FORM_WORDS, path_add, strings_item};

static int header_add(const struct field *field, const char *item)
{
    size_t length = strcspn(item, ":");

    if (!item[length] || !is_token(item, length))
        return report_error(EINVAL, "'%.80s' is not a header, such as 'X-Docs: /limits'", item);

    const char *value = item + length + 1;
    AUTO_FREE char *header = text_format("%.*s: %s", (int)length, item, value + strspn(value, " "));

    return strings_item_add(field, header);
}

const struct value_type headers_type = {sizeof(struct strings), FORM_TEXTS, header_add,
                                        strings_item};

static void cut_ending(char *text, const char *ending)
{
    size_t length = strlen(text);

    if (length >= strlen(ending) && !strcmp(text + length - strlen(ending), ending))
        text[length - strlen(ending)] = '\0';
}

/* Brings an origin to the form in which browsers send it, if it is one. */
static bool normalise_origin(char *origin)
{
    size_t scheme = strspn(origin, "abcdefghijklmnopqrstuvwxyz+-");

    if (!scheme || strncmp(origin + scheme, "://", 3) != 0)
        return false;

    char *host = origin + scheme + 3;

    cut_ending(host, "/");
    if (!strncmp(origin, "https:", 6))
        cut_ending(host, ":443");
    else if (!strncmp(origin, "http:", 5))
        cut_ending(host, ":80");

    size_t length = strspn(host, "abcdefghijklmnopqrstuvwxyz0123456789.-_:[]");

    return length && !host[length] && host[length - 1] != ':';
}

static int origin_add(const struct field *field, const char *item)
{
    AUTO_FREE char *origin = copy_in_case(item, tolower);
    const struct strings *origins = field->value;
    bool all = !strcmp(origin, "*");

    if (!all && !normalise_origin(origin))
        return report_error(
            EINVAL, "'%.80s' is not an origin, such as https://app.example.org, or *", item);
    if (origins->count && (all || !strcmp(origins->items[0], "*")))
        return report_error(EINVAL, "* is every origin, so it stands alone");
    return strings_item_add(field, origin);
}

const struct value_type origins_type = {sizeof(struct strings), FORM_WORDS, origin_add,
                                        strings_item};

/* Whatever parses must print as text that parses, and prints the same again. */
#include <assert.h>

#include "rules/ruleset.h"
#include "rules/section.h"

static u64 digest_by_length(const void *context, const char *value, size_t size)
{
    (void)context;
    (void)value;
    return size;
}

static void check_round_trip(const char *text, size_t size)
{
    AUTO_RULESET struct ruleset *first = NULL;
    AUTO_RULESET struct ruleset *second = NULL;

    if (ruleset_parse(text, size, &first))
        return;
    ruleset_digest_keys(first, digest_by_length, NULL);

    AUTO_FREE char *printed = ruleset_print(first);
    int error = ruleset_parse(printed, strlen(printed), &second);

    assert(!error);

    AUTO_FREE char *printed_again = ruleset_print(second);

    assert(!strcmp(printed, printed_again));
}

/* The first two bytes choose a key and the rest is its value, which spares finding the syntax. */
static void check_as_value(const u8 *data, size_t size)
{
    static const char *const openings[SECTION_KINDS] = {
        "[global]\n",
        "[global]\ndecisions = 9430\n[rule r]\n",
        "[rule r]\nport = 80\nkey = query:k\nlimit = 1/s\n[plan p]\n",
    };
    enum section_kind kind = data[0] % SECTION_KINDS;
    size_t key_count = 1;

    while (section_keys[kind][key_count].name)
        key_count++;

    const char *name = section_keys[kind][data[1] % key_count].name;
    bool needs_port = kind == SECTION_RULE && strcmp(name, "port") != 0;
    bool needs_rule = kind == SECTION_PLAN && strcmp(name, "rule") != 0;
    bool needs_limit = kind != SECTION_GLOBAL && strcmp(name, "limit") != 0;
    AUTO_FREE char *text =
        text_format("%s%s%s%s%s = %.*s", openings[kind], needs_port ? "port = 80\n" : "",
                    needs_rule ? "rule = r\n" : "", needs_limit ? "limit = 9/s\n" : "", name,
                    (int)size - 2, data + 2);

    check_round_trip(text, strlen(text));
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
    REPORT_NOTHING;

    check_round_trip((const char *)data, size);
    if (size > 2)
        check_as_value(data, size);
    return 0;
}

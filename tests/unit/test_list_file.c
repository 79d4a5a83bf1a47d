/* List files, as they are published and as people keep them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "messages.h"
#include "rules/list_file.h"
#include "rules/pool.h"
#include "rules/values.h"

/* The list's clients and then its keys, each followed by a space; NULL if it was refused. */
static char *read_list(const char *content, size_t size, bool takes_keys)
{
    AUTO_FCLOSE FILE *in = fmemopen((void *)content, size, "r");
    AUTO_TEXT struct text text = {0};
    struct pool *pool = pool_new();
    struct clients clients = {0};
    char *printed = NULL;

    messages_catch();
    if (!text_read_stream(in, "list", &text) &&
        !list_parse(pool, &text, "list", takes_keys, &clients)) {
        FILE *out = open_memstream(&printed, &size);

        for (size_t i = 0; i < clients.prefixes.count; i++)
            fprintf(out, "%s ", format_client(&clients.prefixes.items[i]).text);
        for (size_t i = 0; i < clients.keys.count; i++)
            fprintf(out, "<%s> ", clients.keys.items[i]);
        fclose(out);
    }
    pool_free(pool);
    return printed;
}

static void assert_reads_as(const char *content, bool takes_keys, const char *expected)
{
    AUTO_FREE char *printed = read_list(content, strlen(content), takes_keys);

    assert_string_equal(printed ? printed : messages_caught(), expected);
}

static void assert_refused(const char *content, bool takes_keys, const char *message)
{
    AUTO_FREE char *printed = read_list(content, strlen(content), takes_keys);

    assert_null(printed);
    assert_reported(message);
}

static void published_forms_are_read(void **state)
{
    static const char *const rows[][2] = {
        {"; title\n# more\n\n192.0.2.9/24 ; SBL1\n2001:db8::1#x", "192.0.2.0/24 2001:db8::1 "},
        {"\xef\xbb\xbf"
         "192.0.2.1\r\n  192.0.2.2\t\r192.0.2.3\xc2\xa0",
         "192.0.2.1 192.0.2.2 192.0.2.3 "},
        {"192.0.2.1\t12\n\"192.0.2.2\",2027-01-02 12:00:00,scanner", "192.0.2.1 192.0.2.2 "},
        {"192.0.2.1, 192.0.2.2 192.0.2.3,192.0.2.4,", "192.0.2.1 192.0.2.2 192.0.2.3 192.0.2.4 "},
        {"192.0.2.0\t192.0.2.255\t24\t981\tEXAMPLE", "192.0.2.0/24 "},
        {"192.0.2.0 255.255.255.128\n198.51.100.0 / 24", "192.0.2.0/25 198.51.100.0/24 "},
        {"192.0.2.3 - 192.0.2.8", "192.0.2.3 192.0.2.4/30 192.0.2.8 "},
        {"192.0.2.3 - the office", "192.0.2.3 "},
        {"0.0.0.0-255.255.255.255\n::-ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff", "0.0.0.0/0 ::/0 "},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(rows); i++)
        assert_reads_as(rows[i][0], false, rows[i][1]);
}

static void a_bad_line_is_named(void **state)
{
    (void)state;
    assert_refused("192.0.2.1\r\n\r\n192.0.2.300\r\n", false,
                   "list:3: '192.0.2.300' is not an address");
    assert_refused("192.0.2.1, 192.0.2", false, "'192.0.2'");
    assert_refused("192.0.2.9-192.0.2.1", false, "list:1:");
    assert_refused("<!DOCTYPE html>", false, "list:1:");
    assert_null(read_list("\xff\xfe"
                          "1\0.\0",
                          6, false));
    assert_reported("UTF-16");
}

static void members_may_be_keys(void **state)
{
    (void)state;
    assert_reads_as(
        "# paid\nsk_a#1;b== ; Acme\n192.0.2.0/24 office\nBearer xyz\nkey:0123456789abcdef\n12345",
        true, "192.0.2.0/24 key:0123456789abcdef <sk_a#1;b==> <Bearer xyz> <12345> ");
    assert_refused("192.0.2.300", true, "'192.0.2.300'");
}

static void a_doubtful_key_is_refused_and_not_shown(void **state)
{
    static const char *const lines[] = {"secret,Acme", "secret\tAcme", "secret Acme", "secret\033"};

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(lines); i++) {
        assert_refused(lines[i], true, "list:1:");
        assert_null(strstr(messages_caught(), "secret"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(published_forms_are_read),
        cmocka_unit_test(a_bad_line_is_named),
        cmocka_unit_test(members_may_be_keys),
        cmocka_unit_test(a_doubtful_key_is_refused_and_not_shown),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

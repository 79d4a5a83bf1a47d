/* Range tables, against a plain search through the entries that they were built from. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "datapath/range_table.h"
#include "hash.h"
#include "rules/values.h"

#define ROUNDS 200
#define MOST_ENTRIES 60

static struct prefix client(const char *text)
{
    struct prefix prefix;

    assert_true(scan_client(text, &prefix));
    return prefix;
}

static u64 next_random(u64 *state)
{
    return hash_mix(*state += HASH_MULTIPLIER);
}

/* Near a few corners of the space, so that prefixes often nest, touch, and meet its ends. */
static struct prefix random_prefix(u64 *state)
{
    static const char *const corners[] = {
        "0.0.0.0", "10.1.2.3",    "255.255.255.255",
        "::",      "::1:0:0:0",   "key:00000000000000ff",
        "100::",   "2001:db8::1", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff",
    };
    struct prefix prefix = client(corners[next_random(state) % LENGTH_OF(corners)]);
    u64 cut = next_random(state) % (next_random(state) % 4 ? 12 : ADDRESS_BITS + 1);
    struct address mask = address_mask(ADDRESS_BITS - cut);

    prefix.address.low ^= next_random(state) % 512;
    return (struct prefix){address_and(&prefix.address, &mask), ADDRESS_BITS - cut};
}

static struct entries random_entries(u64 *state)
{
    struct entries entries = {0};

    for (size_t count = next_random(state) % MOST_ENTRIES; count; count--) {
        struct prefix prefix = random_prefix(state);
        struct entry entry =
            entry_of(&prefix, next_random(state) % LIST_KINDS, 1 + next_random(state) % 5);

        entry.plan = 1 + next_random(state) % 3;
        entries_add(&entries, entry);
    }
    entries_sort(&entries);
    return entries;
}

static struct range expected_range(const struct entries *entries, const struct address *address)
{
    struct prefix wanted = single_client(address);
    struct range range = {0};

    for (size_t i = 0; i < entries->count; i++) {
        const struct entry *entry = &entries->items[i];
        struct prefix prefix = entry_client(entry);

        if (!prefix_covers(&prefix, &wanted))
            continue;
        if (entry->kind == LIST_ALLOW)
            range.allowed_until = larger(range.allowed_until, entry->until);
        if (entry->kind == LIST_DENY)
            range.denied_until = larger(range.denied_until, entry->until);
        range.trusted_proxy |= entry->kind == LIST_TRUSTED_PROXY;
        range.quota = entry->plan;
    }
    return range;
}

static void tables_agree_with_a_plain_search(void **unused __attribute__((unused)))
{
    for (u64 seed = 0; seed < ROUNDS; seed++) {
        u64 state = seed;
        AUTO_ENTRIES struct entries entries = random_entries(&state);
        AUTO_IMAGE struct image image = {0};
        struct range_table list;
        struct range_table members;

        assert_int_equal(range_table_of_list(&image, &entries, &list), 0);
        assert_int_equal(range_table_of_members(&image, &entries, &members), 0);
        for (int probe = 0; probe < 500; probe++) {
            struct address address = random_prefix(&state).address;
            struct range expected = expected_range(&entries, &address);
            struct range listed = range_table_find(image.cells, &list, &address);

            assert_int_equal(listed.allowed_until, expected.allowed_until);
            assert_int_equal(listed.denied_until, expected.denied_until);
            assert_int_equal(listed.trusted_proxy, expected.trusted_proxy);
            assert_int_equal(range_table_find(image.cells, &members, &address).quota,
                             expected.quota);
        }
    }
}

static bool denies(const char *listed, const char *address)
{
    struct prefix prefix = client(listed);
    struct prefix wanted = client(address);
    AUTO_ENTRIES struct entries entries = {0};
    AUTO_IMAGE struct image image = {0};
    struct range_table table;

    entries_add(&entries, entry_of(&prefix, LIST_DENY, FOREVER));
    assert_int_equal(range_table_of_list(&image, &entries, &table), 0);
    return range_table_find(image.cells, &table, &wanted.address).denied_until;
}

static void a_prefix_holds_only_its_own_family(void **unused __attribute__((unused)))
{
    assert_true(denies("::/0", "2001:db8::1"));
    assert_true(denies("::/80", "::1"));
    assert_true(denies("0.0.0.0/0", "192.0.2.1"));
    assert_true(denies("key:00000000000000ff", "key:00000000000000ff"));
    assert_false(denies("::/0", "192.0.2.1"));
    assert_false(denies("::/8", "192.0.2.1"));
    assert_false(denies("0.0.0.0/0", "::1"));
    assert_false(denies("::/0", "key:00000000000000ff"));
    assert_false(denies("100::/64", "key:00000000000000ff"));
}

static void a_cover_agrees_with_a_plain_search(void **unused __attribute__((unused)))
{
    for (u64 seed = 0; seed < ROUNDS; seed++) {
        u64 state = seed;
        struct prefix prefixes[8];

        for (size_t i = 0; i < LENGTH_OF(prefixes); i++)
            prefixes[i] = random_prefix(&state);

        AUTO_COVER struct cover cover = cover_of(prefixes, LENGTH_OF(prefixes));

        for (int probe = 0; probe < 200; probe++) {
            struct prefix inner = random_prefix(&state);
            bool expected = false;

            for (size_t i = 0; i < LENGTH_OF(prefixes); i++)
                expected |= prefix_covers(&prefixes[i], &inner);
            assert_int_equal(cover_holds(&cover, &inner), expected);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tables_agree_with_a_plain_search),
        cmocka_unit_test(a_prefix_holds_only_its_own_family),
        cmocka_unit_test(a_cover_agrees_with_a_plain_search),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

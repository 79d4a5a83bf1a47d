/* From the text of rules to the config that the datapath reads. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "datapath/members.h"
#include "datapath/salt.h"
#include "rules/ruleset.h"
#include "rules/values.h"

#define WEB "[rule web]\nport = 80\nlimit = 10/s\n"
#define DNS "[rule dns]\nport = 53/udp\nlimit = 10/s\n"
#define API "[rule api]\nport = 8080\nlimit = 10/s\n"
#define PAID "[plan paid]\nrule = web\nlimit = 99/s\nmembers = 192.0.2.0/24\n"
#define GOLD "[plan gold]\nrule = web\nlimit = 999/s\nmembers = 192.0.2.8\n"

/* Each compile follows on from the last, as a reload does. */
struct state {
    struct ruleset *ruleset;
    struct placement placement;
    struct config config;
    struct members members;
};

static int set_up(void **state)
{
    *state = must(calloc(1, sizeof(struct state)));
    return 0;
}

static int tear_down(void **handle)
{
    struct state *state = *handle;

    ruleset_free(&state->ruleset);
    members_free(&state->members);
    free(state);
    return 0;
}

static void compile(struct state *state, const char *text)
{
    struct placement previous = state->placement;
    AUTO_MEMBERS struct members earlier = state->members;

    ruleset_free(&state->ruleset);
    memset(state, 0, sizeof(*state));
    assert_int_equal(ruleset_parse(text, strlen(text), &state->ruleset), 0);
    placement_choose(state->ruleset, &previous, &state->placement);
    assert_int_equal(config_compile(state->ruleset, &state->placement,
                                    &(struct http_digest_key){{1, 2}}, &state->config),
                     0);
    assert_int_equal(
        members_of_ruleset(state->ruleset, &state->placement, &earlier, false, &state->members), 0);
}

static u16 slot_of(const struct state *state, const char *name)
{
    const struct ruleset *ruleset = state->ruleset;

    return state->placement.rule_slots[ruleset_find_rule(ruleset, name) - ruleset->rules];
}

static u64 salt_of(struct state *state, const char *text)
{
    compile(state, text);
    return state->config.quotas[slot_of(state, "web")].salt;
}

static const struct service *tcp_service(const struct state *state, u16 port)
{
    return &state->config.services[state->config.tcp_services[port]];
}

static int rules_at(const struct service *service, enum stage stage)
{
    return service->stage_start[stage + 1] - service->stage_start[stage];
}

static void a_rule_keeps_its_slot_while_it_keeps_its_name(void **handle)
{
    struct state *state = *handle;

    compile(state, WEB DNS);

    u16 web = slot_of(state, "web");
    u16 dns = slot_of(state, "dns");

    compile(state, API DNS);
    assert_int_equal(slot_of(state, "dns"), dns);
    assert_int_not_equal(slot_of(state, "api"), dns);
    assert_int_not_equal(slot_of(state, "api"), web);
    assert_int_equal(state->config.quotas[web].salt, 0);
}

static void every_rule_can_be_replaced_at_once(void **handle)
{
    struct state *state = *handle;

    for (int round = 0; round < 2; round++) {
        AUTO_FREE char *text = NULL;
        size_t size;
        FILE *stream = open_memstream(&text, &size);

        for (int i = 0; i < MAX_RULES; i++)
            fprintf(stream, "[rule r%d-%d]\nport = %d/udp\nlimit = 1/s\n", round, i, 1000 + i);
        fclose(stream);
        compile(state, text);
        for (int slot = 0; slot < MAX_RULES; slot++)
            assert_int_not_equal(state->config.quotas[slot].salt, 0);
    }
}

static void a_salt_changes_only_with_the_meaning_of_its_buckets(void **handle)
{
    struct state *state = *handle;
    u64 salt = salt_of(state, WEB);

    assert_int_equal(salt & SALT_ASIDE_BITS, 0);
    assert_int_equal(salt_of(state, DNS "[rule WEB]\nport = 8080\nlimit = 5/min\n"), salt);
    assert_int_equal(salt_of(state, WEB "algorithm = fixed-window\n"), salt);
    assert_int_not_equal(salt_of(state, WEB "count = connections\n"), salt);
    assert_int_not_equal(salt_of(state, WEB "key = global\n"), salt);
    assert_int_not_equal(salt_of(state, WEB "ipv6-prefix = 56\n"), salt);
}

static void ports_with_the_same_rules_share_a_service(void **handle)
{
    struct state *state = *handle;

    compile(state, "[rule a]\nport = 1000-2000/tcp, 65535/tcp\nlimit = 1/s\n"
                   "[rule b]\nport = 1500/tcp\ncount = packets\nlimit = 1/s\n");
    assert_ptr_equal(tcp_service(state, 1000), tcp_service(state, 2000));
    assert_ptr_equal(tcp_service(state, 1000), tcp_service(state, 65535));
    assert_int_equal(state->config.tcp_services[999], 0);
    assert_int_equal(state->config.tcp_services[2001], 0);
    assert_false(state->config.has_udp_rules);
    assert_int_equal(rules_at(tcp_service(state, 1499), STAGE_PACKET), 0);
    assert_int_equal(rules_at(tcp_service(state, 1500), STAGE_CONNECTION), 1);
    assert_int_equal(tcp_service(state, 1500)->rules[0], slot_of(state, "b"));
    assert_int_equal(tcp_service(state, 1500)->flags, SERVICE_ANSWERS);
}

static void any_names_all_but_ssh(void **handle)
{
    struct state *state = *handle;

    compile(state, "[rule all]\nport = any\nlimit = 1/s\n" WEB);
    assert_int_equal(state->config.tcp_services[22], 0);
    assert_int_equal(rules_at(tcp_service(state, 23), STAGE_PACKET), 1);
    assert_int_equal(tcp_service(state, 80)->protocol, PROTOCOL_HTTP);
    assert_int_not_equal(state->config.udp_services[53], 0);
    assert_int_not_equal(state->config.icmp_service, 0);
    assert_int_not_equal(state->config.other_service, 0);
}

static void requests_are_read_only_in_the_clear(void **handle)
{
    struct state *state = *handle;

    compile(state, "[global]\ndecisions = 127.0.0.1:9430\n"
                   "[rule web]\nport = 80, 443\ncount = requests\nlimit = 1/s\n");
    assert_int_equal(tcp_service(state, 80)->flags, SERVICE_TRACKED | SERVICE_READ);
    assert_int_equal(tcp_service(state, 443)->flags, 0);
    assert_int_equal(rules_at(tcp_service(state, 443), STAGE_REQUEST), 1);
}

static void only_a_deep_packet_bucket_is_coarse(void **handle)
{
    struct state *state = *handle;

    compile(state, WEB DNS "[rule shallow]\nport = 54/udp\nlimit = 100000/s\nburst = 10\n");
    assert_true(state->config.quotas[slot_of(state, "dns")].coarse);
    assert_false(state->config.quotas[slot_of(state, "shallow")].coarse);
    assert_false(state->config.quotas[slot_of(state, "web")].coarse);
}

/* The limit of the plan of rule `web` that `address` is in; 0 for none. */
static u64 plan_limit(struct state *state, const char *address)
{
    AUTO_IMAGE struct image image = {0};
    struct range_table tables[MAX_RULES];
    struct prefix client;

    assert_true(scan_client(address, &client));
    entries_sort(&state->members.entries);
    assert_int_equal(members_build_tables(&state->members, &image, tables), 0);

    u16 quota =
        range_table_find(image.cells, &tables[slot_of(state, "web")], &client.address).quota;

    return quota ? state->config.quotas[quota].rate.limit : 0;
}

static void a_member_from_a_command_outlasts_its_plan(void **handle)
{
    struct state *state = *handle;
    struct prefix client;

    compile(state, WEB PAID GOLD);
    assert_true(scan_client("192.0.2.9", &client));

    struct entry joined = entry_of(&client, MEMBER_COMMAND, FOREVER);

    joined.plan = members_find_plan(&state->members, "gold");
    entries_add(&state->members.entries, joined);
    assert_int_equal(plan_limit(state, "192.0.2.7"), 99);
    assert_int_equal(plan_limit(state, "192.0.2.8"), 999);
    assert_int_equal(plan_limit(state, "192.0.2.9"), 999);
    assert_int_equal(plan_limit(state, "192.0.3.0"), 0);

    compile(state, WEB PAID);
    assert_int_equal(plan_limit(state, "192.0.2.9"), 99);

    compile(state, DNS WEB GOLD PAID);
    assert_int_equal(plan_limit(state, "192.0.2.9"), 999);
}

static void damaged_members_are_refused(void **handle)
{
    struct state *state = *handle;
    AUTO_IMAGE struct image image = {0};
    AUTO_MEMBERS struct members whole = {0};
    AUTO_MEMBERS struct members damaged = {0};

    compile(state, WEB PAID GOLD);

    size_t size = members_pack(&state->members, &image);

    assert_int_equal(members_unpack(image.cells, size, &whole), 0);
    assert_int_equal(whole.entries.count, 2);
    assert_int_equal(members_unpack(image.cells, size - 1, &damaged), -EBADMSG);
    memset((u8 *)image.cells + size - sizeof(struct entry), 0xff, sizeof(struct entry));
    assert_int_equal(members_unpack(image.cells, size, &damaged), -EBADMSG);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_rule_keeps_its_slot_while_it_keeps_its_name),
        TEST(every_rule_can_be_replaced_at_once),
        TEST(a_salt_changes_only_with_the_meaning_of_its_buckets),
        TEST(ports_with_the_same_rules_share_a_service),
        TEST(any_names_all_but_ssh),
        TEST(requests_are_read_only_in_the_clear),
        TEST(only_a_deep_packet_bucket_is_coarse),
        TEST(a_member_from_a_command_outlasts_its_plan),
        TEST(damaged_members_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

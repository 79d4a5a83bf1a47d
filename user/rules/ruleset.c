#include "rules/ruleset.h"

#include <libgen.h>

#include "rules/list_file.h"
#include "rules/pool.h"
#include "rules/rules_file.h"
#include "rules/validate.h"

struct ruleset *ruleset_new(void)
{
    struct ruleset *ruleset = must(calloc(1, sizeof(*ruleset)));

    ruleset->pool = pool_new();
    ruleset_validate(ruleset);
    return ruleset;
}

void ruleset_free(struct ruleset **ruleset)
{
    if (*ruleset)
        pool_free((*ruleset)->pool);
    free(*ruleset);
    *ruleset = NULL;
}

int ruleset_read(const char *path, struct ruleset **result)
{
    AUTO_RULESET struct ruleset *ruleset = ruleset_new();
    AUTO_FREE char *copy = text_format("%s", path);
    AUTO_TEXT struct text text = {0};

    if (text_read_file(path, &text))
        return -EINVAL;

    AUTO_FREE char *directory = realpath(dirname(copy), NULL);

    if (!directory) {
        report_errno(errno, "cannot find the directory of %s", path);
        return -EINVAL;
    }
    ruleset->source = pool_copy(ruleset->pool, path);
    if (rules_file_parse(ruleset, &text, directory))
        return -EINVAL;
    *result = TAKE(ruleset);
    return 0;
}

int ruleset_load(const char *path, struct ruleset **result)
{
    AUTO_RULESET struct ruleset *ruleset = NULL;

    if (ruleset_read(path, &ruleset) || ruleset_validate(ruleset) || ruleset_read_lists(ruleset))
        return -EINVAL;
    *result = TAKE(ruleset);
    return 0;
}

int ruleset_parse(const char *bytes, size_t size, struct ruleset **result)
{
    AUTO_RULESET struct ruleset *ruleset = ruleset_new();
    AUTO_FCLOSE FILE *stream = must(fmemopen((void *)bytes, size, "r"));
    AUTO_TEXT struct text text = {0};

    if (text_read_stream(stream, "the rules' text", &text) ||
        rules_file_parse(ruleset, &text, "/") || ruleset_validate(ruleset))
        return -EINVAL;
    *result = TAKE(ruleset);
    return 0;
}

bool clients_have_keys(const struct clients *clients)
{
    for (size_t i = 0; i < clients->prefixes.count; i++)
        if (address_is_digest(&clients->prefixes.items[i].address))
            return true;
    return clients->keys.count;
}

static int read_list(struct section section, const char *key_name, bool takes_keys,
                     struct client_list *list)
{
    REPORT_AT(section.ruleset->source, section_line(&section, key_name));

    list->read = (struct clients){0};
    for (size_t i = 0; i < list->files.count; i++) {
        const char *path = list->files.items[i];
        AUTO_TEXT struct text text = {0};

        if (text_read_file(path, &text) ||
            list_parse(section.ruleset->pool, &text, path, takes_keys, &list->read))
            return -EINVAL;
        if (!text.size)
            report_warning("%s is empty", path);
    }
    return 0;
}

int ruleset_read_lists(struct ruleset *ruleset)
{
    struct section global = section_of_settings(ruleset);
    struct settings *settings = &ruleset->settings;

    if (read_list(global, "allow-file", false, &settings->allow) ||
        read_list(global, "deny-file", false, &settings->deny) ||
        read_list(global, "trusted-proxies-file", false, &settings->trusted_proxies))
        return -EINVAL;
    for (size_t i = 0; i < ruleset->plan_count; i++) {
        struct plan_spec *plan = &ruleset->plans[i];
        struct section section = section_of_plan(ruleset, plan);

        if (read_list(section, "members-file", true, &plan->members))
            return -EINVAL;
        if (clients_have_keys(&plan->members.read) && !rule_takes_keys(&ruleset->rules[plan->rule]))
            return section_error(&section, "members-file",
                                 "the file has a line that is no address, and rule %s tells "
                                 "clients apart by address",
                                 plan->rule_name);
    }
    return members_validate(ruleset);
}

void clients_digest_keys(struct pool *pool, struct clients *clients, key_digester digest,
                         const void *context)
{
    for (size_t i = 0; i < clients->keys.count; i++) {
        char *key = (char *)clients->keys.items[i];
        struct address client = address_from_digest(digest(context, key, strlen(key)));

        prefixes_add(pool, &clients->prefixes, (struct prefix){client, ADDRESS_BITS});
        explicit_bzero(key, strlen(key));
    }
    clients->keys = (struct strings){0};
}

void ruleset_digest_keys(struct ruleset *ruleset, key_digester digest, const void *context)
{
    for (size_t i = 0; i < ruleset->plan_count; i++) {
        clients_digest_keys(ruleset->pool, &ruleset->plans[i].members.written, digest, context);
        clients_digest_keys(ruleset->pool, &ruleset->plans[i].members.read, digest, context);
    }
}

struct rule_spec *ruleset_find_rule(const struct ruleset *ruleset, const char *name)
{
    for (size_t i = 0; i < ruleset->rule_count; i++)
        if (!strcasecmp(ruleset->rules[i].name, name))
            return (struct rule_spec *)&ruleset->rules[i];
    return NULL;
}

struct plan_spec *ruleset_find_plan(const struct ruleset *ruleset, const char *name)
{
    for (size_t i = 0; i < ruleset->plan_count; i++)
        if (!strcasecmp(ruleset->plans[i].name, name))
            return (struct plan_spec *)&ruleset->plans[i];
    return NULL;
}

static bool ranges_hold(const struct ports *ports, u16 port, bool udp)
{
    for (size_t i = 0; i < ports->count; i++) {
        const struct port_range *range = &ports->ranges[i];

        if (range->first <= port && port <= range->last && udp == (range->protocol == PROTOCOL_UDP))
            return true;
    }
    return false;
}

bool rule_names_port(const struct ruleset *ruleset, const struct rule_spec *rule, u16 port,
                     bool udp)
{
    if (!rule->ports.any)
        return ranges_hold(&rule->ports, port, udp);
    return udp ? rule_counts_traffic(rule)
               : !ranges_hold(&ruleset->settings.ssh_ports, port, false);
}

bool rule_names_protocol(const struct rule_spec *rule, enum protocol protocol)
{
    for (size_t i = 0; i < rule->ports.count; i++)
        if (rule->ports.ranges[i].protocol == protocol)
            return true;
    return false;
}

bool rule_can_answer(const struct rule_spec *rule)
{
    if (rule_counts_traffic(rule))
        return false;
    return rule->count == COUNT_REQUESTS || rule->tls_certs.count ||
           rule_names_protocol(rule, PROTOCOL_HTTP);
}

struct prefix rule_client_prefix(const struct rule_spec *rule, const struct address *client)
{
    u32 length = address_is_digest(client) ? ADDRESS_BITS
                 : address_is_ipv4(client) ? IPV4_OFFSET_BITS + rule->ipv4_prefix
                                           : rule->ipv6_prefix;
    struct address mask = address_mask(length);

    return (struct prefix){address_and(client, &mask), length};
}

#include "datapath/services.h"

#include "rules/ruleset.h"

struct builder {
    const struct ruleset *ruleset;
    const u16 *slots;
    struct config *config;
    u16 service_count;
};

static enum stage stage_of(enum count count)
{
    switch (count) {
    case COUNT_REQUESTS:
        return STAGE_REQUEST;
    case COUNT_CONNECTIONS:
        return STAGE_CONNECTION;
    case COUNT_OPEN_CONNECTIONS:
        return STAGE_OPEN;
    default:
        return STAGE_PACKET;
    }
}

static u8 flags_for(const struct rule_spec *rule, enum protocol protocol)
{
    enum stage stage = stage_of(rule->count);
    bool tcp = protocol != PROTOCOL_UDP && protocol != PROTOCOL_OTHER;
    bool queues = rule->algorithm == ALGORITHM_LEAKY_BUCKET && rule->action != ACTION_LOG;
    u8 flags = (rule->ban_seconds ? SERVICE_BANS : 0) | (queues ? SERVICE_QUEUES : 0);

    if (stage == STAGE_REQUEST && rule->action != ACTION_LOG &&
        (rule->methods.count || rule->hosts.count || rule->paths.count ||
         rule->key.kind >= KEY_HEADER || rule->action == ACTION_DROP || queues))
        flags |= SERVICE_SELECTS;
    if (stage == STAGE_REQUEST)
        return protocol == PROTOCOL_HTTP ? flags | SERVICE_TRACKED | SERVICE_READ : flags;
    if (stage != STAGE_PACKET && (rule->action == ACTION_REJECT || queues))
        flags |= SERVICE_ANSWERS;
    if (tcp && (stage == STAGE_OPEN || rule->key.kind == KEY_GLOBAL))
        flags |= SERVICE_TRACKED;
    return flags;
}

static int report_too_many_open(const struct ruleset *ruleset, const struct rule_spec *rule)
{
    REPORT_AT(ruleset->source, rule->origin.line);

    return report_error(E2BIG,
                        "with rule %s, more than %d rules count the open connections of one port",
                        rule->name, MAX_OPEN_RULES);
}

/* Returns the index of the service that has the `chosen` rules, adding it if it is new. */
static int service_for(struct builder *builder, const bool *chosen, enum protocol protocol)
{
    struct service *services = builder->config->services;
    struct service service = {.protocol = protocol};

    for (enum stage stage = 0; stage < STAGES; stage++) {
        service.stage_start[stage] = service.stage_start[STAGES];
        for (size_t i = 0; i < builder->ruleset->rule_count; i++) {
            const struct rule_spec *rule = &builder->ruleset->rules[i];

            if (!chosen[i] || stage_of(rule->count) != stage)
                continue;
            if (stage == STAGE_OPEN &&
                service.stage_start[STAGES] - service.stage_start[stage] == MAX_OPEN_RULES)
                return report_too_many_open(builder->ruleset, rule);
            service.rules[service.stage_start[STAGES]++] = builder->slots[i];
            service.flags |= flags_for(rule, protocol);
        }
    }
    if (!service.stage_start[STAGES])
        return 0;
    for (u16 i = 1; i < builder->service_count; i++) {
        if (!memcmp(&services[i], &service, sizeof(service)))
            return i;
    }
    if (builder->service_count == MAX_SERVICES)
        return report_error(E2BIG,
                            "the rules' ports overlap in more than %d different ways; "
                            "let more rules name the same ports",
                            MAX_SERVICES - 1);
    services[builder->service_count] = service;
    return builder->service_count++;
}

/* One rule may call a port tcp, and another know that it is http. */
static enum protocol tcp_protocol(const struct ruleset *ruleset, u16 port)
{
    for (size_t i = 0; i < ruleset->rule_count; i++) {
        const struct ports *ports = &ruleset->rules[i].ports;

        for (size_t j = 0; j < ports->count; j++) {
            const struct port_range *range = &ports->ranges[j];

            if ((range->protocol == PROTOCOL_HTTP || range->protocol == PROTOCOL_HTTPS) &&
                range->first <= port && port <= range->last)
                return range->protocol;
        }
    }
    return PROTOCOL_TCP;
}

static void mark_edges(const struct ports *ports, bool *edges)
{
    for (size_t i = 0; i < ports->count; i++)
        edges[ports->ranges[i].first] = edges[ports->ranges[i].last + 1] = true;
}

static int compile_ports(struct builder *builder, bool udp, u16 *services, bool *has_rules)
{
    const struct ruleset *ruleset = builder->ruleset;
    /* The ports whose rules may differ from those of the port before. */
    bool edges[PORTS + 1] = {true};
    int service = 0;

    mark_edges(&ruleset->settings.ssh_ports, edges);
    for (size_t i = 0; i < ruleset->rule_count; i++)
        mark_edges(&ruleset->rules[i].ports, edges);

    for (u32 port = 0; port < PORTS; port++) {
        if (edges[port]) {
            bool chosen[MAX_RULES] = {0};

            for (size_t i = 0; i < ruleset->rule_count; i++)
                chosen[i] = rule_names_port(ruleset, &ruleset->rules[i], port, udp);
            service =
                service_for(builder, chosen, udp ? PROTOCOL_UDP : tcp_protocol(ruleset, port));
            if (service < 0)
                return service;
            *has_rules |= service != 0;
        }
        services[port] = service;
    }
    return 0;
}

static int compile_portless(struct builder *builder, bool icmp, u16 *service)
{
    bool chosen[MAX_RULES] = {0};

    for (size_t i = 0; i < builder->ruleset->rule_count; i++) {
        const struct rule_spec *rule = &builder->ruleset->rules[i];

        chosen[i] = stage_of(rule->count) == STAGE_PACKET &&
                    (rule->ports.any || (icmp && rule->ports.icmp));
    }

    int index = service_for(builder, chosen, PROTOCOL_OTHER);

    if (index < 0)
        return index;
    *service = index;
    return 0;
}

int services_compile(const struct ruleset *ruleset, const u16 *slots, struct config *config)
{
    struct builder builder = {ruleset, slots, config, .service_count = 1};
    int error = compile_ports(&builder, false, config->tcp_services, &config->has_tcp_rules);

    if (!error)
        error = compile_ports(&builder, true, config->udp_services, &config->has_udp_rules);
    if (!error)
        error = compile_portless(&builder, true, &config->icmp_service);
    if (!error)
        error = compile_portless(&builder, false, &config->other_service);
    return error;
}

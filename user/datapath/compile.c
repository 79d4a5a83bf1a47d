#include "datapath/compile.h"

#include <ctype.h>

#include "datapath/clock.h"
#include "datapath/salt.h"
#include "datapath/services.h"
#include "rules/patterns.h"
#include "rules/rate.h"
#include "rules/reply_text.h"
#include "rules/ruleset.h"

#define COARSE_TICKS 4

static u64 salt_add_name(u64 salt, const char *name)
{
    AUTO_FREE char *folded = must(strdup(name));

    for (char *letter = folded; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return salt_add_text(salt, folded);
}

static u64 finish_salt(u64 salt)
{
    return larger(salt & ~SALT_ASIDE_BITS, SALT_ASIDE_BITS + 1);
}

/* All that gives a bucket its meaning, and nothing that a meter can take over, such as the limit.
 */
static u64 rule_salt(const struct rule_spec *rule)
{
    u64 salt = salt_add_name(0, rule->name);

    salt = salt_add(salt_add(salt, rule->count), rule->key.kind);
    return finish_salt(salt_add(salt_add(salt, rule->ipv4_prefix), rule->ipv6_prefix));
}

static u64 plan_salt(const struct rule_spec *rule, const struct plan_spec *plan)
{
    return finish_salt(salt_add(salt_add_name(rule_salt(rule), plan->name), plan->shared));
}

static size_t index_of(const u64 *tenants, size_t room, u64 tenant)
{
    size_t index = 0;

    while (index < room && tenants[index] != tenant)
        index++;
    return index;
}

/* Gives each of `names` one of `room` places. */
static void place(const u64 *names, size_t count, const u64 *previous, size_t room, u64 *tenants,
                  u16 *places)
{
    for (size_t i = 0; i < count; i++) {
        places[i] = index_of(previous, room, names[i]);
        if (places[i] < room)
            tenants[places[i]] = names[i];
    }
    for (size_t i = 0; i < count; i++) {
        /* Packets in flight may still count toward a place that was just given up. */
        for (size_t vacant = 0; places[i] == room && vacant < room; vacant++) {
            if (!tenants[vacant] && !previous[vacant])
                places[i] = vacant;
        }
        if (places[i] == room)
            places[i] = index_of(tenants, room, 0);
        tenants[places[i]] = names[i];
    }
}

void placement_choose(const struct ruleset *ruleset, const struct placement *previous,
                      struct placement *placement)
{
    u64 rules[MAX_RULES] = {0};
    u64 plans[MAX_PLANS] = {0};

    *placement = (struct placement){0};
    for (size_t i = 0; i < ruleset->rule_count; i++)
        rules[i] = finish_salt(salt_add_name(0, ruleset->rules[i].name));
    for (size_t i = 0; i < ruleset->plan_count; i++)
        plans[i] = finish_salt(salt_add_name(0, ruleset->plans[i].name));
    place(rules, ruleset->rule_count, previous->tenants, MAX_RULES, placement->tenants,
          placement->rule_slots);
    place(plans, ruleset->plan_count, previous->tenants + MAX_RULES, MAX_PLANS,
          placement->tenants + MAX_RULES, placement->plan_quotas);
    for (size_t i = 0; i < ruleset->plan_count; i++)
        placement->plan_quotas[i] += MAX_RULES;
}

struct compiler {
    struct config *config;
    const struct http_digest_key *secret;
    size_t destination_count;
    size_t pattern_count;
};

/* Twice the time, for debt and for the sliding window's second half. */
static u16 fill_periods(const struct rate *rate)
{
    if (!rate->capacity)
        return 0;

    wide periods = ((wide)2 * rate->capacity * rate->window_ns / rate->limit >> PERIOD_SHIFT) + 2;

    return periods <= MAX_FILL_PERIODS ? periods : 0;
}

static bool is_coarse(const struct rule_spec *rule, const struct rate *rate)
{
    return rule_counts_traffic(rule) && rate->algorithm == ALGORITHM_TOKEN_BUCKET &&
           (wide)rate->burst * rate->window_ns >=
               (wide)COARSE_TICKS * kernel_tick_ns() * rate->limit;
}

/* The quota of `plan`, or of `rule` itself when that is NULL. */
static int compile_quota(struct compiler *compiler, const struct rule_spec *rule,
                         const struct plan_spec *plan, u16 slot, u16 index)
{
    struct config *config = compiler->config;
    struct quota *quota = &config->quotas[index];
    const struct limit *limit = plan ? &plan->limit : &rule->limit;
    const struct reply_options *reply = plan ? &plan->reply : &rule->reply;
    int error = 0;

    if (rule->count == COUNT_OPEN_CONNECTIONS)
        quota->rate.limit = limit->amount;
    else
        error = rate_compile(&quota->rate, rule->algorithm, limit->amount, limit->window_ns,
                             plan ? plan->burst : rule->burst);
    if (error)
        return error;
    quota->salt = plan ? plan_salt(rule, plan) : rule_salt(rule);
    quota->rule = slot;
    quota->shared = rule->key.kind == KEY_GLOBAL || (plan && plan->shared);
    quota->fill_periods = fill_periods(&quota->rate);
    quota->coarse = is_coarse(rule, &quota->rate);
    if (reply->cors_origins.count)
        interest_want(&config->interest, HTTP_WANT_ORIGIN);
    return reply_compile(&config->replies[index], &config->origins, compiler->secret, rule, plan);
}

static int compile_destinations(struct compiler *compiler, const struct prefixes *addresses,
                                struct run *run)
{
    if (compiler->destination_count + addresses->count > MAX_DESTINATIONS)
        return report_error(E2BIG, "the rules name more than %d addresses in all",
                            MAX_DESTINATIONS);
    *run = (struct run){compiler->destination_count, addresses->count};
    for (size_t i = 0; i < addresses->count; i++)
        compiler->config->destinations[compiler->destination_count++] = addresses->items[i];
    return 0;
}

typedef int (*pattern_compiler)(const char *text, struct http_pattern *pattern);

static int compile_patterns(struct compiler *compiler, const struct strings *texts,
                            pattern_compiler compile, unsigned wants, struct run *run)
{
    int error = 0;

    if (compiler->pattern_count + texts->count > MAX_PATTERNS)
        return report_error(E2BIG, "the rules name more than %d methods, hosts and paths in all",
                            MAX_PATTERNS);
    if (texts->count)
        interest_want(&compiler->config->interest, wants);
    *run = (struct run){compiler->pattern_count, texts->count};
    for (size_t i = 0; !error && i < texts->count; i++)
        error = compile(texts->items[i], &compiler->config->patterns[compiler->pattern_count++]);
    return error;
}

static int compile_key(struct compiler *compiler, const struct key_spec *key, struct rule *rule)
{
    static const enum http_place places[] = {
        [KEY_HEADER] = HTTP_IN_HEADER,
        [KEY_COOKIE] = HTTP_IN_COOKIE,
        [KEY_QUERY] = HTTP_IN_QUERY,
    };
    int source =
        key->name ? interest_add_source(&compiler->config->interest, places[key->kind], key->name)
                  : 0;

    if (source < 0)
        return source;
    rule->key = key->kind;
    rule->key_source = source;
    return 0;
}

static int compile_rule(struct compiler *compiler, const struct rule_spec *spec, u16 slot)
{
    struct rule *rule = &compiler->config->rules[slot];

    *rule = (struct rule){
        .ipv4_mask = address_mask(IPV4_OFFSET_BITS + spec->ipv4_prefix),
        .ipv6_mask = address_mask(spec->ipv6_prefix),
        .count = spec->count,
        .action = spec->action,
        .has_certificate = spec->tls_certs.count,
        .fleet = spec->scope == SCOPE_FLEET,
        .retry_jitter_seconds = spec->reply.retry_jitter_seconds,
        .ban_seconds = spec->ban_seconds,
    };

    int error = compile_key(compiler, &spec->key, rule);

    if (!error)
        error = compile_destinations(compiler, &spec->addresses, &rule->destinations);
    if (!error)
        error =
            compile_patterns(compiler, &spec->methods, pattern_compile_method, 0, &rule->methods);
    if (!error)
        error = compile_patterns(compiler, &spec->hosts, pattern_compile_host, HTTP_WANT_HOST,
                                 &rule->hosts);
    if (!error)
        error = compile_patterns(compiler, &spec->paths, pattern_compile_path, HTTP_WANT_PATH,
                                 &rule->paths);
    if (!error && spec->ban_seconds)
        error = rate_compile(&rule->ban_after, ALGORITHM_TOKEN_BUCKET, spec->ban_after.amount,
                             spec->ban_after.window_ns, 0);
    return error ? error : compile_quota(compiler, spec, NULL, slot, slot);
}

static int compile_settings(struct compiler *compiler, const struct settings *settings)
{
    struct config *config = compiler->config;

    interest_init(&config->interest, compiler->secret);
    if (settings->reply.cors_origins.count)
        interest_want(&config->interest, HTTP_WANT_ORIGIN);

    int error = interest_set_client_header(&config->interest, settings->client_header);

    return error ? error
                 : reply_compile_denied(&config->denied_reply, &config->origins, compiler->secret,
                                        &settings->reply);
}

int config_compile(const struct ruleset *ruleset, const struct placement *placement,
                   const struct http_digest_key *secret, struct config *config)
{
    REPORT_AT(ruleset->source, 0);
    struct compiler compiler = {.config = config, .secret = secret};
    int error = compile_settings(&compiler, &ruleset->settings);

    for (size_t i = 0; !error && i < ruleset->rule_count; i++) {
        REPORT_AT(ruleset->source, ruleset->rules[i].origin.line);

        error = compile_rule(&compiler, &ruleset->rules[i], placement->rule_slots[i]);
    }
    for (size_t i = 0; !error && i < ruleset->plan_count; i++) {
        const struct plan_spec *plan = &ruleset->plans[i];
        REPORT_AT(ruleset->source, plan->origin.line);

        error = compile_quota(&compiler, &ruleset->rules[plan->rule], plan,
                              placement->rule_slots[plan->rule], placement->plan_quotas[i]);
    }
    if (!error)
        error = services_compile(ruleset, placement->rule_slots, config);
    return error ? -EINVAL : 0;
}

int config_check(const struct ruleset *ruleset)
{
    AUTO_FREE struct config *config = must(calloc(1, sizeof(*config)));
    struct placement placement;

    placement_choose(ruleset, &(struct placement){0}, &placement);
    return config_compile(ruleset, &placement, &(struct http_digest_key){0}, config);
}

u64 digest_with_secret(const void *secret, const char *value, size_t size)
{
    AUTO_FREE char *text = must(strndup(value, size));
    u64 digest = pattern_key_digest(secret, text);

    explicit_bzero(text, strlen(text));
    return digest;
}

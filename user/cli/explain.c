#include "cli/explain.h"

#include <stdarg.h>

#include "cli/json.h"
#include "rules/rate.h"
#include "rules/ruleset.h"
#include "rules/values.h"

#define ITEMS_SHOWN 8

/* Sentences, the last of which may be unfinished. */
struct story {
    json_t *sentences;
    FILE *out;
    char *text;
    size_t size;
};

PRINTF_LIKE(2) static void say(struct story *story, const char *format, ...)
{
    va_list arguments;

    if (!story->out)
        story->out = must(open_memstream(&story->text, &story->size));
    va_start(arguments, format);
    vfprintf(story->out, format, arguments);
    va_end(arguments);
}

static void full_stop(struct story *story)
{
    say(story, ".");
    fclose(TAKE(story->out));
    json_array_append_new(story->sentences, json_text(story->text));
    free(story->text);
}

/* Says `lead` and a key's items, if it has any. */
static void say_items(struct story *story, const char *lead, const struct section *section,
                      const char *key_name)
{
    const struct key_definition *key = key_find(section->kind, key_name);

    for (size_t i = 0; i <= ITEMS_SHOWN; i++) {
        AUTO_FREE char *item = section_item(section, key, i);

        if (item)
            say(story, "%s%s", i ? ", " : lead, i < ITEMS_SHOWN ? item : "and more");
    }
}

static void say_amount(struct story *story, const struct rule_spec *rule, u64 amount)
{
    const char *noun =
        rule->count == COUNT_OPEN_CONNECTIONS ? "open connections" : count_names[rule->count];

    if (rule->count == COUNT_BYTES)
        say(story, "%s", format_amount(amount, true).text);
    else
        say(story, "%llu %.*s", amount, (int)strlen(noun) - (amount == 1), noun);
}

static void say_limit(struct story *story, const struct rule_spec *rule, const struct limit *limit)
{
    static const char *const units[][2] = {
        {"1s", "a second"}, {"1m", "a minute"}, {"1h", "an hour"}, {"1d", "a day"}};
    struct short_text window = format_duration(limit->window_ns);

    say_amount(story, rule, limit->amount);
    for (size_t i = 0; i < LENGTH_OF(units); i++) {
        if (!strcmp(window.text, units[i][0])) {
            say(story, " %s", units[i][1]);
            return;
        }
    }
    if (limit->window_ns)
        say(story, " every %s", window.text);
}

static void say_who(struct story *story, const struct rule_spec *rule)
{
    if (rule->key.kind == KEY_GLOBAL)
        say(story, "All clients together get ");
    else if (rule->ports.none)
        say(story, "Each client that an application names gets ");
    else if (rule->key.name)
        say(story, "Each value of the %s %s gets ",
            rule->key.kind == KEY_QUERY ? "query parameter" : key_kind_names[rule->key.kind],
            rule->key.name);
    else if (rule->ipv4_prefix == 32)
        say(story, "Each IPv4 address and IPv6 /%u gets ", rule->ipv6_prefix);
    else
        say(story, "Each IPv4 /%u and IPv6 /%u gets ", rule->ipv4_prefix, rule->ipv6_prefix);
}

static void say_where(struct story *story, const struct section *section,
                      const struct rule_spec *rule)
{
    struct section settings = section_of_settings(section->ruleset);

    if (rule->ports.any) {
        say(story,
            rule_counts_traffic(rule) ? " on every port and protocol" : " on every TCP port");
        if (section->ruleset->settings.ssh_ports.count)
            say_items(story, " but SSH's ", &settings, "ssh-ports");
    } else if (!rule->ports.none) {
        say_items(story,
                  !rule->ports.count      ? " of "
                  : rule->ports.count > 1 ? " across ports "
                                          : " on port ",
                  section, "port");
    }
    say_items(story, ", to ", section, "address");
    say_items(story, ", with method ", section, "method");
    say_items(story, ", for host ", section, "host");
    say_items(story, ", at or below ", section, "path");
    if (rule->scope == SCOPE_FLEET)
        say(story, ", shared by the whole fleet");
}

/* The section is valid, so this cannot fail. */
static struct rate rate_of(const struct rule_spec *rule, const struct limit *limit, u64 burst)
{
    struct rate rate;

    rate_compile(&rate, rule->algorithm, limit->amount, limit->window_ns, burst);
    return rate;
}

static u64 most_of(const struct rule_spec *rule, const struct limit *limit, u64 burst)
{
    if (rule->count == COUNT_OPEN_CONNECTIONS)
        return limit->amount;

    struct rate rate = rate_of(rule, limit, burst);

    return rate_most_per_window(&rate);
}

u64 most_admitted(const struct section *section)
{
    const struct plan_spec *plan = section->fields;
    const struct rule_spec *rule = section->fields;

    if (section->kind == SECTION_PLAN)
        return most_of(&section->ruleset->rules[plan->rule], &plan->limit, plan->burst);
    return most_of(rule, &rule->limit, rule->burst);
}

static void say_most(struct story *story, const struct rule_spec *rule, const struct limit *limit,
                     u64 burst)
{
    bool bytes = rule->count == COUNT_BYTES;

    if (rule->count == COUNT_OPEN_CONNECTIONS || !limit->amount)
        return;
    say(story, "At most ");
    say_amount(story, rule, most_of(rule, limit, burst));
    say(story, " in any %s: ", format_duration(limit->window_ns).text);
    switch (rule->algorithm) {
    case ALGORITHM_TOKEN_BUCKET:
        say(story, "a burst of %s at once, plus the refill", format_amount(burst, bytes).text);
        break;
    case ALGORITHM_FIXED_WINDOW:
        say(story, "the count restarts on the UTC clock, and a full limit fits on each side");
        break;
    case ALGORITHM_SLIDING_WINDOW:
        say(story, "the estimate takes the last window's traffic as even, so only a burst at its "
                   "very end comes near that");
        break;
    case ALGORITHM_SLIDING_LOG:
        say(story, "the count is exact");
        break;
    case ALGORITHM_LEAKY_BUCKET:
        say(story, "they pass evenly spaced, while up to %llu wait their turn",
            rate_of(rule, limit, burst).burst);
        break;
    }
    full_stop(story);
}

static void say_refusal(struct story *story, const struct rule_spec *rule)
{
    bool some_reset = rule_names_protocol(rule, PROTOCOL_TCP) ||
                      (rule_names_protocol(rule, PROTOCOL_HTTPS) && rule->count != COUNT_REQUESTS &&
                       !rule->tls_certs.count);

    if (rule->action == ACTION_LOG)
        say(story, "This is a dry run: the excess is counted and logged, and nothing is refused");
    else if (rule->action == ACTION_DROP)
        say(story, "The excess is dropped");
    else if (rule_can_answer(rule))
        say(story, "The excess gets HTTP %u%s", rule->reply.status,
            some_reset ? " on http, and a reset where it cannot be answered" : "");
    else
        say(story, "The excess gets a TCP reset%s",
            rule_names_protocol(rule, PROTOCOL_HTTPS)
                ? ", since there is no tls-cert to answer with"
                : "");
    full_stop(story);
    if (!rule->ban_seconds || rule->action == ACTION_LOG)
        return;
    say(story, "Refusals past %s earn a ban from these ports for %s",
        format_limit(&rule->ban_after).text,
        format_duration(rule->ban_seconds * NS_PER_SECOND).text);
    full_stop(story);
}

static void say_caveats(struct story *story, const struct settings *settings,
                        const struct rule_spec *rule)
{
    const struct client_list *proxies = &settings->trusted_proxies;

    if (rule->key.name && !rule->ports.none) {
        say(story, "A request without it is limited by its address");
        full_stop(story);
    }
    if (rule->count == COUNT_REQUESTS && rule_names_protocol(rule, PROTOCOL_HTTPS)) {
        say(story,
            "On https it counts only the requests that a proxy asks the decision endpoint about");
        full_stop(story);
    }
    if (rule->count != COUNT_REQUESTS &&
        (proxies->written.prefixes.count || proxies->files.count)) {
        say(story, "It cannot see past a trusted proxy, since only requests name their client: "
                   "what comes through one is not limited");
        full_stop(story);
    }
}

static void tell_of_rule(struct story *story, const struct section *section)
{
    const struct rule_spec *rule = section->fields;

    say_who(story, rule);
    say_limit(story, rule, &rule->limit);
    say_where(story, section, rule);
    full_stop(story);
    say_most(story, rule, &rule->limit, rule->burst);
    say_refusal(story, rule);
    say_caveats(story, &section->ruleset->settings, rule);
}

static void tell_of_plan(struct story *story, const struct section *section)
{
    const struct plan_spec *plan = section->fields;
    const struct rule_spec *rule = &section->ruleset->rules[plan->rule];

    say(story, "Under rule %s, %s ", rule->name,
        plan->shared ? "its members together get" : "each member gets");
    say_limit(story, rule, &plan->limit);
    say(story, " instead");
    full_stop(story);
    say_most(story, rule, &plan->limit, plan->burst);
}

json_t *explain(const struct section *section)
{
    struct story story = {.sentences = json_array()};

    if (section->kind == SECTION_PLAN)
        tell_of_plan(&story, section);
    else
        tell_of_rule(&story, section);
    return story.sentences;
}

void explain_print(const struct section *section)
{
    AUTO_JSON json_t *sentences = explain(section);

    printf("%s %s\n", section_names[section->kind], section->name);
    for (size_t i = 0; i < json_array_size(sentences); i++) {
        fputs("  ", stdout);
        print_escaped(stdout, json_string_value(json_array_get(sentences, i)));
        putchar('\n');
    }
}

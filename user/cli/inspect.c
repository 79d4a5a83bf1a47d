#include "cli/inspect.h"

#include <time.h>

#include "cli/json.h"
#include "cli/operands.h"
#include "cli/output.h"

#define INDENT "  "

static bool is(const json_t *object, const char *member, const char *text)
{
    return !strcmp(string_in(object, member) ?: "", text);
}

static bool has(const json_t *object, const char *member)
{
    return !json_is_null(json_object_get(object, member));
}

static struct short_text time_in(const json_t *object, const char *member)
{
    return format_time_left((u32)number_in(object, member));
}

static void print_return(const json_t *report)
{
    time_t moment = time(NULL) + number_in(report, "retry-after");
    struct short_text clock;
    struct tm parts;

    if (!has(report, "retry-after")) {
        puts("It stays out until that is changed.");
        return;
    }
    strftime(clock.text, sizeof(clock.text), "%F %T %Z", localtime_r(&moment, &parts));
    printf("It gets in again in %s, at %s.\n", time_in(report, "retry-after").text, clock.text);
}

static bool waits_for_a_close(const json_t *report)
{
    const json_t *buckets = json_object_get(report, "buckets");

    for (size_t i = 0; i < json_array_size(buckets); i++) {
        const json_t *rule = json_object_get(json_array_get(buckets, i), "rule");

        if (is(report, "rule", string_in(rule, "name")))
            return is(report, "state", "limited") && has(report, "retry-after") &&
                   is(rule, "count", count_names[COUNT_OPEN_CONNECTIONS]);
    }
    return false;
}

static void print_verdict(const json_t *report)
{
    static const struct {
        const char *state;
        const char *words;
        bool is_out;
    } verdicts[] = {
        {"admitted", "is not limited now", false},
        {"partly-limited", "holds clients that are limited or banned", false},
        {"limited", "is limited", true},
        {"banned", "is banned", true},
        {"denied", "is on the deny list", true},
        {"allowed", "is on the allow list, so no rule or ban applies to it", false},
        {"trusted-proxy", "is a trusted proxy: the clients that it names are judged instead",
         false},
    };
    size_t i = 0;

    while (!is(report, "state", verdicts[i].state))
        i++;
    printf("%s %s", string_in(report, "client"), verdicts[i].words);
    if (verdicts[i].is_out && has(report, "rule"))
        printf(" by rule %s", string_in(report, "rule"));
    puts(".");
    if (waits_for_a_close(report))
        puts("It gets in again when a connection closes.");
    else if (verdicts[i].is_out)
        print_return(report);
}

static void print_entry(const json_t *entry)
{
    printf("%s %s, ", string_in(entry, "list"), string_in(entry, "client"));
    if (is(entry, "source", "ban-after"))
        printf("earned under rule %s, on its ports only", string_in(entry, "rule"));
    else
        fputs(is(entry, "source", "file") ? "from the file" : "from a command", stdout);
    if (has(entry, "seconds-left"))
        printf(", ends in %s", time_in(entry, "seconds-left").text);
    putchar('\n');
}

static void print_rule(const json_t *rule)
{
    static const char *const matchers[] = {"port", "address", "method", "host", "path"};

    printf("\nrule %s: %s of %s", string_in(rule, "name"), string_in(rule, "limit"),
           string_in(rule, "count"));
    for (size_t i = 0; i < LENGTH_OF(matchers); i++) {
        const json_t *items = json_object_get(rule, matchers[i]);

        for (size_t n = 0; n < json_array_size(items); n++) {
            n ? putchar(' ') : printf(", %s ", matchers[i]);
            print_escaped(stdout, json_string_value(json_array_get(items, n)));
        }
    }
    if (!is(rule, "key", key_kind_names[KEY_IP])) {
        fputs(", key ", stdout);
        print_escaped(stdout, string_in(rule, "key"));
    }
    puts(is(rule, "action", action_names[ACTION_LOG]) ? " (a dry run: it refuses nothing)" : "");
}

static void print_balance(const json_t *bucket, const json_t *rule)
{
    printf(INDENT "%s: %lld of %lld%s left", string_in(bucket, "client"),
           number_in(bucket, "remaining"), number_in(bucket, "capacity"),
           is(rule, "count", count_names[COUNT_BYTES]) ? " bytes" : "");
    if (!has(bucket, "retry-after"))
        fputs(", and the limit is zero", stdout);
    else if (number_in(bucket, "retry-after") && number_in(bucket, "seconds-to-full"))
        printf(", the next in %s", time_in(bucket, "retry-after").text);
    if (number_in(bucket, "queue-ms"))
        printf(", the next is queued for %lld ms", number_in(bucket, "queue-ms"));
    if (number_in(bucket, "seconds-to-full"))
        printf(", full in %s", time_in(bucket, "seconds-to-full").text);
    putchar('\n');
}

static void print_bucket(const json_t *bucket, const json_t *rule)
{
    print_balance(bucket, rule);
    if (has(bucket, "plan"))
        printf(INDENT INDENT "in plan %s, at %s\n", string_in(bucket, "plan"),
               string_in(bucket, "limit"));
    if (!has(bucket, "seconds-since-first"))
        return;
    printf(INDENT INDENT "%lld passed and %lld refused in %s", number_in(bucket, "passed"),
           number_in(bucket, "refused"), time_in(bucket, "seconds-since-first").text);
    if (has(bucket, "seconds-since-refused"))
        printf(", last refused %s ago", time_in(bucket, "seconds-since-refused").text);
    putchar('\n');
    if (has(bucket, "refusals-before-ban") && number_in(bucket, "refused"))
        printf(INDENT INDENT "more than %lld further refusal%s at once would earn a ban\n",
               number_in(bucket, "refusals-before-ban"),
               plural(number_in(bucket, "refusals-before-ban")));
}

static void print_report(const json_t *report)
{
    const json_t *lists = json_object_get(report, "lists");
    const json_t *buckets = json_object_get(report, "buckets");
    const json_t *last_rule = NULL;

    print_verdict(report);
    if (json_array_size(lists))
        putchar('\n');
    for (size_t i = 0; i < json_array_size(lists); i++)
        print_entry(json_array_get(lists, i));
    for (size_t i = 0; i < json_array_size(buckets); i++) {
        const json_t *bucket = json_array_get(buckets, i);
        const json_t *rule = json_object_get(bucket, "rule");

        if (!json_equal(rule, last_rule))
            print_rule(rule);
        print_bucket(bucket, rule);
        last_rule = rule;
    }
    if (number_in(report, "left-out"))
        printf("\nand %lld more inside it: inspect a longer prefix\n",
               number_in(report, "left-out"));
}

static int inspect_each(struct inspection *inspection, const struct prefixes *clients, bool as_json)
{
    AUTO_JSON json_t *reports = json_array();

    for (size_t i = 0; i < clients->count; i++)
        if (json_array_append_new(reports, inspect_report(inspection, &clients->items[i])))
            return -EIO;
    if (as_json)
        print_json(clients->count == 1 ? json_incref(json_array_get(reports, 0)) : TAKE(reports));
    for (size_t i = 0; !as_json && i < clients->count; i++) {
        if (i)
            putchar('\n');
        print_report(json_array_get(reports, i));
    }
    return 0;
}

enum exit_status command_inspect(const struct invocation *invocation)
{
    AUTO_NAMED_CLIENTS struct named_clients named = {0};
    AUTO_INSTANCE struct instance *instance = NULL;
    AUTO_LIVE_RULES struct live_rules *live = NULL;

    if (named_clients_read(invocation, 0, false, &named))
        return EXIT_BAD_INPUT;
    if (instance_open(invocation->instance, INSTANCE_LOOK, &instance) ||
        live_rules_read(instance, &live))
        return EXIT_FAILED;

    struct inspection inspection = {.instance = instance, .live = live};
    int error = inspect_each(&inspection, named_clients_resolve(&named, instance),
                             invocation->flags[FLAG_JSON]);

    survey_free(&inspection.survey);
    return exit_status_of(error);
}

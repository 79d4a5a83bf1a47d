#include "cli/top.h"

#include <time.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/json.h"
#include "rules/values.h"

#define DEFAULT_LINES 20
#define SHORTEST_INTERVAL_NS (100 * NS_PER_MS)
#define LONGEST_INTERVAL_NS (3600 * NS_PER_SECOND)

static int read_flags(const char *const *flags, struct top *top)
{
    u64 lines = top->selection.most;
    u32 order = ORDER_RATE;

    if (flags[FLAG_SORT]) {
        REPORT_AT("--sort", 0);

        if (parse_keyword(flags[FLAG_SORT], order_names, &order))
            return -EINVAL;
    }
    if (flags[FLAG_LINES]) {
        REPORT_AT("--lines", 0);

        if (parse_number(flags[FLAG_LINES], 0, 100000, &lines))
            return -EINVAL;
    }
    if (flags[FLAG_INTERVAL]) {
        REPORT_AT("--interval", 0);

        if (parse_duration(flags[FLAG_INTERVAL], &top->interval_ns))
            return -EINVAL;
        if (top->interval_ns < SHORTEST_INTERVAL_NS || top->interval_ns > LONGEST_INTERVAL_NS)
            return report_error(EINVAL, "'%s' is not from 100ms to 1h", flags[FLAG_INTERVAL]);
    }
    top->selection.order = order;
    top->selection.most = lines;
    return 0;
}

static void sleep_until(u64 ns)
{
    struct timespec time = {(time_t)(ns / NS_PER_SECOND), (long)(ns % NS_PER_SECOND)};

    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
}

static int print_once(struct top *top, bool as_json)
{
    sleep_until(top->survey->taken_ns + top->interval_ns);

    AUTO_JSON json_t *report = top_refresh(top) ? NULL : top_report(top);

    if (!report)
        return -EIO;
    if (as_json) {
        print_json(TAKE(report));
        return 0;
    }

    AUTO_FREE char *headline = top_headline(report);

    printf("%s\n\n", headline);
    table_print(top_rule_columns, json_object_get(report, "rules"));
    putchar('\n');
    table_print(top_client_columns, json_object_get(report, "clients"));
    return 0;
}

static bool has_screen(void)
{
    const char *terminal = getenv("TERM");

    return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && terminal && *terminal &&
           strcmp(terminal, "dumb") != 0;
}

enum exit_status command_top(const struct invocation *invocation)
{
    const char *const *flags = invocation->flags;
    bool live = has_screen() && !flags[FLAG_JSON] && !flags[FLAG_LINES];
    AUTO_INSTANCE struct instance *instance = NULL;
    struct top top = {
        .selection = {.most = DEFAULT_LINES,
                      .rule = invocation->operand_count ? invocation->operands[0] : NULL},
        .interval_ns = live ? NS_PER_SECOND : FIRST_INTERVAL_NS,
    };

    if (read_flags(flags, &top))
        return EXIT_BAD_INPUT;
    if (instance_open(invocation->instance, INSTANCE_LOOK, &instance))
        return EXIT_FAILED;
    top.instance = instance;

    int error = top_refresh(&top);

    if (!error && top.selection.rule && !find_live_rule(top.survey->live, top.selection.rule))
        error = -ENOENT;
    if (!error)
        error = live ? top_on_screen(&top) : print_once(&top, flags[FLAG_JSON]);
    survey_free(&top.survey);
    return exit_status_of(error);
}

/* `top` on a terminal. */
#include <curses.h>
#include <poll.h>
#include <unistd.h>

#include "cli/json.h"
#include "cli/top.h"
#include "datapath/clock.h"
#include "rules/ruleset.h"
#include "rules/values.h"

#define FIXED_LINES 6 /* the headline, the keys, and a gap and the titles for each table */

static const struct {
    const char *state;
    short colour;
} state_colours[] = {
    {"limited", COLOR_RED}, {"banned", COLOR_MAGENTA}, {"dry-run", COLOR_YELLOW},
    {"queued", COLOR_CYAN}, {"allowed", COLOR_GREEN},
};

/* The members whose titles are marked under each order. */
static const char *const sorted_members[ORDERS][2] = {
    [ORDER_RATE] = {"passed-per-second", "refused-per-second"},
    [ORDER_PASSED] = {"passed", ""},
    [ORDER_REFUSED] = {"refused", ""},
    [ORDER_LEFT] = {"remaining", ""},
    [ORDER_RETRY] = {"retry-after", ""},
};

struct view {
    struct top *top;
    char rule[NAME_LENGTH_MAX + 1]; /* the selection's, which must outlast a reload */
    bool paused;
    bool done;
};

static void start_colours(void)
{
    const char *no_colour = getenv("NO_COLOR");

    if (!has_colors() || (no_colour && *no_colour))
        return;
    start_color();
    use_default_colors();
    for (size_t i = 0; i < LENGTH_OF(state_colours); i++)
        init_pair((short)(i + 1), state_colours[i].colour, -1);
}

static attr_t look_of(const json_t *row)
{
    const char *state = string_in(row, "state");

    for (size_t i = 0; state && i < LENGTH_OF(state_colours); i++)
        if (!strcmp(state, state_colours[i].state))
            return COLOR_PAIR(i + 1);
    return A_NORMAL;
}

/* Takes the text. */
static void draw_line(int y, attr_t look, char *text)
{
    attrset(look);
    mvhline(y, 0, ' ' | look, COLS);
    mvaddnstr(y, 0, text, COLS);
    free(text);
}

/* Returns the line after its last. */
static int draw_table(int y, const struct table *table, size_t most)
{
    draw_line(y++, A_REVERSE, table_line(table, NULL));
    for (size_t i = 0; i < smaller(most, json_array_size(table->rows)); i++) {
        const json_t *row = json_array_get(table->rows, i);

        draw_line(y++, look_of(row), table_line(table, row));
    }
    return y;
}

static void mark_order(int y, const struct table *table, enum order order)
{
    for (size_t i = 0; table->columns[i].title; i++)
        for (size_t n = 0; n < LENGTH_OF(sorted_members[order]); n++)
            if (table->widths[i] && !strcmp(table->columns[i].member, sorted_members[order][n]))
                mvchgat(y, table_offset(table, i), table->widths[i], A_BOLD | A_UNDERLINE, 0, NULL);
}

/* The busiest come first, for when there is no room for all. */
static int compare_rules(const void *a, const void *b)
{
    double rates[2];

    for (int i = 0; i < 2; i++) {
        const json_t *rule = *(json_t *const *)(i ? b : a);

        rates[i] = json_number_value(json_object_get(rule, "passed-per-second")) +
                   json_number_value(json_object_get(rule, "refused-per-second"));
    }
    return (rates[0] < rates[1]) - (rates[0] > rates[1]);
}

static json_t *rules_that_fit(const json_t *rules, size_t most)
{
    json_t *fitting = json_array();
    json_t *all[MAX_RULES];
    size_t count = json_array_size(rules);

    for (size_t i = 0; i < count; i++)
        all[i] = json_array_get(rules, i);
    if (count > most)
        qsort(all, count, sizeof(json_t *), compare_rules);
    for (size_t i = 0; i < smaller(count, most); i++)
        json_array_append(fitting, all[i]);
    return fitting;
}

static int draw(const struct view *view)
{
    struct selection *selection = &view->top->selection;
    size_t room = excess(LINES, FIXED_LINES);

    selection->most = room;

    AUTO_JSON json_t *report = top_report(view->top);

    if (!report)
        return -EIO;

    AUTO_JSON json_t *shown = rules_that_fit(json_object_get(report, "rules"), larger(room / 3, 1));
    struct table rules = table_lay_out(top_rule_columns, shown, COLS);
    struct table clients =
        table_lay_out(top_client_columns, json_object_get(report, "clients"), COLS);

    erase();
    draw_line(0, A_BOLD, top_headline(report));

    int y = draw_table(2, &rules, room) + 1;

    draw_table(y, &clients, excess(room, json_array_size(shown)));
    mark_order(y, &clients, selection->order);
    draw_line(LINES - 1, A_NORMAL,
              text_format("[s] sort: %s   [r] rule: %s   [space] %s   [q] quit",
                          order_names[selection->order], selection->rule ?: "all",
                          view->paused ? "resume" : "pause"));
    refresh();
    return 0;
}

/* Each rule in turn, then all again. */
static void select_next_rule(struct view *view)
{
    const struct ruleset *ruleset = view->top->survey->live->ruleset;
    struct selection *selection = &view->top->selection;
    const struct rule_spec *shown =
        selection->rule ? ruleset_find_rule(ruleset, selection->rule) : NULL;
    size_t next = shown ? shown - ruleset->rules + 1 : 0;

    selection->rule = NULL;
    if (next < ruleset->rule_count) {
        snprintf(view->rule, sizeof(view->rule), "%s", ruleset->rules[next].name);
        selection->rule = view->rule;
    }
}

static void obey(struct view *view, int key)
{
    enum order *order = &view->top->selection.order;

    if (key == 's' || key == '>' || key == KEY_RIGHT)
        *order = (*order + 1) % ORDERS;
    else if (key == 'S' || key == '<' || key == KEY_LEFT)
        *order = (*order + ORDERS - 1) % ORDERS;
    else if (key == 'r')
        select_next_rule(view);
    else if (key == ' ')
        view->paused = !view->paused;
    else if (key == 'q' || key == 'Q')
        view->done = true;
}

static bool terminal_is_gone(void)
{
    struct pollfd input = {.fd = STDIN_FILENO};

    return poll(&input, 1, 0) > 0;
}

/* Waits for a key, or until a survey is due. */
static int step(struct view *view)
{
    const struct survey *survey = view->top->survey;
    u64 interval_ns = survey->seconds > 0 ? view->top->interval_ns : FIRST_INTERVAL_NS;
    u64 due_ns = survey->taken_ns + interval_ns;

    timeout(view->paused ? -1 : (int)divide_up(excess(due_ns, monotonic_ns()), NS_PER_MS));
    obey(view, getch());
    view->done |= terminal_is_gone();
    return view->done || view->paused || monotonic_ns() < due_ns ? 0 : top_refresh(view->top);
}

int top_on_screen(struct top *top)
{
    SCREEN *screen = newterm(NULL, stdout, stdin);
    struct view view = {.top = top};
    AUTO_FREE char *messages = NULL;
    size_t size;
    int error = 0;

    if (!screen)
        return report_error(EINVAL, "the terminal '%s' is unknown: set TERM, or use --lines",
                            getenv("TERM"));

    /* What is written on the screen goes when it closes. */
    FILE *held = must(open_memstream(&messages, &size));

    report_to(held);
    cbreak();
    noecho();
    keypad(stdscr, true);
    curs_set(0);
    start_colours();
    while (!error && !view.done)
        error = draw(&view) ?: step(&view);
    endwin();
    delscreen(screen);
    report_to(NULL);
    fclose(held);
    fputs(messages, stderr);
    return error;
}

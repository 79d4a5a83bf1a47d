/* Sends the same traffic through each algorithm, and prints what became of it as SVG. */
#include "rules/rate.h"
#include "rules/values.h"

#define LIMIT 10
#define WINDOW_SECONDS 10
#define SLOTS_PER_SECOND 2
#define SLOT_NS (NS_PER_SECOND / SLOTS_PER_SECOND)
#define WINDOW_SLOTS (WINDOW_SECONDS * SLOTS_PER_SECOND)
#define SLOTS (60 * SLOTS_PER_SECOND)

#define WIDTH 920
#define LEFT 180
#define TOP 44
#define ROW 92
#define STEP 6 /* pixels for one slot, and for one request */
#define BOTTOM (TOP + (ALGORITHM_LEAKY_BUCKET + 2) * ROW)

enum fate {
    FATE_SENT,
    FATE_ADMITTED,
    FATE_DELAYED,
    FATE_REFUSED,
    FATES,
};

static const struct {
    const char *name;
    const char *style;
} fates[FATES] = {
    {"sent", "fill='#24292f'"},
    {"admitted", "fill='#0969da'"},
    {"admitted after a wait", "fill='#e16f24'"},
    {"refused", "fill='none' stroke='#8c959f' stroke-width='.8'"},
};

struct row {
    int requests[SLOTS][FATES];
};

/* A burst on each side of a window's boundary, a pause, then twice the rate for 20 s. */
static int sent_in(int slot)
{
    if (slot == 9 * SLOTS_PER_SECOND || slot == 11 * SLOTS_PER_SECOND)
        return 12;
    return slot >= 30 * SLOTS_PER_SECOND && slot < 50 * SLOTS_PER_SECOND;
}

static int simulate(enum algorithm algorithm, struct row *row)
{
    struct meter meter = {0};
    struct meter_log log = {0};
    struct rate rate;

    if (rate_compile(&rate, algorithm, LIMIT, WINDOW_SECONDS * NS_PER_SECOND, 0))
        return -EINVAL;
    for (int slot = 0; slot < SLOTS; slot++) {
        for (int i = 0; i < sent_in(slot); i++) {
            struct reading reading;

            if (!meter_take(&meter, &log, &rate, 1, (struct instant){slot * SLOT_NS, 0}, &reading))
                row->requests[slot][FATE_REFUSED]++;
            else if (reading.delay_ns)
                row->requests[slot + reading.delay_ns / SLOT_NS][FATE_DELAYED]++;
            else
                row->requests[slot][FATE_ADMITTED]++;
        }
    }
    return 0;
}

static int passed_in(const struct row *row, int first, int slots)
{
    int sum = 0;

    for (int slot = first; slot < first + slots; slot++)
        for (int fate = 0; fate < FATE_REFUSED; fate++)
            sum += row->requests[slot][fate];
    return sum;
}

static void draw_dot(int x, int y, enum fate fate)
{
    printf("<circle cx='%d' cy='%d' r='2.4' %s/>\n", x, y, fates[fate].style);
}

static void draw_row(int index, const char *name, const struct row *row)
{
    int base = TOP + (index + 1) * ROW;
    int most = 0;

    for (int slot = 0; slot + WINDOW_SLOTS <= SLOTS; slot++)
        most = larger(most, passed_in(row, slot, WINDOW_SLOTS));
    printf("<text x='12' y='%d' font-weight='bold'>%s</text>\n", base - 40, name);
    printf("<text x='12' y='%d'>%d in all</text>\n", base - 22, passed_in(row, 0, SLOTS));
    printf("<text x='12' y='%d'>up to %d in %d s</text>\n", base - 6, most, WINDOW_SECONDS);
    printf("<path d='M%d %dh%d' stroke='#57606a'/>\n", LEFT, base, SLOTS * STEP);

    for (int slot = 0; slot < SLOTS; slot++) {
        int y = base + 1;

        for (int fate = 0; fate < FATES; fate++)
            for (int i = 0; i < row->requests[slot][fate]; i++)
                draw_dot(LEFT + slot * STEP, y -= STEP, fate);
    }
}

static void draw_frame(void)
{
    printf("<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' fill='#24292f' "
           "font-family='sans-serif' font-size='13'>\n"
           "<rect width='100%%' height='100%%' fill='white'/>\n"
           "<text x='12' y='26' font-size='15' font-weight='bold'>limit = %d/%ds</text>\n",
           WIDTH, BOTTOM + 32, LIMIT, WINDOW_SECONDS);
    for (int fate = 0, x = LEFT; fate < FATES; x += 44 + 7 * strlen(fates[fate++].name)) {
        draw_dot(x, 22, fate);
        printf("<text x='%d' y='26'>%s</text>\n", x + 9, fates[fate].name);
    }
    for (int slot = 0; slot <= SLOTS; slot += WINDOW_SLOTS) {
        printf("<path d='M%d %dV%d' stroke='#d8dee4'/>\n", LEFT + slot * STEP, TOP, BOTTOM + 4);
        printf("<text x='%d' y='%d' text-anchor='middle'>%d s</text>\n", LEFT + slot * STEP,
               BOTTOM + 20, slot / SLOTS_PER_SECOND);
    }
}

int main(void)
{
    struct row sent = {0};

    for (int slot = 0; slot < SLOTS; slot++)
        sent.requests[slot][FATE_SENT] = sent_in(slot);
    draw_frame();
    draw_row(0, "the client sends", &sent);
    for (int algorithm = 0; algorithm_names[algorithm]; algorithm++) {
        struct row row = {0};

        if (simulate(algorithm, &row))
            return EXIT_FAILURE;
        draw_row(algorithm + 1, algorithm_names[algorithm], &row);
    }
    puts("</svg>");
    return EXIT_SUCCESS;
}

/* Numbers, sizes, durations and limits as text. All arithmetic is exact. */
#include "rules/values.h"

#include <ctype.h>

#define AMOUNT_MAX 1000000000000000000ULL
#define NS_PER_DAY (86400 * NS_PER_SECOND)
#define DURATION_MAX_DAYS 3650

/* digits / scale, where scale is a power of ten. */
struct decimal {
    wide digits;
    u64 scale;
};

/* `spellings` are separated by spaces. */
struct unit {
    const char *spellings;
    u64 size;
};

static const struct unit time_units[] = {
    {"d day days", NS_PER_DAY},
    {"h hr hrs hour hours", 3600 * NS_PER_SECOND},
    {"m min mins minute minutes", 60 * NS_PER_SECOND},
    {"s sec secs second seconds", NS_PER_SECOND},
    {"ms msec millisecond milliseconds", NS_PER_MS},
    {"w week weeks", 7 * NS_PER_DAY},
    {0},
};

static const struct unit multipliers[] = {
    {"T", 1000000000000}, {"Ti", 1ULL << 40}, {"G", 1000000000},
    {"Gi", 1 << 30},      {"M", 1000000},     {"Mi", 1 << 20},
    {"k", 1000},          {"Ki", 1 << 10},    {0},
};

static const char *const nouns[] = {
    [COUNT_REQUESTS] = "req reqs request requests",
    [COUNT_CONNECTIONS] = "conn conns connection connections",
    [COUNT_PACKETS] = "p pkt pkts packet packets",
};

static bool is_digit(char character)
{
    return isdigit((unsigned char)character);
}

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t");
}

static bool is_among(const char *word, const char *spellings)
{
    size_t length = strlen(word);

    for (size_t size; (size = strcspn(spellings, " ")); spellings = skip_spaces(spellings + size))
        if (size == length && !strncasecmp(word, spellings, size))
            return true;
    return false;
}

/* 0 for an unknown unit. */
static u64 size_of_unit(const char *word, const struct unit *units)
{
    while (units->spellings && !is_among(word, units->spellings))
        units++;
    return units->size;
}

static struct short_text scan_word(const char **cursor)
{
    const char *start = skip_spaces(*cursor);

    for (*cursor = start; isalpha((unsigned char)**cursor);)
        ++*cursor;
    return short_format("%.*s", (int)(*cursor - start), start);
}

static bool starts_with_three_digits(const char *text)
{
    return strspn(text, "0123456789") == 3;
}

static bool separates_thousands(const char *at)
{
    return *at && strchr(",_' ", *at) && starts_with_three_digits(at + 1);
}

/* Refuses 1.000, which is one in some countries and a thousand in others. */
static bool scan_decimal(const char **cursor, struct decimal *number)
{
    const char *at = skip_spaces(*cursor);
    bool in_fraction = false;

    *number = (struct decimal){0, 1};
    if (!is_digit(*at))
        return false;
    for (;; at++) {
        if (is_digit(*at)) {
            number->digits = number->digits * 10 + (*at - '0');
            number->scale *= in_fraction ? 10 : 1;
            if (number->digits > AMOUNT_MAX || number->scale > AMOUNT_MAX)
                return false;
        } else if (!in_fraction && *at == '.' && is_digit(at[1])) {
            if (number->digits && starts_with_three_digits(at + 1))
                return false;
            in_fraction = true;
        } else if (in_fraction || !number->digits || !separates_thousands(at)) {
            break;
        }
    }
    *cursor = at;
    return true;
}

/* Fails unless number * times / divisor is whole, and at most AMOUNT_MAX. */
static bool to_whole(struct decimal number, u64 times, u64 divisor, u64 *result)
{
    wide product = number.digits * times;
    wide below = (wide)number.scale * divisor;

    *result = product / below;
    return product % below == 0 && product / below <= AMOUNT_MAX;
}

static bool scan_duration(const char *text, u64 *ns)
{
    *ns = 0;
    do {
        struct decimal number;
        u64 part;

        if (!scan_decimal(&text, &number))
            return false;

        struct short_text word = scan_word(&text);
        bool bare = !word.text[0] && !*ns && !*text;
        u64 unit = bare ? NS_PER_SECOND : size_of_unit(word.text, time_units);

        if (!unit || !to_whole(number, unit, 1, &part) || part % NS_PER_MS)
            return false;
        *ns += part;
        if (*ns > DURATION_MAX_DAYS * NS_PER_DAY)
            return false;
        text = skip_spaces(text);
    } while (*text);
    return true;
}

int parse_duration(const char *text, u64 *ns)
{
    if (scan_duration(text, ns))
        return 0;
    return report_error(EINVAL,
                        "'%.80s' is not a length of time up to %dd, such as 30s, 10m, 1h30m or 7d",
                        text, DURATION_MAX_DAYS);
}

int parse_seconds(const char *text, u32 *seconds)
{
    u64 ns;

    if (parse_duration(text, &ns))
        return -EINVAL;
    if (ns % NS_PER_SECOND)
        return report_error(EINVAL, "'%.80s' is not a whole number of seconds", text);
    *seconds = ns / NS_PER_SECOND;
    return 0;
}

struct short_text format_duration(u64 ns)
{
    const struct unit *unit = time_units;

    if (!ns)
        return short_format("0s");
    while (ns % unit->size && unit->size > NS_PER_MS)
        unit++;
    return short_format("%llu%.*s", ns / unit->size, (int)strcspn(unit->spellings, " "),
                        unit->spellings);
}

/* What the letters after a number say: "k", "MB", "Mbit", "kpps". */
struct suffix {
    u64 times;
    bool bytes;
    bool bits;
    bool ambiguous;
    u64 window_ns;
    const char *noun;
};

static bool read_base_unit(const char *word, struct suffix *suffix)
{
    suffix->ambiguous = !strcmp(word, "b");
    suffix->bits = is_among(word, "bit bits") || !strcmp(word, "bps");
    suffix->bytes = suffix->bits || is_among(word, "b byte bytes") || !strcmp(word, "Bps");
    if (is_among(word, "rps qps pps") || (suffix->bytes && is_among(word, "bps")))
        suffix->window_ns = NS_PER_SECOND;
    if (is_among(word, "rpm"))
        suffix->window_ns = 60 * NS_PER_SECOND;
    if (is_among(word, "pps"))
        suffix->noun = count_names[COUNT_PACKETS];
    for (size_t count = 0; count < LENGTH_OF(nouns); count++)
        if (nouns[count] && is_among(word, nouns[count]))
            suffix->noun = count_names[count];
    /* nginx's "r" is written out of habit, whatever is counted. */
    return suffix->bytes || suffix->window_ns || suffix->noun || !*word || is_among(word, "r");
}

/* Returns false, and changes nothing, if `word` is no unit. */
static bool read_suffix(const char *word, struct suffix *suffix)
{
    struct suffix read = *suffix;

    if (read_base_unit(word, &read)) {
        *suffix = read;
        return true;
    }
    /* A lone "m" could as well be minutes. */
    if (suffix->times > 1 || !strcmp(word, "m"))
        return false;
    for (const struct unit *unit = multipliers; unit->spellings; unit++) {
        size_t size = strlen(unit->spellings);

        read = (struct suffix){.times = unit->size};
        if (!strncasecmp(word, unit->spellings, size) && read_base_unit(word + size, &read)) {
            *suffix = read;
            return true;
        }
    }
    return false;
}

/* Reads a number and its unit. Returns -EINVAL, -EDOM for a fraction, or -EILSEQ for "Mb". */
static int scan_amount(const char **cursor, struct limit *limit)
{
    struct suffix suffix = {.times = 1};
    struct decimal number;

    if (!scan_decimal(cursor, &number))
        return -EINVAL;
    while (!suffix.bytes && !suffix.noun && !suffix.window_ns) {
        const char *after = *cursor;
        struct short_text word = scan_word(&after);

        if (!word.text[0] || !read_suffix(word.text, &suffix))
            break;
        *cursor = after;
    }
    *cursor = skip_spaces(*cursor);
    *limit = (struct limit){0, suffix.window_ns, suffix.bytes, suffix.noun};
    if (suffix.ambiguous)
        return -EILSEQ;
    if (number.digits * suffix.times / number.scale > AMOUNT_MAX)
        return -EINVAL;
    return to_whole(number, suffix.times, suffix.bits ? 8 : 1, &limit->amount) ? 0 : -EDOM;
}

static int report_ambiguous(const char *text)
{
    return report_error(
        EINVAL, "'%.80s' could be bits or bytes: write bit or B, as in 80Mbit or 10MB", text);
}

/* "/min", "per 10 seconds". */
static bool scan_window(const char *text, u64 *ns)
{
    if (*text == '/')
        text++;
    else if (!is_among(scan_word(&text).text, "per a an every each in"))
        return false;
    text = skip_spaces(text);
    if (!is_digit(*text))
        return (*ns = size_of_unit(text, time_units));
    return !is_digit(text[strlen(text) - 1]) && scan_duration(text, ns) && *ns;
}

int parse_limit(const char *text, struct limit *limit)
{
    const char *rest = text;
    int error = scan_amount(&rest, limit);

    if (error == -EILSEQ)
        return report_ambiguous(text);
    if (error == -EDOM)
        return report_error(
            EINVAL, "'%.80s' needs a whole number: use a longer window, as in 1/2s for 0.5/s",
            text);
    if (error || (*rest && (limit->window_ns || !scan_window(rest, &limit->window_ns))))
        return report_error(
            EINVAL,
            "'%.80s' is not a limit, such as 100/s, 5/min, 1000/h, 10000/day, 20/10s or 10MB/s",
            text);
    return 0;
}

int parse_amount(const char *text, u64 *amount, bool *bytes)
{
    const char *rest = text;
    struct limit limit;
    int error = scan_amount(&rest, &limit);

    if (error == -EILSEQ)
        return report_ambiguous(text);
    if (error || *rest || limit.window_ns)
        return report_error(EINVAL, "'%.80s' is not a whole number or a size, such as 20 or 64kB",
                            text);
    *amount = limit.amount;
    *bytes = limit.bytes;
    return 0;
}

int parse_number(const char *text, u64 least, u64 most, u64 *number)
{
    const char *rest = text;
    struct limit limit;

    if (scan_amount(&rest, &limit) || *rest || limit.window_ns || limit.bytes ||
        limit.amount < least || limit.amount > most)
        return report_error(EINVAL, "'%.80s' is not a whole number from %llu to %llu", text, least,
                            most);
    *number = limit.amount;
    return 0;
}

struct short_text format_amount(u64 amount, bool bytes)
{
    if (!bytes)
        return short_format("%llu", amount);
    for (const struct unit *unit = multipliers; amount && unit->spellings; unit++)
        if (amount % unit->size == 0)
            return short_format("%llu%sB", amount / unit->size, unit->spellings);
    return short_format("%lluB", amount);
}

struct short_text format_limit(const struct limit *limit)
{
    static const char *const usual[][2] = {{"1s", "s"}, {"1m", "min"}, {"1h", "h"}, {"1d", "day"}};
    struct short_text amount = format_amount(limit->amount, limit->bytes);
    struct short_text window = format_duration(limit->window_ns);

    if (!limit->window_ns)
        return amount;
    for (size_t i = 0; i < LENGTH_OF(usual); i++)
        if (!strcmp(window.text, usual[i][0]))
            return short_format("%s/%s", amount.text, usual[i][1]);
    return short_format("%s/%s", amount.text, window.text);
}

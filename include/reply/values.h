/* Numbers and dates as the text of a reply's fields. */
#pragma once

#include "reply/types.h"

#define SECONDS_PER_DAY 86400
#define U64_DIGITS 20

/* A copy in whole words from any address, which clang would otherwise do byte by byte in BPF. */
INLINE void copy_words(void *to, const void *from, u64 size)
{
    typedef u64 __attribute__((may_alias)) word;

#ifdef __bpf__
#pragma unroll
    for (u64 i = 0; i < size / sizeof(word); i++)
        ((word *)to)[i] = ((const word *)from)[i];
#else
    __builtin_memcpy(to, from, size / sizeof(word) * sizeof(word));
#endif
}

INLINE u64 value_size(const struct reply_value *value)
{
    return REPLY_VALUE_SIZE - value->start;
}

/* `size` is a constant. */
INLINE u8 *value_set_text(struct reply_value *value, const char *text, u64 size)
{
    value->start = REPLY_VALUE_SIZE - size;
    return __builtin_memcpy(&value->text[REPLY_VALUE_SIZE - size], text, size);
}

#define VALUE_SET_LITERAL(value, literal) value_set_text(value, literal, sizeof(literal) - 1)

INLINE void value_set_number(struct reply_value *value, u64 number)
{
    for (u64 at = REPLY_VALUE_SIZE - 1; at >= REPLY_VALUE_SIZE - U64_DIGITS; at--) {
        value->start = at;
        if (number < 10) {
            value->text[at] = '0' + number;
            return;
        }
        value->text[at] = '0' + number % 10;
        number /= 10;
    }
}

INLINE void put_two_digits(u8 *text, u32 number)
{
    text[0] = '0' + number / 10 % 10;
    text[1] = '0' + number % 10;
}

INLINE void put_name(u8 *text, const char names[][4], u64 index)
{
    __builtin_memcpy(text, names[index], 3);
}

INLINE void value_set_date(struct reply_value *value, u64 unix_time)
{
    /* One table: clang 14 puts one of 32 bytes in a section that its BTF then misnames. */
    static const struct {
        char weekdays[8][4];
        char months[16][4];
    } names = {
        {"Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed"},
        {"Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec", "Jan", "Feb"},
    };

    if (LIKELY(value->unix_time == unix_time && value->start))
        return;
    value->unix_time = unix_time;

    /* Years that begin in March, counted from year 0, put each leap day at the end of a cycle. */
    u32 days = unix_time / SECONDS_PER_DAY;
    u32 quarter_days = 4 * (days + 719468) + 3;
    u32 in_century = quarter_days % 146097 | 3;
    u32 day_of_year = in_century % 1461 / 4;
    u32 month = (5 * day_of_year + 2) / 153;
    u32 year = quarter_days / 146097 * 100 + in_century / 1461 + month / 10;
    u32 second = unix_time % SECONDS_PER_DAY;

    u8 *text = VALUE_SET_LITERAL(value, "Www, DD Mmm YYYY hh:mm:ss GMT");
    put_name(text, names.weekdays, within(days % 7, LENGTH_OF(names.weekdays)));
    put_two_digits(text + 5, day_of_year - (153 * month + 2) / 5 + 1);
    put_name(text + 8, names.months, within(month, LENGTH_OF(names.months)));
    put_two_digits(text + 12, year / 100);
    put_two_digits(text + 14, year);
    put_two_digits(text + 17, second / 3600);
    put_two_digits(text + 20, second / 60 % 60);
    put_two_digits(text + 23, second % 60);
}

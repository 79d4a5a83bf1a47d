#include "rules/report.h"

#include <locale.h>
#include <stdarg.h>
#include <wchar.h>
#include <wctype.h>

static FILE *destination;
static _Thread_local struct report_place place;
static _Thread_local bool muted;

void *must(void *allocation)
{
    if (allocation)
        return allocation;
    fputs("xdp429: out of memory\n", stderr);
    exit(EXIT_FAILURE);
}

static char *text_format_list(const char *format, va_list arguments)
{
    char *text;

    return must(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *text_format(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = text_format_list(format, arguments);
    va_end(arguments);
    return text;
}

void print_escaped(FILE *stream, const char *text)
{
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    locale_t outer = uselocale(utf8);

    for (size_t left = strlen(text), size; left; text += size, left -= size) {
        mbstate_t state = {0};
        wchar_t character;

        size = mbrtowc(&character, text, left, &state);
        if (size <= left && iswprint(character)) {
            fwrite(text, 1, size, stream);
        } else {
            fprintf(stream, "\\x%02x", (unsigned char)*text);
            size = 1;
        }
    }
    uselocale(outer);
    if (utf8)
        freelocale(utf8);
}

/* The line is built first, so that it reaches an unbuffered stream in one write. */
static void report(const char *severity, const char *cause, const char *format, va_list arguments)
{
    AUTO_FREE char *message = text_format_list(format, arguments);
    AUTO_FREE char *line = NULL;
    size_t size;
    FILE *builder = must(open_memstream(&line, &size));

    fprintf(builder, "xdp429: %s", severity);
    if (place.name) {
        print_escaped(builder, place.name);
        if (place.line)
            fprintf(builder, ":%u", place.line);
        fputs(": ", builder);
    }
    print_escaped(builder, message);
    if (cause)
        fprintf(builder, ": %s", cause);
    fputc('\n', builder);
    fclose(builder);
    if (!muted)
        fputs(line, destination ? destination : stderr);
}

int report_error(int code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    report("", NULL, format, arguments);
    va_end(arguments);
    return code ? -abs(code) : -EIO;
}

int report_errno(int code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    report("", strerror(abs(code)), format, arguments);
    va_end(arguments);
    return code ? -abs(code) : -EIO;
}

void report_warning(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    report("warning: ", NULL, format, arguments);
    va_end(arguments);
}

void report_note(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    report("", NULL, format, arguments);
    va_end(arguments);
}

struct report_place report_enter(const char *name, unsigned line)
{
    struct report_place outer = place;

    place = (struct report_place){name, line};
    return outer;
}

void report_leave(const struct report_place *outer)
{
    place = *outer;
}

bool report_mute(void)
{
    bool was_muted = muted;

    muted = true;
    return was_muted;
}

void report_unmute(const bool *was_muted)
{
    muted = *was_muted;
}

void report_to(FILE *stream)
{
    destination = stream;
}

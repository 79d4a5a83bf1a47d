#include "messages.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "rules/report.h"

static char caught[1 << 14];
static FILE *stream;

void messages_catch(void)
{
    if (stream)
        fclose(stream);
    memset(caught, 0, sizeof(caught));
    stream = must(fmemopen(caught, sizeof(caught) - 1, "w"));
    report_to(stream);
}

const char *messages_caught(void)
{
    fflush(stream);
    return caught;
}

void assert_reported(const char *expected)
{
    if (!strstr(messages_caught(), expected))
        fail_msg("expected \"%s\" in: %s", expected, caught);
}

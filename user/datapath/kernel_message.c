#include "datapath/kernel_message.h"

#include <bpf/libbpf.h>

#include "rules/report.h"

#define INTRODUCTION "Kernel error message: "

static _Thread_local char last_message[256];

static int on_log(enum libbpf_print_level level, const char *format, va_list arguments)
{
    AUTO_FREE char *line = NULL;

    if (level == LIBBPF_DEBUG || vasprintf(&line, format, arguments) < 0)
        return 0;
    if (getenv("XDP429_DEBUG"))
        fputs(line, stderr);

    const char *message = strstr(line, INTRODUCTION);

    if (message) {
        message += strlen(INTRODUCTION);
        snprintf(last_message, sizeof(last_message), "%.*s", (int)strcspn(message, "\n"), message);
    }
    return 0;
}

void kernel_message_listen(void)
{
    last_message[0] = '\0';
    libbpf_set_print(on_log);
}

const char *kernel_message(int error)
{
    return last_message[0] ? last_message : strerror(abs(error));
}

#include "cli/arguments.h"

static bool is_either(const char *word, const char *one, const char *other)
{
    return !strcmp(word, one) || !strcmp(word, other);
}

static const struct command *find_command(const char *name)
{
    for (const struct command *command = commands; command->name; command++)
        if (!strcmp(command->name, name))
            return command;
    report_error(EINVAL, "'%s' is not a command: 'xdp429 --help' lists them", name);
    return NULL;
}

/* Flags may come before the command, as in `xdp429 --instance edge status`. */
static void bring_command_forward(int argc, char **argv)
{
    int at = 1;

    while (at < argc && argv[at][0] == '-')
        at += is_either(argv[at], "--instance", "--config") || !strcmp(argv[at], "-c") ? 2 : 1;
    if (at >= argc)
        return;

    char *name = argv[at];

    memmove(argv + 2, argv + 1, (at - 1) * sizeof(*argv));
    argv[1] = name;
}

static enum exit_status dispatch(int argc, char **argv)
{
    struct invocation invocation = {0};
    enum exit_status status = EXIT_DONE;

    if (argc < 2) {
        help_print_overview(stderr);
        return EXIT_BAD_INPUT;
    }
    bring_command_forward(argc, argv);
    if (is_either(argv[1], "--version", "version")) {
        puts("xdp429 " XDP429_VERSION);
        return EXIT_DONE;
    }

    bool asks_help = is_either(argv[1], "--help", "help") || !strcmp(argv[1], "-h");

    if (asks_help && argc == 2) {
        help_print_overview(stdout);
        return EXIT_DONE;
    }

    const struct command *command = find_command(argv[asks_help ? 2 : 1]);

    if (!command || (!asks_help && arguments_parse(command, argc - 1, argv + 1, &invocation)))
        status = EXIT_BAD_INPUT;
    else if (asks_help || invocation.flags[FLAG_HELP])
        help_print_command(command);
    else
        status = command->run(&invocation);
    free(invocation.keys);
    return status;
}

int main(int argc, char **argv)
{
    enum exit_status status = dispatch(argc, argv);

    if (fflush(stdout) || ferror(stdout))
        return exit_status_of(report_errno(errno, "cannot write the output"));
    return status;
}

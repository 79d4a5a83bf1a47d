#include "cli/arguments.h"

#include <getopt.h>
#include <unistd.h>

#include "datapath/instance.h"
#include "rules/ruleset.h"
#include "rules/text.h"

#define FIRST_OPTION 256 /* past every letter */
#define MAX_OPTIONS (FLAGS + SECTION_KINDS * MAX_SECTION_KEYS)

const struct flag_definition flag_definitions[FLAGS] = {
    [FLAG_CONFIG] = {"config", 'c', "FILE", "the rules file (default: " DEFAULT_RULES_FILE ")"},
    [FLAG_WAIT] = {"wait", 0, NULL,
                   "leave an interface that is not there yet for the agent to guard"},
    [FLAG_FOR] = {"for", 0, "TIME", "how long, such as 10m or 7d (default: until it is undone)"},
    [FLAG_FROM] = {"from", 0, "FILE", "also the clients in a list file; - is standard input"},
    [FLAG_ALL] = {"all", 0, NULL, "show long lists in full"},
    [FLAG_SORT] = {"sort", 's', "ORDER", "rate (the default), passed, refused, left or retry"},
    [FLAG_LINES] = {"lines", 'n', "N", "print one report, of this many clients (default: 20)"},
    [FLAG_INTERVAL] = {"interval", 0, "TIME",
                       "what rates are taken over (default: 1s, or 250ms for one report)"},
    [FLAG_FORGET] = {"forget", 0, NULL, "also delete the saved bans, allows, plans and members"},
    [FLAG_FORCE] = {"force", 0, NULL, "go ahead even if it would cut off this SSH session"},
    [FLAG_JSON] = {"json", 0, NULL, "print JSON"},
    [FLAG_INSTANCE] = {"instance", 0, "NAME",
                       "which limiter (default: $XDP429_INSTANCE, or '" DEFAULT_INSTANCE "')"},
    [FLAG_HELP] = {"help", 'h', NULL, "show this help"},
};

/* What getopt_long is told, and what each of its options stands for. */
struct options {
    struct option longs[MAX_OPTIONS + 1];
    struct meaning {
        enum flag flag; /* FLAGS for a key */
        struct key_flag key;
    } meanings[MAX_OPTIONS];
    size_t count;
    char letters[2 * FLAGS + 2];
};

bool command_takes_flag(const struct command *command, enum flag flag)
{
    return (command->flags | BIT(FLAG_INSTANCE) | BIT(FLAG_HELP)) & BIT(flag);
}

bool command_takes_key(const struct command *command, enum section_kind kind,
                       const struct key_definition *key)
{
    if (!(command->sections & BIT(kind)))
        return false;
    /* Members may be secrets, and every user can read a command line. */
    if (kind == SECTION_PLAN)
        return strncmp(key->name, "members", strlen("members")) != 0;
    /* A key that both have goes to the rule. */
    return kind == SECTION_RULE || !key_find(SECTION_RULE, key->name);
}

static void add_option(struct options *options, const char *name, bool has_value,
                       struct meaning meaning)
{
    options->longs[options->count] =
        (struct option){name, has_value ? required_argument : no_argument, NULL,
                        FIRST_OPTION + (int)options->count};
    options->meanings[options->count++] = meaning;
}

static void list_options(const struct command *command, struct options *options)
{
    char *letter = stpcpy(options->letters, ":");

    for (enum flag flag = 0; flag < FLAGS; flag++) {
        const struct flag_definition *definition = &flag_definitions[flag];

        if (!command_takes_flag(command, flag))
            continue;
        add_option(options, definition->name, definition->placeholder,
                   (struct meaning){.flag = flag});
        if (definition->letter)
            *letter++ = definition->letter;
        if (definition->letter && definition->placeholder)
            *letter++ = ':';
    }
    for (enum section_kind kind = 0; kind < SECTION_KINDS; kind++)
        for (const struct key_definition *key = section_keys[kind]; key->name; key++)
            if (command_takes_key(command, kind, key))
                add_option(options, key->name, true, (struct meaning){FLAGS, {kind, key, NULL}});
}

static int report_unknown_flag(const struct command *command, const char *word)
{
    AUTO_FREE char *flag = optopt > 0 && optopt < FIRST_OPTION
                               ? text_format("-%c", optopt)
                               : text_format("%.*s", (int)strcspn(word, "="), word);

    if (optopt >= FIRST_OPTION)
        return report_error(EINVAL, "%s takes no value", flag);
    for (enum section_kind kind = 0; !optopt && kind < SECTION_KINDS; kind++) {
        const struct key_definition *nearest = key_nearest(kind, flag + strspn(flag, "-"));

        if (nearest && command_takes_key(command, kind, nearest))
            return report_error(EINVAL, "'%s' has no flag %s: did you mean --%s?", command->name,
                                flag, nearest->name);
    }
    return report_error(EINVAL, "'%1$s' has no flag %2$s: see 'xdp429 %1$s --help'", command->name,
                        flag);
}

static int take_option(const struct options *options, int option, struct invocation *invocation)
{
    struct meaning meaning = {0};

    if (option >= FIRST_OPTION)
        meaning = options->meanings[option - FIRST_OPTION];
    else
        while (flag_definitions[meaning.flag].letter != option)
            meaning.flag++;
    if (meaning.flag == FLAGS) {
        meaning.key.value = optarg;
        invocation->keys[invocation->key_count++] = meaning.key;
        return 0;
    }
    if (invocation->flags[meaning.flag] && optarg)
        return report_error(EINVAL, "--%s is given twice", flag_definitions[meaning.flag].name);
    invocation->flags[meaning.flag] = optarg ? optarg : "";
    return 0;
}

static int check_operands(const struct command *command, const struct invocation *invocation)
{
    if (invocation->operand_count > command->most_operands)
        return report_error(EINVAL, "'%1$s' has no use for '%2$s': see 'xdp429 %1$s --help'",
                            command->name, invocation->operands[command->most_operands]);
    if (invocation->operand_count < command->least_operands)
        return report_error(EINVAL, "usage: xdp429 %s %s", command->name, command->operands);
    return 0;
}

int arguments_parse(const struct command *command, int argc, char **argv,
                    struct invocation *invocation)
{
    const char *from_environment = getenv("XDP429_INSTANCE");
    struct options options = {0};

    list_options(command, &options);
    invocation->keys = must(calloc(argc, sizeof(*invocation->keys)));
    for (int option;
         (option = getopt_long(argc, argv, options.letters, options.longs, NULL)) >= 0;) {
        if (option == '?')
            return report_unknown_flag(command, argv[optind - 1]);
        if (option == ':')
            return report_error(EINVAL, "%s needs a value", argv[optind - 1]);
        if (take_option(&options, option, invocation))
            return -EINVAL;
    }
    invocation->operands = argv + optind;
    invocation->operand_count = argc - optind;
    invocation->instance = invocation->flags[FLAG_INSTANCE];
    if (!invocation->instance)
        invocation->instance =
            from_environment && *from_environment ? from_environment : DEFAULT_INSTANCE;
    return invocation->flags[FLAG_HELP] ? 0 : check_operands(command, invocation);
}

int arguments_apply(const struct invocation *invocation, const struct section *section)
{
    const struct key_flag *end = invocation->keys + invocation->key_count;
    AUTO_FREE char *directory = getcwd(NULL, 0);

    if (!directory)
        return report_errno(errno, "cannot find the current directory");
    for (const struct key_flag *flag = invocation->keys; flag < end; flag++)
        if (flag->kind == section->kind)
            section_clear(section, flag->key);
    for (const struct key_flag *flag = invocation->keys; flag < end; flag++) {
        AUTO_FREE char *place = text_format("--%s", flag->key->name);
        AUTO_FREE char *value = text_format("%s", flag->value);
        REPORT_AT(place, 0);

        if (flag->kind == section->kind && *value &&
            section_set(section, flag->key, trim(value), directory, 0))
            return -EINVAL;
    }
    return 0;
}

bool arguments_have_keys(const struct invocation *invocation, enum section_kind kind)
{
    for (size_t i = 0; i < invocation->key_count; i++)
        if (invocation->keys[i].kind == kind)
            return true;
    return false;
}

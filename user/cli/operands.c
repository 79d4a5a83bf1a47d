#include "cli/operands.h"

#include <unistd.h>

#include "datapath/live.h"
#include "rules/list_file.h"
#include "rules/pool.h"
#include "rules/ruleset.h"
#include "rules/values.h"

#define STANDARD_INPUT "standard input"

/* Each line is a key as it stands, even one that looks like an address or a comment. */
static int read_keys(struct named_clients *named)
{
    AUTO_TEXT struct text text = {0};

    if (isatty(STDIN_FILENO))
        report_note("type the key, then Enter and Ctrl-D");
    if (text_read_stream(stdin, STANDARD_INPUT, &text))
        return -EINVAL;
    for (char *line; (line = text_next_line(&text));)
        if (*(line = trim(line)))
            strings_add(named->pool, &named->clients.keys, line);
    return named->clients.keys.count ? 0
                                     : report_error(EINVAL, "there is no key on " STANDARD_INPUT);
}

static int read_operand(const char *operand, struct named_clients *named)
{
    AUTO_FREE char *copy = text_format("%s", operand);
    char *rest = copy;

    if (!strcmp(operand, "-"))
        return read_keys(named);
    for (char *item; (item = next_item(&rest, BLANKS ","));) {
        /* It may be a key, which does not belong in a log. */
        if (!is_meant_as_address(item))
            return report_error(EINVAL, "a client is an address, a prefix, a digest (key:...), or "
                                        "- to read a key from " STANDARD_INPUT
                                        ", where other users cannot see it");
        if (list_add(named->pool, &named->clients.prefixes, item))
            return -EINVAL;
    }
    return 0;
}

static int read_list(const char *path, bool has_keys, struct named_clients *named)
{
    bool piped = !strcmp(path, "-");
    AUTO_TEXT struct text text = {0};

    if (piped ? text_read_stream(stdin, STANDARD_INPUT, &text) : text_read_file(path, &text))
        return -EINVAL;
    return list_parse(named->pool, &text, piped ? STANDARD_INPUT : path, has_keys, &named->clients);
}

int named_clients_read(const struct invocation *invocation, size_t first, bool file_has_keys,
                       struct named_clients *named)
{
    const char *file = invocation->flags[FLAG_FROM];

    named->pool = pool_new();
    for (size_t i = first; i < invocation->operand_count; i++)
        if (read_operand(invocation->operands[i], named))
            return -EINVAL;
    if (file && read_list(file, file_has_keys, named))
        return -EINVAL;
    if (!named->clients.prefixes.count && !named->clients.keys.count)
        return report_error(EINVAL, "name a client: an address, a prefix, a digest (key:...), or - "
                                    "for a key on " STANDARD_INPUT);
    return 0;
}

static u64 digest_for_instance(const void *instance, const char *value, size_t size)
{
    return instance_digest_key(instance, value, size);
}

const struct prefixes *named_clients_resolve(struct named_clients *named,
                                             const struct instance *instance)
{
    clients_digest_keys(named->pool, &named->clients, digest_for_instance, instance);
    return &named->clients.prefixes;
}

void named_clients_free(struct named_clients *named)
{
    if (named->pool)
        pool_free(named->pool);
}

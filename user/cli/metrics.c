#include "agent/agent.h"
#include "cli/command.h"
#include "cli/json.h"
#include "rules/text.h"

/* Reads `name="value",...}` and returns what follows. */
static char *read_labels(char *text, json_t *labels)
{
    while (*text != '}') {
        char *name = strsep(&text, "=");
        size_t length = quoted_length(text);

        /* Prometheus's escapes are a subset of JSON's. */
        json_object_set_new(labels, name, json_loadb(text, length, JSON_DECODE_ANY, NULL));
        text += length + (text[length] == ',');
    }
    return text + 1;
}

static json_t *read_sample(char *line)
{
    size_t length = strcspn(line, "{ ");
    json_t *labels = json_object();
    char *value = line[length] == '{' ? read_labels(line + length + 1, labels) : line + length;

    return json_pack("{ss% so so?}", "name", line, length, "labels", labels, "value",
                     json_loads(value, JSON_DECODE_ANY, NULL));
}

/* Made from the text, so that the two cannot differ. */
static int print_as_json(const char *instance_name)
{
    AUTO_TEXT struct text text = {0};
    FILE *stream = must(open_memstream(&text.bytes, &text.size));
    int error = agent_print_metrics(instance_name, stream);

    fclose(stream);
    if (error)
        return error;

    json_t *samples = json_array();

    text.unread = text.bytes;
    for (char *line; (line = text_next_line(&text));)
        if (*line && *line != '#')
            json_array_append_new(samples, read_sample(line));
    print_json(samples);
    return 0;
}

enum exit_status command_metrics(const struct invocation *invocation)
{
    if (invocation->flags[FLAG_JSON])
        return exit_status_of(print_as_json(invocation->instance));
    return exit_status_of(agent_print_metrics(invocation->instance, stdout));
}

/* Takes a rendered reply apart. It trusts the text, which only reply.h can have written. */
#include "rules/reply_text.h"

#include <stdlib.h>
#include <string.h>

static char *cut_line(char **cursor)
{
    char *line = strsep(cursor, "\r");

    ++*cursor;
    return line;
}

void reply_split(struct reply_buffer *buffer, struct reply_parts *parts)
{
    char *cursor = (char *)buffer->text;
    char *end = cursor + buffer->size;

    *end = '\0';
    parts->status = strtoul(strchr(cut_line(&cursor), ' '), NULL, 10);
    parts->header_count = 0;
    for (char *line = cut_line(&cursor); *line; line = cut_line(&cursor)) {
        struct reply_header *header = &parts->headers[parts->header_count++];

        header->name = strsep(&line, ":");
        header->value = line + strspn(line, " \t");
    }
    parts->body = cursor;
    parts->body_size = end - cursor;
}

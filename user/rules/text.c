#include "rules/text.h"

#include <ctype.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

int text_read_stream(FILE *stream, const char *name, struct text *text)
{
    size_t capacity = 1 << 15;

    do {
        capacity = smaller(capacity * 2, TEXT_SIZE_MAX + 1);
        text->bytes = must(realloc(text->bytes, capacity + 1));
        text->size += fread(text->bytes + text->size, 1, capacity - text->size, stream);
        if (ferror(stream))
            return report_errno(errno, "cannot read %s", name);
        if (memchr(text->bytes, '\0', text->size))
            return report_error(
                EINVAL, "%s is UTF-16, compressed, or otherwise not plain text: save it as UTF-8",
                name);
        if (text->size > TEXT_SIZE_MAX)
            return report_error(EINVAL, "%s is larger than %d MiB", name, TEXT_SIZE_MAX >> 20);
    } while (!feof(stream));
    text->bytes[text->size] = '\0';
    text->unread = text->bytes;
    return 0;
}

int text_read_file(const char *path, struct text *text)
{
    AUTO_FCLOSE FILE *stream = fopen(path, "re");

    if (!stream)
        return report_errno(errno, "cannot read %s", path);
    return text_read_stream(stream, path, text);
}

void text_free(struct text *text)
{
    if (text->bytes)
        explicit_bzero(text->bytes, text->size);
    free(text->bytes);
}

char *text_next_line(struct text *text)
{
    char *line = text->unread;
    char *end = line + strcspn(line, "\r\n");

    if (!*line)
        return NULL;
    text->unread = end + (end[0] == '\r' && end[1] == '\n' ? 2 : end[0] != '\0');
    text->line++;
    *end = '\0';
    /* Files that were joined have a mark in the middle. */
    while (!strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
        line += strlen(BYTE_ORDER_MARK);
    return line;
}

static size_t blank_length(const char *at)
{
    return isspace((unsigned char)*at) ? 1 : strncmp(at, NO_BREAK_SPACE, 2) ? 0 : 2;
}

char *trim(char *text)
{
    while (blank_length(text))
        text += blank_length(text);
    for (char *end = text + strlen(text); end > text; *end = '\0') {
        if (blank_length(end - 1))
            end--;
        else if (end - text >= 2 && blank_length(end - 2) == 2)
            end -= 2;
        else
            break;
    }
    return text;
}

void use_plain_spaces(char *text)
{
    char *to = strstr(text, NO_BREAK_SPACE);

    if (!to)
        return;
    for (const char *from = to; *from; from++) {
        bool no_break = blank_length(from) == 2;

        *to++ = (char)(no_break ? ' ' : *from);
        from += no_break;
    }
    *to = '\0';
}

static bool is_escape(const char *at, char quote)
{
    return quote == '"' && at[0] == '\\' && (at[1] == '"' || at[1] == '\\');
}

size_t quoted_length(const char *text)
{
    if (*text != '"' && *text != '\'')
        return 0;
    for (const char *at = text + 1; *at; at += 1 + is_escape(at, *text))
        if (*at == *text)
            return at + 1 - text;
    return 0;
}

void unquote(char *text)
{
    size_t length = quoted_length(text);
    char quote = *text;
    char *to = text;

    if (!length || text[length])
        return;
    for (const char *from = text + 1; from < text + length - 1; from++) {
        from += is_escape(from, quote);
        *to++ = *from;
    }
    *to = '\0';
}

char *find_comment(char *text)
{
    char before = ' ';

    for (char *at = text; *at; before = *at++) {
        size_t quoted = strchr(BLANKS ",", before) ? quoted_length(at) : 0;

        if (quoted)
            at += quoted - 1;
        else if (strchr(";#", *at) && strchr(BLANKS, before))
            return at;
    }
    return NULL;
}

char *next_item(char **cursor, const char *separators)
{
    while (**cursor) {
        char *item = *cursor + strspn(*cursor, BLANKS);
        char *end = item + quoted_length(item);

        end += strcspn(end, separators);
        *cursor = end + (*end != '\0');
        *end = '\0';
        item = trim(item);
        unquote(item);
        if (*item)
            return item;
    }
    return NULL;
}

bool has_control_characters(const char *text)
{
    while (*text && !iscntrl((unsigned char)*text))
        text++;
    return *text;
}

bool is_token(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!isalnum((unsigned char)text[i]) && !strchr("!#$%&'*+-.^_`|~", text[i]))
            return false;
    return length;
}

char *absolute_path(const char *directory, const char *path)
{
    while (!strncmp(path, "./", 2))
        path += 1 + strspn(path + 1, "/");
    if (*path == '/')
        return text_format("%s", path);
    return text_format("%s/%s", strcmp(directory, "/") ? directory : "", path);
}

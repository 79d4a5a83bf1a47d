/* Files as lines, and lines as values: what the rules file and list files have in common. */
#pragma once

#include "rules/model.h"
#include "rules/report.h"

#define TEXT_SIZE_MAX (256 << 20)
#define BLANKS " \t"

/* Text that ends in a NUL and holds no other. Reading its lines cuts it up in place. */
struct text {
    char *bytes;
    size_t size;
    char *unread;
    unsigned line; /* the number of the one last read */
};

#define AUTO_TEXT CLEANUP(text_free)

int text_read_stream(FILE *stream, const char *name, struct text *text);
int text_read_file(const char *path, struct text *text);

/* Wipes it too, since it may hold keys. */
void text_free(struct text *text);

/* Without its line ending, of whichever kind; NULL at the end. */
char *text_next_line(struct text *text);

/* Cuts blanks from both ends, no-break spaces included, and returns the new start. */
char *trim(char *text);

/* Makes plain spaces of the no-break ones that come with text from a web page. */
void use_plain_spaces(char *text);

/* The length of the quoted string that `text` starts with, or 0. Only "..." has \" and \\. */
size_t quoted_length(const char *text);

/* If all of `text` is one quoted string, leaves only its content. */
void unquote(char *text);

/* Where a comment begins: at a ';' or '#' that starts a word outside quotes. NULL for none. */
char *find_comment(char *text);

/* Cuts the next item out of a list and unquotes it; NULL at the end. */
char *next_item(char **cursor, const char *separators);

bool has_control_characters(const char *text);

/* Whether the first `length` bytes make an HTTP token. */
bool is_token(const char *text, size_t length);

/* A new string. Links are not followed: certbot renews a certificate by changing one. */
char *absolute_path(const char *directory, const char *path);

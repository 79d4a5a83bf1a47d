/* Columns of text, each as wide as its widest cell. */
#pragma once

#include <jansson.h>

#include "rules/values.h"

#define MAX_COLUMNS 12

/* A column shows one member of each row's JSON object. A null or missing member is "-". */
struct column {
    const char *title; /* NULL ends a list of columns */
    const char *member;
    struct short_text (*format)(const json_t *value, const json_t *row); /* NULL for a string */
    int spare; /* where room is short, the columns with the highest go first; 0 always stays */
};

struct table {
    const struct column *columns;
    const json_t *rows;
    int widths[MAX_COLUMNS]; /* 0 for a column that was left out */
};

/* `room` is the width to fit, or 0 for no limit. */
struct table table_lay_out(const struct column *columns, const json_t *rows, int room);

/* One row as a new string; the titles if `row` is NULL. */
char *table_line(const struct table *table, const json_t *row);

/* Where a column starts in each line. */
int table_offset(const struct table *table, size_t column);

void table_print(const struct column *columns, const json_t *rows);

/* Formats: "1234567"; "1.23M"; "9m58s". */
struct short_text cell_exact(const json_t *value, const json_t *row);
struct short_text cell_rounded(const json_t *value, const json_t *row);
struct short_text cell_time(const json_t *value, const json_t *row);

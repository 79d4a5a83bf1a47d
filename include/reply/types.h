/* The records of the reply renderer. */
#pragma once

#include "base.h"

#define REPLY_MAX_SIZE 1200
#define REPLY_MINIMAL_MAX_SIZE 200
#define REPLY_MAX_STEPS 64 /* also the pieces in a template */
#define REPLY_TEMPLATE_TEXT 2560
#define REPLY_PIECE_SIZE 64
#define REPLY_VALUE_SIZE 32
#define REPLY_MAX_ORIGINS 16
#define REPLY_ORIGIN_SIZE 96

enum reply_flag {
    REPLY_HEAD = 1 << 0,       /* no body */
    REPLY_CLOSE = 1 << 1,      /* Connection: close */
    REPLY_KEEP_ALIVE = 1 << 2, /* Connection: keep-alive, for HTTP/1.0 */
    REPLY_HTML = 1 << 3,
    REPLY_PREFLIGHT = 1 << 4, /* a 204, if the origin is allowed; otherwise no effect */
    REPLY_MINIMAL = 1 << 5,   /* status, Date and Retry-After, in REPLY_MINIMAL_MAX_SIZE bytes */
    REPLY_ADMITTED = 1 << 6,  /* a 200 with only the quota headers */
    /* The renderer's own. */
    REPLY_FOREIGN_ORIGIN = 1 << 7,
    REPLY_ALWAYS = 1 << 8,
};

/* All that differs between two replies from one template. */
struct reply_facts {
    u64 remaining;
    u64 unix_time;
    u32 retry_after; /* seconds */
    u32 reset;       /* seconds */
    u8 origin;       /* from reply_find_origin() */
    u8 flags;        /* enum reply_flag */
};

struct reply_origins {
    u64 hashes[REPLY_MAX_ORIGINS];
    u8 sizes[REPLY_MAX_ORIGINS]; /* 0 past the last */
    u8 texts[REPLY_MAX_ORIGINS][REPLY_ORIGIN_SIZE];
};

enum reply_field {
    REPLY_FIELD_NONE,
    REPLY_FIELD_DATE,
    REPLY_FIELD_RETRY_DATE,
    REPLY_FIELD_RETRY_SECONDS,
    REPLY_FIELD_REMAINING,
    REPLY_FIELD_RESET,
    REPLY_FIELD_BODY_SIZE,
    REPLY_FIELD_CONNECTION, /* a whole header line, or nothing */
    REPLY_FIELD_ORIGIN,     /* the only one that is not among the buffer's values */
};

#define REPLY_VALUES REPLY_FIELD_ORIGIN

/* Some of the template's text, then a field, then a choice of what comes next. */
struct reply_piece {
    u16 start;
    u16 jump_if; /* flags: with any of them go on at `jump_to`, otherwise at the next piece */
    u8 jump_to;  /* REPLY_MAX_STEPS ends the reply */
    u8 size;
    u8 field; /* enum reply_field */
};

enum reply_form {
    FORM_FULL,
    FORM_MINIMAL,
    FORM_PREFLIGHT,
    FORM_ADMITTED,
    REPLY_FORMS,
};

/* Made by reply_compile(). */
struct reply_template {
    u8 first_piece[REPLY_FORMS];
    u16 origins; /* bit n allows entry n of the reply_origins */
    bool any_origin;
    bool retry_as_date;
    bool reset_as_time; /* Unix time, in place of seconds from now */
    /* For JSON, then HTML: the body's size less its waits, and how often it says the wait. */
    u16 body_sizes[2];
    u8 body_waits[2];
    struct reply_piece pieces[REPLY_MAX_STEPS];
    u8 text[REPLY_TEMPLATE_TEXT + REPLY_PIECE_SIZE];
};

/* The text of a field, which ends in the middle so that a whole value can be copied from it. */
struct reply_value {
    u8 text[2 * REPLY_VALUE_SIZE];
    u64 start;
    u64 unix_time; /* of the date that is here already */
};

/* Zero it once. It can then be used again and again, and remembers the text of the date. */
struct reply_buffer {
    u8 text[REPLY_MAX_SIZE + REPLY_PIECE_SIZE + REPLY_ORIGIN_SIZE];
    u32 size;
    u16 flags;
    u8 piece;
    u8 origin;
    struct reply_value values[REPLY_VALUES];
};

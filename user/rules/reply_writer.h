/* Lays text, fields and jumps out as the pieces of a reply template. */
#pragma once

#include "reply.h"
#include "rules/report.h"

struct reply_writer {
    struct reply_template *template;
    u32 text_size;
    u32 waits;  /* how often REPLY_FIELD_RETRY_SECONDS has been written */
    u32 pieces; /* the last of them may still be open */
    bool takes_text;
    bool takes_jump;
    bool overflowed;
};

void write_text(struct reply_writer *writer, const char *format, ...) PRINTF_LIKE(2);
void write_field(struct reply_writer *writer, enum reply_field field);

/* Ends the reply if it has any of `flags`, unless the jump is then given to land_jump. */
u32 write_jump(struct reply_writer *writer, u16 flags);
void land_jump(struct reply_writer *writer, u32 jump);

void begin_form(struct reply_writer *writer, enum reply_form form);

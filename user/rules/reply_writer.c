#include "rules/reply_writer.h"

#include <stdarg.h>

static struct reply_piece *last_piece(const struct reply_writer *writer)
{
    return &writer->template->pieces[writer->pieces - 1];
}

static void open_piece(struct reply_writer *writer)
{
    if (writer->pieces == REPLY_MAX_STEPS)
        writer->overflowed = true;
    else
        writer->pieces++;
    *last_piece(writer) = (struct reply_piece){.start = writer->text_size};
    writer->takes_text = writer->takes_jump = true;
}

/* The index of the piece that is written next. */
static u8 close_piece(struct reply_writer *writer)
{
    writer->takes_text = writer->takes_jump = false;
    return writer->pieces;
}

void write_text(struct reply_writer *writer, const char *format, ...)
{
    size_t room = REPLY_TEMPLATE_TEXT - writer->text_size;
    va_list arguments;

    va_start(arguments, format);
    size_t size =
        vsnprintf((char *)writer->template->text + writer->text_size, room + 1, format, arguments);
    va_end(arguments);
    if (size > room) {
        writer->overflowed = true;
        return;
    }
    for (; size; size--) {
        if (!writer->takes_text || last_piece(writer)->size == REPLY_PIECE_SIZE)
            open_piece(writer);
        last_piece(writer)->size++;
        writer->text_size++;
    }
}

void write_field(struct reply_writer *writer, enum reply_field field)
{
    if (!writer->takes_text)
        open_piece(writer);
    last_piece(writer)->field = field;
    writer->takes_text = false;
    writer->waits += field == REPLY_FIELD_RETRY_SECONDS;
}

u32 write_jump(struct reply_writer *writer, u16 flags)
{
    if (!writer->takes_jump)
        open_piece(writer);
    last_piece(writer)->jump_if = flags;
    last_piece(writer)->jump_to = REPLY_MAX_STEPS;
    return close_piece(writer) - 1;
}

void land_jump(struct reply_writer *writer, u32 jump)
{
    writer->template->pieces[jump].jump_to = close_piece(writer);
}

void begin_form(struct reply_writer *writer, enum reply_form form)
{
    writer->template->first_piece[form] = close_piece(writer);
}

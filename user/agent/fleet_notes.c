#include "agent/fleet_notes.h"

#include <event2/buffer.h>
#include <unistd.h>

#include "rules/report.h"

#define UNREAD_MAX (16 << 20)

void notes_open(struct notes *notes, int fd)
{
    *notes = (struct notes){fd, must(evbuffer_new()), must(evbuffer_new())};
}

void notes_close(struct notes *notes)
{
    if (!notes->in)
        return;
    close(notes->fd);
    evbuffer_free(notes->in);
    evbuffer_free(notes->out);
    *notes = (struct notes){0};
}

void notes_send(struct notes *notes, struct note note)
{
    evbuffer_add(notes->out, &note, sizeof(note));
}

bool notes_next(struct notes *notes, struct note *note)
{
    return evbuffer_get_length(notes->in) >= sizeof(*note) &&
           evbuffer_remove(notes->in, note, sizeof(*note)) > 0;
}

void notes_exchange(struct notes *notes)
{
    while (evbuffer_get_length(notes->out) && evbuffer_write(notes->out, notes->fd) > 0)
        continue;
    while (evbuffer_get_length(notes->in) < UNREAD_MAX &&
           evbuffer_read(notes->in, notes->fd, -1) > 0)
        continue;
}

/*
 * The one renderer of refusals and quota headers, for the kernel and userspace alike. Call
 * reply_begin(), then reply_step() until it returns false, which takes at most REPLY_MAX_STEPS.
 * The reply is then the first `size` bytes of the buffer's `text`.
 */
#pragma once

#include "limiter/types.h"
#include "reply/values.h"

#define REPLY_MAX_SECONDS 0x7fffffffULL

/*
 * Reads `wait_ns`, `remaining` and `reset_ns`. A refusal's wait is rounded up, is at least a
 * second, and has `jitter_seconds` added; its reset names the same moment, so that a client may
 * obey either. The caller sets the origin.
 */
INLINE void reply_facts_fill(struct reply_facts *facts, const struct reading *reading,
                             struct instant at, u32 jitter_seconds, u8 flags)
{
    u64 wait = larger(divide_up(reading->wait_ns, NS_PER_SECOND), 1) + jitter_seconds;
    u64 reset = flags & REPLY_ADMITTED ? divide_up(reading->reset_ns, NS_PER_SECOND) : wait;

    facts->remaining = reading->remaining;
    facts->unix_time = (at.now_ns + at.wall_offset_ns) / NS_PER_SECOND;
    facts->retry_after = smaller(wait, REPLY_MAX_SECONDS);
    facts->reset = smaller(reset, REPLY_MAX_SECONDS);
    facts->origin = 0;
    facts->flags = flags;
}

/* The facts' `origin` for a request whose Origin has this hash: 0 when it is not configured. */
INLINE u8 reply_find_origin(const struct reply_origins *origins, u64 hash)
{
    for (u32 i = 0; i < REPLY_MAX_ORIGINS && origins->sizes[i]; i++)
        if (origins->hashes[i] == hash)
            return i + 1;
    return 0;
}

/* Whether scripts from this origin may read the reply, and so whether a preflight gets a 204. */
INLINE bool reply_allows_origin(const struct reply_template *template, u8 origin)
{
    return template->any_origin || (2U * template->origins >> (origin & 31) & 1);
}

INLINE enum reply_form reply_form_for(const struct reply_template *template,
                                      const struct reply_facts *facts)
{
    if (facts->flags & REPLY_ADMITTED)
        return FORM_ADMITTED;
    if (facts->flags & REPLY_MINIMAL)
        return FORM_MINIMAL;
    if (facts->flags & REPLY_PREFLIGHT && reply_allows_origin(template, facts->origin))
        return FORM_PREFLIGHT;
    return FORM_FULL;
}

INLINE void reply_begin(struct reply_buffer *buffer, const struct reply_template *template,
                        const struct reply_facts *facts)
{
    struct reply_value *values = buffer->values;
    u64 body = within(facts->flags / REPLY_HTML, 2);
    /* `unix_time` is rounded down, so a moment that is told as a time needs a second more. */
    u64 next_second = facts->unix_time + 1;

    buffer->size = 0;
    buffer->piece = template->first_piece[within(reply_form_for(template, facts), REPLY_FORMS)];
    buffer->origin = facts->origin - 1;
    buffer->flags = facts->flags | REPLY_ALWAYS |
                    !reply_allows_origin(template, facts->origin) * REPLY_FOREIGN_ORIGIN;

    values[REPLY_FIELD_NONE].start = REPLY_VALUE_SIZE;
    value_set_date(&values[REPLY_FIELD_DATE], facts->unix_time);
    if (template->retry_as_date)
        value_set_date(&values[REPLY_FIELD_RETRY_DATE], next_second + facts->retry_after);
    value_set_number(&values[REPLY_FIELD_RETRY_SECONDS], facts->retry_after);
    value_set_number(&values[REPLY_FIELD_REMAINING], facts->remaining);
    value_set_number(&values[REPLY_FIELD_RESET],
                     facts->reset + template->reset_as_time * next_second);
    value_set_number(&values[REPLY_FIELD_BODY_SIZE],
                     template->body_sizes[body] +
                         template->body_waits[body] *
                             value_size(&values[REPLY_FIELD_RETRY_SECONDS]));

    if (facts->flags & REPLY_CLOSE)
        VALUE_SET_LITERAL(&values[REPLY_FIELD_CONNECTION], "Connection: close\r\n");
    else if (facts->flags & REPLY_KEEP_ALIVE)
        VALUE_SET_LITERAL(&values[REPLY_FIELD_CONNECTION], "Connection: keep-alive\r\n");
    else
        values[REPLY_FIELD_CONNECTION].start = REPLY_VALUE_SIZE;
}

/* Adds one piece, and returns whether more follow. Copies run over; the next one covers that. */
INLINE bool reply_step(struct reply_buffer *buffer, const struct reply_template *template,
                       const struct reply_origins *origins)
{
    const struct reply_piece *piece = &template->pieces[within(buffer->piece, REPLY_MAX_STEPS)];
    u64 start = opaque(piece->start);
    u64 size = opaque(buffer->size);

    if (start > REPLY_TEMPLATE_TEXT || size > REPLY_MAX_SIZE)
        return false;
    copy_words(&buffer->text[size], &template->text[start], REPLY_PIECE_SIZE);
    size = opaque(size + piece->size);
    if (size > REPLY_MAX_SIZE)
        return false;

    if (UNLIKELY(piece->field == REPLY_FIELD_ORIGIN)) {
        u64 origin = within(buffer->origin, REPLY_MAX_ORIGINS);

        copy_words(&buffer->text[size], origins->texts[origin], REPLY_ORIGIN_SIZE);
        size += origins->sizes[origin];
    } else {
        const struct reply_value *value = &buffer->values[within(piece->field, REPLY_VALUES)];

        copy_words(&buffer->text[size], &value->text[within(value->start, REPLY_VALUE_SIZE)],
                   REPLY_VALUE_SIZE);
        size += value_size(value);
    }
    buffer->size = size;
    buffer->piece = buffer->flags & piece->jump_if ? piece->jump_to : buffer->piece + 1;
    return buffer->piece < REPLY_MAX_STEPS;
}

INLINE void reply_render(struct reply_buffer *buffer, const struct reply_template *template,
                         const struct reply_origins *origins, const struct reply_facts *facts)
{
    reply_begin(buffer, template, facts);
    for (u32 i = 0; i < REPLY_MAX_STEPS && reply_step(buffer, template, origins); i++)
        ;
}

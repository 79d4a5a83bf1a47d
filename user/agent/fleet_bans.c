#include "agent/fleet_bans.h"

#include "agent/fleet_ledger.h"

static s64 clock_offset_seconds(const struct redis *redis)
{
    return (redis->clock_offset_ms + 500) / 1000;
}

bool bans_gather(struct ban_parcel *parcel, struct notes *notes, const struct redis *redis)
{
    struct note note;

    parcel->count = parcel->forgotten_count = 0;
    while (parcel->count + parcel->forgotten_count < PARCEL_BANS) {
        if (!notes_next(notes, &note))
            return false;
        if (note.kind == NOTE_FORGET) {
            parcel->forgotten[parcel->forgotten_count++] = note.ban;
            continue;
        }
        struct stored_ban *stored = &parcel->bans[parcel->count++];

        stored->ban = note.ban;
        stored->ban.until = ban_shifted(note.ban.until, clock_offset_seconds(redis));
        value_seal(stored, sizeof(*stored));
    }
    return true;
}

size_t bans_queue(const struct ban_parcel *parcel, struct redis *redis)
{
    AUTO_COMMAND struct command forget = command_begin(redis, "HDEL", BANS_KEY);
    AUTO_COMMAND struct command store = command_begin(redis, "HSET", BANS_KEY);

    for (size_t i = 0; i < parcel->forgotten_count; i++)
        command_add(&forget, &parcel->forgotten[i], BAN_NAME_SIZE);
    for (size_t i = 0; i < parcel->count; i++) {
        command_add(&store, &parcel->bans[i].ban, BAN_NAME_SIZE);
        command_add(&store, &parcel->bans[i], sizeof(parcel->bans[i]));
    }
    if (parcel->forgotten_count)
        redis_queue_write(redis, &forget, LEDGER_GRACE_SECONDS * 1000);
    if (parcel->count)
        redis_queue_write(redis, &store, LEDGER_GRACE_SECONDS * 1000);
    return !!parcel->forgotten_count + !!parcel->count;
}

void bans_deliver(struct notes *notes, struct redis *redis, const redisReply *value)
{
    redisReply part = *value;
    struct stored_ban stored;

    do {
        part.len = smaller(value->len - (part.str - value->str), sizeof(stored));
        if (!value_open(redis, &part, &stored, sizeof(stored)))
            return;
        stored.ban.until = ban_shifted(stored.ban.until, -clock_offset_seconds(redis));
        notes_send(notes, (struct note){NOTE_BAN, .ban = stored.ban});
        part.str += sizeof(stored);
    } while (part.str < value->str + value->len);
}

struct roll_call {
    struct notes *notes;
    struct redis *redis;
};

static void deliver_from_roll(void *context, const redisReply *value)
{
    const struct roll_call *call = context;

    bans_deliver(call->notes, call->redis, value);
}

void bans_call_roll(struct notes *notes, struct redis *redis)
{
    notes_send(notes, (struct note){.kind = NOTE_ROLL_BEGINS});
    redis_scan(redis, BANS_KEY, deliver_from_roll, &(struct roll_call){notes, redis});
    if (redis_is_well(redis))
        notes_send(notes, (struct note){.kind = NOTE_ROLL_ENDS});
}

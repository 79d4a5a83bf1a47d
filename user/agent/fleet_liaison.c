#include "agent/fleet_liaison.h"

#include <sys/socket.h>
#include <unistd.h>

#include "agent/counters.h"
#include "datapath/clock.h"
#include "datapath/fleet.h"
#include "datapath/lifecycle.h"

#define LOOK_EVERY_SECONDS 60

static void close_sockets(struct liaison *liaison)
{
    if (!liaison->notes.in)
        return;
    notes_close(&liaison->notes);
    close(liaison->line);
    close(liaison->post.notes);
    close(liaison->post.line);
}

int liaison_open(struct liaison *liaison, const struct instance *instance)
{
    int notes[2], line[2];

    close_sockets(liaison);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, notes))
        return report_errno(errno, "cannot start sharing with the fleet");
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, line)) {
        int error = report_errno(errno, "cannot start sharing with the fleet");

        close(notes[0]);
        close(notes[1]);
        return error;
    }
    /* Root may pass the usual limit, so that a long list of bans crosses in a few ticks. */
    for (int i = 0; i < 2; i++)
        setsockopt(notes[i], SOL_SOCKET, SO_SNDBUFFORCE, &(int){4 << 20}, sizeof(int));
    notes_open(&liaison->notes, notes[0]);
    liaison->line = line[0];
    liaison->post = (struct fleet_post){liaison->access.password, notes[1], line[1]};
    if (!liaison->ledger.count)
        ledger_load(&liaison->ledger, instance);
    counter_set(instance, COUNTER_FLEET_UP, 0);
    return 0;
}

static void adopt_secret(struct instance *instance, const struct http_digest_key *secret)
{
    if (!memcmp(secret, &instance_config(instance)->interest.digest_key, sizeof(*secret)))
        return;
    if (instance_replace_secret(instance, secret))
        report_warning("fleet: this host's key digests differ from the others', so limits by key "
                       "are not shared; mend the above, and restart the agent");
    else
        report_note("fleet: keys now have the fleet's digests; a key that was banned, allowed or "
                    "joined to a plan here before must be named again");
}

static void settle_bans(struct liaison *liaison, struct instance *instance, struct note *note,
                        bool has_note)
{
    /* Before the look, so that nothing that changes during it is missed. */
    liaison->ban_count = instance_ban_count(instance);
    liaison->generation = instance->control->generation;
    liaison->looked_at = monotonic_seconds();
    int error = ledger_begin(&liaison->ledger, instance, &liaison->notes);

    notes_exchange(&liaison->notes);
    for (; has_note; has_note = notes_next(&liaison->notes, note)) {
        if (note->kind == NOTE_SECRET)
            adopt_secret(instance, &note->secret);
        else
            ledger_hear(&liaison->ledger, note);
    }
    if (!error)
        ledger_finish(&liaison->ledger);
}

void liaison_tick(struct liaison *liaison, struct instance *instance,
                  const struct fleet_settings *settings)
{
    struct note note;

    if (!liaison->notes.in || !liaison->access.description)
        return;
    if (settings->server.kind == ENDPOINT_UNIX)
        fleet_access_serve(liaison->line, settings->server.host);
    notes_exchange(&liaison->notes);
    bool has_note = notes_next(&liaison->notes, &note);

    if (!has_note && liaison->generation == LOAD_ONCE(instance->control->generation) &&
        liaison->ban_count == instance_ban_count(instance) &&
        monotonic_seconds() < liaison->looked_at + LOOK_EVERY_SECONDS)
        return;
    if (instance_lock(instance))
        return;
    settle_bans(liaison, instance, &note, has_note);
    instance_unlock(instance);
    notes_exchange(&liaison->notes);
}

void liaison_free(struct liaison *liaison)
{
    close_sockets(liaison);
    fleet_access_free(&liaison->access);
    ledger_free(&liaison->ledger);
}

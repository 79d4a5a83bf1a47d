#include "agent/admission.h"

#include "agent/counters.h"
#include "agent/loop.h"
#include "datapath/clock.h"
#include "datapath/responder.h"

#define SEATS_PER_CLIENT 64
#define SEATS_TO_REOPEN (SEATS * 3 / 4)
#define CLIENT_IPV6_PREFIX 64

/*
 * A handshake is charged its own time and this much more. That keeps them below a thousand a
 * second, and slow keys below one core.
 */
#define HANDSHAKE_FEE_NS NS_PER_MS
#define HANDSHAKE_CREDIT_NS NS_PER_SECOND

static struct {
    const struct instance *instance;
    struct room {
        TAILQ_HEAD(, seat) seats; /* the oldest first */
        unsigned taken;
        bool crowded;
    } rooms[LISTENERS];
    u64 handshakes_paid_at;
    bool overdrawn;
    struct event *repaid;
    bool retired;
} admission;

static void publish(enum listener listener)
{
    struct room *room = &admission.rooms[listener];

    room->crowded = room->taken >= (room->crowded ? SEATS_TO_REOPEN : SEATS);
    if (admission.retired)
        return;
    counter_set(admission.instance, COUNTER_OPEN_PLAIN + listener, room->taken);
    responder_set_full(admission.instance, listener,
                       room->crowded || (listener == LISTENER_TLS && admission.overdrawn));
}

static void resume_handshakes(int fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    (void)argument;
    admission.overdrawn = false;
    publish(LISTENER_TLS);
}

void admission_charge_handshake(u64 spent_ns)
{
    u64 now = monotonic_ns();
    u64 debt = excess(admission.handshakes_paid_at, now) + spent_ns;

    admission.handshakes_paid_at = now + debt;
    if (debt <= HANDSHAKE_CREDIT_NS)
        return;
    admission.overdrawn = true;
    loop_after(admission.repaid, debt - HANDSHAKE_CREDIT_NS * 9 / 10);
    publish(LISTENER_TLS);
}

void admission_start(const struct post *post)
{
    admission.instance = post->instance;
    admission.repaid = loop_timer(post->loop, resume_handshakes, NULL);
    for (int listener = 0; listener < LISTENERS; listener++) {
        TAILQ_INIT(&admission.rooms[listener].seats);
        publish(listener);
    }
}

void admission_retire(void)
{
    admission.retired = true;
}

/* The oldest connection has had the longest to say what it wants. */
static struct seat *seat_to_clear(struct room *room, const struct address *client)
{
    struct seat *seat, *oldest = NULL;
    unsigned count = 0;

    TAILQ_FOREACH(seat, &room->seats, by_age)
    {
        if (address_equal(&seat->client, client) && !count++)
            oldest = seat;
    }
    if (count >= SEATS_PER_CLIENT)
        return oldest;
    return room->taken >= SEATS ? TAILQ_FIRST(&room->seats) : NULL;
}

struct seat *admission_enter(struct seat *seat, enum listener listener,
                             const struct address *client)
{
    struct address mask = address_mask(address_is_ipv4(client) ? ADDRESS_BITS : CLIENT_IPV6_PREFIX);
    struct room *room = &admission.rooms[listener];
    struct seat *cleared;

    seat->client = address_and(client, &mask);
    seat->listener = listener;
    cleared = seat_to_clear(room, &seat->client);
    TAILQ_INSERT_TAIL(&room->seats, seat, by_age);
    room->taken++;
    if (listener == LISTENER_TLS)
        admission_charge_handshake(HANDSHAKE_FEE_NS);
    publish(listener);
    return cleared;
}

void admission_leave(struct seat *seat)
{
    struct room *room = &admission.rooms[seat->listener];

    TAILQ_REMOVE(&room->seats, seat, by_age);
    room->taken--;
    publish(seat->listener);
}

bool admission_is_empty(void)
{
    return !admission.rooms[LISTENER_PLAIN].taken && !admission.rooms[LISTENER_TLS].taken;
}

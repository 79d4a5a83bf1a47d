/*
 * The duty of sharing with the fleet. Twenty times a second, in one round trip, it appends this
 * host's spending and bans to a stream, the feed, and reads what the others have appended.
 */
#include "agent/counters.h"
#include "agent/fleet_bans.h"
#include "agent/fleet_liaison.h"
#include "agent/fleet_spending.h"
#include "agent/loop.h"
#include "agent/worker.h"
#include "datapath/clock.h"
#include "rules/values.h"

#define ROUND_NS (50 * NS_PER_MS)
#define RETRY_NS (200 * NS_PER_MS)
#define HEARTBEAT_NS NS_PER_SECOND
#define FEED_KEEPS_MS 10000
#define RESUME_WITHIN_MS 8000
#define FEED_ENTRIES 256 /* in one reply */
/* A new host lets the old ones be first to give an empty server its charter. */
#define NEWCOMER_WAIT_NS (500 * NS_PER_MS)

#define FEED_KEY "feed"
#define CHARTER_KEY "charter"

/* The first host to find none writes it. Another one means that the server has lost its data. */
struct charter {
    u64 seal;
    u64 serial;
    u64 written_at_ms;
    struct http_digest_key secret;
};

/* Of an entry in a stream. */
struct position {
    u64 ms;
    u64 sequence;
};

static struct {
    struct post *post; /* its rules stay as they were, since new settings bring a new worker */
    struct live_rules *live;
    struct event *timer;
    struct redis redis;
    struct notes notes;
    struct sharing *sharing;
    struct ban_parcel *parcel;
    char *feed_key;
    char *charter_key;
    char *bans_key;

    bool joined;
    struct charter charter; /* the one last joined under; all zero before that */
    struct position cursor;
    u64 first_contact_ns;
    u64 shared_at_ns;
    u64 heartbeat_at_ns;
    char told[sizeof(((struct redis *)NULL)->problem)]; /* the problem last logged */
} fleet;

static const struct http_digest_key *own_secret(void)
{
    return &instance_config(fleet.post->instance)->interest.digest_key;
}

static struct position position_of(const redisReply *id)
{
    char *dash;
    u64 ms = strtoull(id->str, &dash, 10);

    return (struct position){ms, *dash ? strtoull(dash + 1, NULL, 10) : 0};
}

static void queue_append(const char *field, const void *value, size_t size)
{
    struct short_text oldest = short_format("%llu", redis_now_ms(&fleet.redis) - FEED_KEEPS_MS);
    const char *words[] = {"MINID", "~", oldest.text, "*", field};
    AUTO_COMMAND struct command command = command_begin(&fleet.redis, "XADD", FEED_KEY);

    for (size_t i = 0; i < LENGTH_OF(words); i++)
        command_add(&command, words[i], strlen(words[i]));
    command_add(&command, value, size);
    redis_queue_write(&fleet.redis, &command, FEED_KEEPS_MS);
}

static void delete_key(const char *key)
{
    redis_queue(&fleet.redis, "DEL %s", key);
    redis_skip_reply(&fleet.redis);
}

/* Where the entry went. */
static struct position read_appended(void)
{
    AUTO_REPLY redisReply *results = redis_written(&fleet.redis);
    const redisReply *id = reply_element(results, 0, REDIS_REPLY_STRING);

    if (!id)
        redis_fail(&fleet.redis, "the server does not answer as Redis does");
    return id ? position_of(id) : (struct position){0};
}

/* The last entry's position. A feed with one in the future could be neither trimmed nor added to.
 */
static struct position find_end_of_feed(void)
{
    redis_claim_key(&fleet.redis, FEED_KEY, "stream");
    redis_queue(&fleet.redis, "XREVRANGE %s + - COUNT 1", fleet.feed_key);
    AUTO_REPLY redisReply *reply = redis_reply(&fleet.redis);
    const redisReply *id =
        reply_element(reply_element(reply, 0, REDIS_REPLY_ARRAY), 0, REDIS_REPLY_STRING);

    if (id && position_of(id).ms <= redis_now_ms(&fleet.redis) + FEED_KEEPS_MS)
        return position_of(id);
    if (id) {
        fleet.redis.malformed++;
        delete_key(fleet.feed_key);
    }
    return (struct position){0};
}

static void propose_charter(void)
{
    struct charter charter = {.secret =
                                  fleet.charter.serial ? fleet.charter.secret : *own_secret()};

    charter.written_at_ms = redis_now_ms(&fleet.redis);
    arc4random_buf(&charter.serial, sizeof(charter.serial));
    value_seal(&charter, sizeof(charter));
    redis_queue(&fleet.redis, "SET %s %b NX EX %lld", fleet.charter_key, &charter, sizeof(charter),
                LEDGER_GRACE_SECONDS);
    redis_skip_reply(&fleet.redis);
}

static bool fetch_charter(struct charter *charter)
{
    redis_claim_key(&fleet.redis, CHARTER_KEY, "string");
    redis_queue(&fleet.redis, "GET %s", fleet.charter_key);
    AUTO_REPLY redisReply *reply = redis_reply(&fleet.redis);

    if (!reply || reply->type == REDIS_REPLY_NIL)
        return false;
    if (value_open(&fleet.redis, reply, charter, sizeof(*charter)))
        return true;
    delete_key(fleet.charter_key);
    return false;
}

static bool agree_on_charter(struct charter *charter)
{
    if (fetch_charter(charter))
        return true;
    if (!redis_is_well(&fleet.redis))
        return false;
    fleet.first_contact_ns = fleet.first_contact_ns ?: monotonic_ns();
    if (!fleet.charter.serial && monotonic_ns() < fleet.first_contact_ns + NEWCOMER_WAIT_NS)
        return false;
    propose_charter();
    return fetch_charter(charter);
}

/* It has after a short break, and while a server that lost its data is still young. */
static bool feed_has_all_that_was_missed(const struct charter *charter)
{
    if (charter->serial == fleet.charter.serial)
        return monotonic_ns() < fleet.shared_at_ns + RESUME_WITHIN_MS * NS_PER_MS;
    return fleet.charter.serial &&
           redis_now_ms(&fleet.redis) < charter->written_at_ms + RESUME_WITHIN_MS;
}

/* Levels stand in for a feed that lacks something. They are read first, so nothing counts twice. */
static void join(void)
{
    struct charter charter;

    if (!agree_on_charter(&charter))
        return;
    bool resumes = feed_has_all_that_was_missed(&charter);

    if (memcmp(&charter.secret, own_secret(), sizeof(charter.secret)) != 0)
        notes_send(&fleet.notes, (struct note){NOTE_SECRET, .secret = charter.secret});
    sharing_load_levels(fleet.sharing, !resumes);
    struct position end = find_end_of_feed();

    bans_call_roll(&fleet.notes, &fleet.redis);
    if (!redis_is_well(&fleet.redis))
        return;
    if (!resumes)
        fleet.cursor = end;
    else if (charter.serial != fleet.charter.serial)
        fleet.cursor = (struct position){0};
    fleet.charter = charter;
    fleet.joined = true;
    fleet.heartbeat_at_ns = 0;
}

static void read_entry(const redisReply *entry)
{
    const redisReply *id = reply_element(entry, 0, REDIS_REPLY_STRING);
    const redisReply *pair = reply_element(entry, 1, REDIS_REPLY_ARRAY);
    const redisReply *field = reply_element(pair, 0, REDIS_REPLY_STRING);
    const redisReply *value = reply_element(pair, 1, REDIS_REPLY_STRING);

    if (id)
        fleet.cursor = position_of(id);
    if (field && value && !strcmp(field->str, "spent"))
        sharing_fold(fleet.sharing, value);
    else if (field && value && !strcmp(field->str, "bans"))
        bans_deliver(&fleet.notes, &fleet.redis, value);
    else
        fleet.redis.malformed++;
}

/* Returns whether more may wait. */
static bool read_feed(void)
{
    AUTO_REPLY redisReply *reply = redis_reply(&fleet.redis);
    const redisReply *entries =
        reply_element(reply_element(reply, 0, REDIS_REPLY_ARRAY), 1, REDIS_REPLY_ARRAY);

    for (size_t i = 0; entries && i < entries->elements; i++)
        read_entry(entries->element[i]);
    sharing_flush(fleet.sharing);
    return entries && entries->elements == FEED_ENTRIES;
}

static void read_charter(void)
{
    AUTO_REPLY redisReply *reply = redis_reply(&fleet.redis);

    if (reply && ((size_t)reply->len != sizeof(fleet.charter) ||
                  memcmp(reply->str, &fleet.charter, sizeof(fleet.charter)) != 0))
        fleet.joined = false;
}

static void check_position(void)
{
    struct position position = read_appended();

    if (!redis_is_well(&fleet.redis))
        return;
    /* The feed was made anew, and its positions start lower. */
    if (position.ms < fleet.cursor.ms)
        fleet.cursor = (struct position){0};
    if (position.ms > redis_now_ms(&fleet.redis) + FEED_KEEPS_MS)
        fleet.joined = false;
}

/* One round trip. Returns whether the next should follow at once. */
static bool share(void)
{
    struct redis *redis = &fleet.redis;
    struct sharing *sharing = fleet.sharing;
    struct ban_parcel *parcel = fleet.parcel;
    bool heartbeat = monotonic_ns() >= fleet.heartbeat_at_ns;
    bool more = bans_gather(parcel, &fleet.notes, redis);

    sharing_take(sharing, heartbeat);
    more |= sharing->count > BATCH_RECORDS / 2;
    redis_queue(redis, "TIME");
    if (sharing->pending)
        queue_append("spent", &sharing->outgoing, sharing_batch_size(sharing));
    size_t writes = bans_queue(parcel, redis);

    if (parcel->count) {
        queue_append("bans", parcel->bans, parcel->count * sizeof(parcel->bans[0]));
        writes++;
    }
    redis_queue(redis, "GET %s", fleet.charter_key);
    redis_queue(redis, "XREAD COUNT %d STREAMS %s %llu-%llu", FEED_ENTRIES, fleet.feed_key,
                fleet.cursor.ms, fleet.cursor.sequence);
    if (heartbeat) {
        redis_queue(redis, "EXPIRE %s %lld", fleet.charter_key, LEDGER_GRACE_SECONDS);
        redis_queue(redis, "EXPIRE %s %lld", fleet.bans_key, LEDGER_GRACE_SECONDS);
        fleet.heartbeat_at_ns = monotonic_ns() + HEARTBEAT_NS;
    }

    redis_read_time(redis);
    if (sharing->pending)
        check_position();
    redis_skip_written(redis, writes);
    read_charter();
    more |= read_feed();
    for (int expiries = heartbeat ? 2 : 0; expiries; expiries--)
        redis_skip_reply(redis);
    if (redis_is_well(redis))
        sharing_confirm(sharing);
    if (redis_is_well(redis))
        fleet.shared_at_ns = monotonic_ns();
    return more;
}

static void drain_into(enum agent_counter counter, u64 *count)
{
    const struct instance *instance = fleet.post->instance;

    counter_set(instance, counter, counter_read(instance, counter) + *count);
    *count = 0;
}

/* The log tells each change once. */
static void publish_state(void)
{
    const struct instance *instance = fleet.post->instance;
    const char *url = fleet.redis.settings->server.url;
    const char *problem = fleet.redis.problem;
    bool up = fleet.joined && !memcmp(&fleet.charter.secret, own_secret(), sizeof(*own_secret()));

    if (*problem && strcmp(problem, fleet.told) != 0) {
        report_warning("fleet: cannot share through %s (%s); enforcing alone until it can", url,
                       problem);
        snprintf(fleet.told, sizeof(fleet.told), "%s", problem);
    }
    if (*problem)
        counter_step(instance, COUNTER_FLEET_FAILURES);
    if (up && !counter_read(instance, COUNTER_FLEET_UP)) {
        report_note("fleet: sharing through %s", url);
        fleet.told[0] = '\0';
    }
    counter_set(instance, COUNTER_FLEET_HOSTS, up ? sharing_count_hosts(fleet.sharing) : 0);
    counter_set(instance, COUNTER_FLEET_UP, up);
    drain_into(COUNTER_FLEET_SENT, &fleet.sharing->sent);
    drain_into(COUNTER_FLEET_FOLDED, &fleet.sharing->folded);
    drain_into(COUNTER_FLEET_MALFORMED, &fleet.redis.malformed);
}

static void follow_rules(void)
{
    if (live_rules_refresh(fleet.post->instance, &fleet.live) <= 0)
        return;
    sharing_use_rules(fleet.sharing, fleet.live);
    if (fleet.joined)
        sharing_load_levels(fleet.sharing, false);
}

static void run_round(int fd, short what, void *argument)
{
    bool more = false;
    struct note unsent;

    (void)fd;
    (void)what;
    (void)argument;
    follow_rules();
    notes_exchange(&fleet.notes);
    if (!redis_is_well(&fleet.redis)) {
        fleet.joined = false;
        redis_connect(&fleet.redis);
    }
    if (!fleet.joined) {
        /* The roll call brings up again whatever these said. */
        while (notes_next(&fleet.notes, &unsent))
            continue;
        join();
    }
    if (fleet.joined)
        more = share();
    fleet.joined &= redis_is_well(&fleet.redis);
    notes_exchange(&fleet.notes);
    publish_state();
    loop_after(fleet.timer, !redis_is_well(&fleet.redis) ? RETRY_NS : more ? 0 : ROUND_NS);
}

static int start(struct post *post)
{
    fleet.post = post;
    fleet.redis = (struct redis){.settings = &post->live->ruleset->settings.fleet,
                                 .password = post->fleet->password,
                                 .line = post->fleet->line};
    fleet.feed_key = redis_key(&fleet.redis, FEED_KEY);
    fleet.charter_key = redis_key(&fleet.redis, CHARTER_KEY);
    fleet.bans_key = redis_key(&fleet.redis, BANS_KEY);
    fleet.parcel = must(calloc(1, sizeof(*fleet.parcel)));
    fleet.sharing = must(calloc(1, sizeof(*fleet.sharing)));
    fleet.sharing->redis = &fleet.redis;
    fleet.sharing->instance = post->instance;
    arc4random_buf(&fleet.sharing->outgoing.host, sizeof(fleet.sharing->outgoing.host));
    notes_open(&fleet.notes, post->fleet->notes);
    sharing_use_rules(fleet.sharing, post->live);
    fleet.timer = loop_timer(post->loop, run_round, NULL);
    loop_after(fleet.timer, 0);

    int error = exchange_open(post->instance, &fleet.sharing->exchange);

    if (!error)
        fleet.sharing->exchange.shared->count = 0;
    return error;
}

/* Two must never use the exchange at once, so this worker is ended and does not retire. */
const struct duty fleet_duty = {"xdp429-fleet", start, NULL, NULL};

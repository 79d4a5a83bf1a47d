#include "agent/fleet_redis.h"

#include <stdarg.h>

#include "agent/fleet_access.h"
#include "agent/fleet_tls.h"
#include "datapath/clock.h"
#include "datapath/salt.h"

#define FORMAT_VERSION "v1" /* of all that we store */
#define SCAN_STEP 2048

static const struct timeval patience = {.tv_sec = 1};

void redis_fail(struct redis *redis, const char *format, ...)
{
    va_list arguments;

    if (redis->problem[0])
        return;
    va_start(arguments, format);
    vsnprintf(redis->problem, sizeof(redis->problem), format, arguments);
    va_end(arguments);
}

static void fail_as_context(struct redis *redis)
{
    bool waited = !strcmp(redis->context->errstr, strerror(EAGAIN));

    redis_fail(redis, "%s", waited ? "no answer within a second" : redis->context->errstr);
}

void reply_free(redisReply **reply)
{
    if (*reply)
        freeReplyObject(TAKE(*reply));
}

void redis_queue(struct redis *redis, const char *format, ...)
{
    va_list arguments;

    if (!redis_is_well(redis))
        return;
    va_start(arguments, format);
    redisvAppendCommand(redis->context, format, arguments);
    va_end(arguments);
}

static redisReply *next_reply(struct redis *redis)
{
    void *reply = NULL;

    if (redis_is_well(redis) && redisGetReply(redis->context, &reply) != REDIS_OK)
        fail_as_context(redis);
    return reply;
}

redisReply *redis_reply(struct redis *redis)
{
    redisReply *reply = next_reply(redis);

    if (reply && reply->type == REDIS_REPLY_ERROR) {
        redis_fail(redis, "the server says: %s", reply->str);
        reply_free(&reply);
    }
    return reply;
}

void redis_skip_reply(struct redis *redis)
{
    AUTO_REPLY redisReply *reply = redis_reply(redis);
}

/* The server's own words are not repeated, since some errors quote the command. */
static void log_in(struct redis *redis)
{
    if (redis->settings->user)
        redis_queue(redis, "AUTH %s %s", redis->settings->user, redis->password);
    else
        redis_queue(redis, "AUTH %s", redis->password);
    AUTO_REPLY redisReply *reply = next_reply(redis);

    if (reply && reply->type == REDIS_REPLY_ERROR)
        redis_fail(redis, "the server refused the user or the password");
}

static void dial(struct redis *redis)
{
    const struct fleet_server *server = &redis->settings->server;

    if (server->kind == ENDPOINT_UNIX) {
        int fd = fleet_access_dial(redis->line);

        if (fd < 0) {
            redis_fail(redis, "%s", strerror(-fd));
            return;
        }
        redis->context = must(redisConnectFd(fd));
    } else {
        redis->context = must(redisConnectWithTimeout(server->host, server->port, patience));
    }
    if (redis->context->err || redisSetTimeout(redis->context, patience))
        fail_as_context(redis);
}

void redis_connect(struct redis *redis)
{
    const struct fleet_server *server = &redis->settings->server;

    redisFree(TAKE(redis->context));
    redis->problem[0] = '\0';
    dial(redis);
    if (redis_is_well(redis) && server->tls) {
        const char *problem = fleet_tls_start(redis->context, redis->settings);

        if (problem)
            redis_fail(redis, "TLS: %s", problem);
    }
    if (redis->password)
        log_in(redis);
    if (server->database) {
        redis_queue(redis, "SELECT %u", server->database);
        redis_skip_reply(redis);
    }
    redis_queue(redis, "TIME");
    redis_read_time(redis);
}

const redisReply *reply_element(const redisReply *reply, size_t index, int type)
{
    if (!reply || reply->type != REDIS_REPLY_ARRAY || index >= reply->elements)
        return NULL;
    return reply->element[index]->type == type ? reply->element[index] : NULL;
}

u64 redis_now_ms(const struct redis *redis)
{
    return monotonic_ns() / NS_PER_MS + redis->clock_offset_ms;
}

/* The server read its clock between our two readings. An offset that agrees with that is kept. */
void redis_read_time(struct redis *redis)
{
    u64 before = redis_now_ms(redis);
    AUTO_REPLY redisReply *reply = redis_reply(redis);
    u64 after = redis_now_ms(redis);
    const redisReply *seconds = reply_element(reply, 0, REDIS_REPLY_STRING);
    const redisReply *microseconds = reply_element(reply, 1, REDIS_REPLY_STRING);

    if (!seconds || !microseconds) {
        redis_fail(redis, "the server does not answer as Redis does");
        return;
    }
    u64 now =
        strtoull(seconds->str, NULL, 10) * 1000 + strtoull(microseconds->str, NULL, 10) / 1000;

    if (now < before || now > after)
        redis->clock_offset_ms += (s64)(now - (before + after) / 2);
}

char *redis_key(const struct redis *redis, const char *name)
{
    const char *prefix = redis->settings->prefix;
    const char *last = strrchr(prefix, ':');

    return text_format("%s%s" FORMAT_VERSION ":%s", prefix, last && !last[1] ? "" : ":", name);
}

struct command command_begin(const struct redis *redis, const char *verb, const char *name)
{
    struct command command = {.key = redis_key(redis, name)};

    command_add(&command, verb, strlen(verb));
    command_add(&command, command.key, strlen(command.key));
    return command;
}

void command_add(struct command *command, const void *word, size_t size)
{
    if (!(command->count & (command->count - 1))) {
        size_t room = larger(2 * command->count, 1);

        command->words = must(reallocarray(command->words, room, sizeof(*command->words)));
        command->sizes = must(reallocarray(command->sizes, room, sizeof(*command->sizes)));
    }
    command->words[command->count] = word;
    command->sizes[command->count++] = size;
}

void command_free(struct command *command)
{
    free(command->words);
    free(command->sizes);
    free(command->key);
    *command = (struct command){0};
}

void redis_queue_write(struct redis *redis, const struct command *command, u64 lifetime_ms)
{
    if (!redis_is_well(redis))
        return;
    redis_queue(redis, "MULTI");
    redisAppendCommandArgv(redis->context, (int)command->count, command->words, command->sizes);
    redis_queue(redis, "PEXPIRE %s %llu", command->key, lifetime_ms);
    redis_queue(redis, "EXEC");
}

redisReply *redis_written(struct redis *redis)
{
    for (int queued = 0; queued < 3; queued++)
        redis_skip_reply(redis);
    redisReply *results = redis_reply(redis);
    const redisReply *error = reply_element(results, 0, REDIS_REPLY_ERROR);

    if (error)
        redis_fail(redis, "the server says: %s", error->str);
    return results;
}

void redis_skip_written(struct redis *redis, size_t count)
{
    while (count--) {
        AUTO_REPLY redisReply *results = redis_written(redis);
    }
}

void redis_claim_key(struct redis *redis, const char *name, const char *type)
{
    AUTO_FREE char *key = redis_key(redis, name);

    redis_queue(redis, "TYPE %s", key);
    AUTO_REPLY redisReply *reply = redis_reply(redis);

    if (!reply || !reply->str || !strcmp(reply->str, type) || !strcmp(reply->str, "none"))
        return;
    redis->malformed++;
    redis_queue(redis, "DEL %s", key);
    redis_skip_reply(redis);
}

void redis_scan(struct redis *redis, const char *name,
                void (*visit)(void *context, const redisReply *value), void *context)
{
    AUTO_FREE char *key = redis_key(redis, name);
    u64 cursor = 0;

    redis_claim_key(redis, name, "hash");
    do {
        redis_queue(redis, "HSCAN %s %llu COUNT %d", key, cursor, SCAN_STEP);
        AUTO_REPLY redisReply *reply = redis_reply(redis);
        const redisReply *next = reply_element(reply, 0, REDIS_REPLY_STRING);
        const redisReply *pairs = reply_element(reply, 1, REDIS_REPLY_ARRAY);

        for (size_t i = 1; pairs && i < pairs->elements; i += 2)
            visit(context, pairs->element[i]);
        cursor = next ? strtoull(next->str, NULL, 10) : 0;
    } while (cursor);
}

static u64 checksum(const void *value, size_t size)
{
    u64 sum = size;

    for (size_t at = sizeof(u64); at < size; at += sizeof(u64)) {
        u64 word;

        memcpy(&word, (const char *)value + at, sizeof(word));
        sum = salt_add(sum, word);
    }
    return sum;
}

void value_seal(void *value, size_t size)
{
    u64 sum = checksum(value, size);

    memcpy(value, &sum, sizeof(sum));
}

bool value_open(struct redis *redis, const redisReply *reply, void *value, size_t size)
{
    bool fits = reply && reply->type == REDIS_REPLY_STRING && (size_t)reply->len == size;
    u64 sum = fits ? checksum(reply->str, size) : 0;

    if (!fits || memcmp(reply->str, &sum, sizeof(sum)) != 0) {
        redis->malformed++;
        return false;
    }
    memcpy(value, reply->str, size);
    return true;
}

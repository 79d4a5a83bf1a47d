/*
 * The connection to the fleet's server. Commands are queued and their replies read in order. Reads
 * block, for a second at most: no packet waits on this process.
 *
 * The first failure sticks until the next redis_connect, and every later call does nothing. So
 * callers need look only once, at the end. Nothing here reports.
 */
#pragma once

#include <hiredis/hiredis.h>

#include "rules/model.h"
#include "rules/report.h"

#define AUTO_REPLY CLEANUP(reply_free)

struct redis {
    const struct fleet_settings *settings;
    const char *password;
    int line; /* for fleet_access_dial */
    redisContext *context;
    char problem[200];   /* empty while all is well */
    s64 clock_offset_ms; /* the server's clock less CLOCK_MONOTONIC */
    u64 malformed;       /* values and keys that were not ours */
};

void redis_connect(struct redis *redis);
void redis_fail(struct redis *redis, const char *format, ...) PRINTF_LIKE(2);

static inline bool redis_is_well(const struct redis *redis)
{
    return redis->context && !redis->problem[0];
}

/* The one clock that the whole fleet can read. */
u64 redis_now_ms(const struct redis *redis);

/* A command that writes to one of our keys, built a word at a time. */
struct command {
    const char **words;
    size_t *sizes;
    size_t count;
    char *key;
};

#define AUTO_COMMAND CLEANUP(command_free)

struct command command_begin(const struct redis *redis, const char *verb, const char *name);
/* It keeps the pointer, and not a copy. */
void command_add(struct command *command, const void *word, size_t size);
void command_free(struct command *command);

/* Queues the command, and with it, in one transaction, the key's expiry. */
void redis_queue_write(struct redis *redis, const struct command *command, u64 lifetime_ms);

/* Reads the reply to one redis_queue_write. */
redisReply *redis_written(struct redis *redis);
void redis_skip_written(struct redis *redis, size_t count);

/* The format is that of hiredis. */
void redis_queue(struct redis *redis, const char *format, ...);

/* The next reply; NULL after a failure, which an error from the server is. */
redisReply *redis_reply(struct redis *redis);
void redis_skip_reply(struct redis *redis);
void reply_free(redisReply **reply);

/* Sends what is queued, which must begin with TIME, and reads that reply. */
void redis_read_time(struct redis *redis);

/* NULL unless `reply` is an array that has this element, and of this type. */
const redisReply *reply_element(const redisReply *reply, size_t index, int type);

/* The full name of one of our keys, which the caller frees. */
char *redis_key(const struct redis *redis, const char *name);

/* Deletes the key if it holds another type than `type`. */
void redis_claim_key(struct redis *redis, const char *name, const char *type);

/* Shows `visit` every value in one of our hashes. */
void redis_scan(struct redis *redis, const char *name,
                void (*visit)(void *context, const redisReply *value), void *context);

/* Every value that we store begins with a word that checks the rest, which is whole words. */
void value_seal(void *value, size_t size);

/* Copies a value of this size, if it is one and is sealed. Otherwise it counts as malformed. */
bool value_open(struct redis *redis, const redisReply *reply, void *value, size_t size);

/*
 * What the fleet's worker and the supervisor tell each other. Bans and the digest secret take root
 * to change, so the worker only carries them. Notes have one size, and neither side ever waits.
 */
#pragma once

#include "address.h"
#include "http/request.h"

#define BAN_FOREVER 0x7fffffffffffffffLL

/* The latest word on one client's ban. */
struct ban_record {
    u64 salt; /* of the rule that handed it out; 0 for `xdp429 ban` */
    struct address address;
    u64 length;  /* up to here it is the record's name */
    u64 version; /* the highest wins */
    s64 until;   /* seconds, of CLOCK_MONOTONIC in a note and of the server's clock there */
    u64 lifted;
};

#define BAN_NAME_SIZE offsetof(struct ban_record, version)

enum note_kind {
    NOTE_BAN,         /* either way */
    NOTE_FORGET,      /* to the worker: this record has served its time */
    NOTE_ROLL_BEGINS, /* to the supervisor: all of the server's bans follow */
    NOTE_ROLL_ENDS,
    NOTE_SECRET, /* to the supervisor: the fleet digests keys with this */
};

struct note {
    u64 kind;
    union {
        struct ban_record ban;
        struct http_digest_key secret;
    };
};

struct notes {
    int fd; /* a stream socket that does not block */
    struct evbuffer *in;
    struct evbuffer *out;
};

void notes_open(struct notes *notes, int fd);
void notes_close(struct notes *notes);

void notes_send(struct notes *notes, struct note note);
bool notes_next(struct notes *notes, struct note *note);

/* Writes and reads as much as the socket allows. */
void notes_exchange(struct notes *notes);

/* The same moment on a clock that is this far ahead. */
static inline s64 ban_shifted(s64 until, s64 seconds)
{
    return until == BAN_FOREVER ? until : (s64)((u64)until + seconds);
}

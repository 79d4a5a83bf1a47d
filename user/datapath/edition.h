/* Writes a ruleset, with its lists and members, into a change. */
#pragma once

#include "datapath/change.h"

struct edition {
    struct ruleset *ruleset;
    const char *path; /* NULL keeps that of the file last loaded */
    struct http_digest_key secret;
    bool tuned;
    bool keeps_lists;        /* those from the file */
    bool keeps_read_members; /* those from members' files */
};

/* On a first attach it also brings back what commands had added, from the saved files. */
int edition_write(struct change *change, const struct edition *edition);

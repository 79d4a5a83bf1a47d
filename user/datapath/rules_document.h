/* The layout of DOCUMENT_RULES. */
#pragma once

#include <limits.h>

#include "datapath/compile.h"

struct rules_document {
    u64 revision;
    bool tuned;
    struct placement placement;
    char path[PATH_MAX]; /* empty if no file was ever loaded */
    char text[];
};

/* What metrics and logs call a client. */
#pragma once

#include "datapath/live.h"
#include "rules/values.h"

/* An address, a prefix or a digest; "global" or "plan:NAME" for a bucket that is shared. */
struct short_text label_client(const struct live_quota *quota, const struct address *client);

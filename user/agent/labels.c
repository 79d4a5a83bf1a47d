#include "agent/labels.h"

#include "rules/ruleset.h"

struct short_text label_client(const struct live_quota *quota, const struct address *client)
{
    struct prefix prefix = rule_client_prefix(quota->rule, client);

    if (!quota->quota.shared || client->high || client->low)
        return format_client(&prefix);
    return quota->plan ? short_format("plan:%s", quota->plan->name) : short_format("global");
}

#include "agent/labels.h"

struct short_text label_client(const struct live_quota *quota, const struct address *client)
{
    struct prefix prefix = {*client, ADDRESS_BITS};
    struct short_text label = {"global"};

    if (quota->quota.shared && !client->high && !client->low) {
        if (quota->plan)
            snprintf(label.text, sizeof(label.text), "plan:%s", quota->plan->name);
        return label;
    }
    if (address_is_ipv4(client))
        prefix.length = IPV4_OFFSET_BITS + quota->rule->ipv4_prefix;
    else if (!address_is_digest(client))
        prefix.length = quota->rule->ipv6_prefix;
    return format_client(&prefix);
}

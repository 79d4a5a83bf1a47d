#include "datapath/file_lists.h"

#include <ifaddrs.h>

#include "datapath/change.h"
#include "datapath/lists.h"
#include "datapath/live.h"
#include "rules/in6.h"
#include "rules/values.h"

#define SKIPPED_SHOWN 5

static void add_own_address(struct entries *own, const struct sockaddr *address)
{
    if (address->sa_family != AF_INET && address->sa_family != AF_INET6)
        return;
    entries_add(own,
                entry_of(&(struct prefix){address_of_socket(address), ADDRESS_BITS}, 0, FOREVER));
}

static int read_own_addresses(struct entries *own)
{
    struct ifaddrs *all;

    if (getifaddrs(&all))
        return report_errno(errno, "cannot list this host's addresses");
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        if (each->ifa_addr)
            add_own_address(own, each->ifa_addr);
    }
    freeifaddrs(all);
    entries_sort(own);
    return 0;
}

static const struct address *own_address_in(const struct entries *own, const struct prefix *prefix)
{
    for (size_t i = entries_search(own, &prefix->address);
         i < own->count && prefix_contains(prefix, &own->items[i].address); i++) {
        struct prefix client = entry_client(&own->items[i]);

        if (prefix_covers(prefix, &client))
            return &own->items[i].address;
    }
    return NULL;
}

static bool is_among(const struct prefixes *prefixes, const struct prefix *prefix)
{
    for (size_t i = 0; i < prefixes->count; i++) {
        if (prefixes->items[i].length == prefix->length &&
            address_equal(&prefixes->items[i].address, &prefix->address))
            return true;
    }
    return false;
}

/* Returns how many it left out. What the operator wrote after `deny` is meant, and stays. */
static int skip_own_networks(const struct settings *settings, const struct entries *own,
                             struct entries *entries)
{
    size_t before = entries->count;
    int skipped = 0;

    entries->count = 0;
    for (size_t i = 0; i < before; i++) {
        struct prefix client = entry_client(&entries->items[i]);
        const struct address *ours =
            entries->items[i].kind == LIST_DENY ? own_address_in(own, &client) : NULL;

        if (!ours || is_among(&settings->deny.written.prefixes, &client))
            entries->items[entries->count++] = entries->items[i];
        else if (++skipped <= SKIPPED_SHOWN)
            report_warning("deny-file: skipped %s, which holds this host's own address %s",
                           format_client(&client).text, format_address(ours).text);
    }
    if (skipped > SKIPPED_SHOWN)
        report_warning("deny-file: skipped %d more entries for this host's own networks",
                       skipped - SKIPPED_SHOWN);
    return skipped;
}

static void add_all(struct entries *entries, const struct prefixes *clients, enum list_kind kind)
{
    for (size_t i = 0; i < clients->count; i++)
        entries_add(entries, entry_of(&clients->items[i], kind, FOREVER));
}

int file_lists_gather(const struct settings *settings, struct entries *entries)
{
    AUTO_ENTRIES struct entries own = {0};
    int error = settings->deny.read.prefixes.count ? read_own_addresses(&own) : 0;

    add_all(entries, &settings->allow.written.prefixes, LIST_ALLOW);
    add_all(entries, &settings->allow.read.prefixes, LIST_ALLOW);
    add_all(entries, &settings->trusted_proxies.written.prefixes, LIST_TRUSTED_PROXY);
    add_all(entries, &settings->trusted_proxies.read.prefixes, LIST_TRUSTED_PROXY);
    add_all(entries, &settings->deny.written.prefixes, LIST_DENY);
    add_all(entries, &settings->deny.read.prefixes, LIST_DENY);
    skip_own_networks(settings, &own, entries);
    return error;
}

/* Addresses come and go often, and a list can be long, so look before reading it. */
static bool denies_any(const struct instance *instance, const struct entries *own)
{
    struct standing standing;

    for (size_t i = 0; i < own->count; i++) {
        if (!instance_look_up(instance, &own->items[i].address, &standing) &&
            standing.denied_until[LIST_FILE])
            return true;
    }
    return false;
}

int file_lists_follow_addresses(struct instance *instance)
{
    AUTO_LIVE_RULES struct live_rules *live = NULL;
    AUTO_ENTRIES struct entries entries = {0};
    AUTO_ENTRIES struct entries own = {0};
    int error = live_rules_read(instance, &live);

    if (error || !live->ruleset->settings.deny.files.count)
        return error;
    error = read_own_addresses(&own);
    if (error || !denies_any(instance, &own))
        return error;
    error = instance_lists_read(instance, LIST_FILE, &entries);
    if (error || !skip_own_networks(&live->ruleset->settings, &own, &entries))
        return error;

    AUTO_CHANGE struct change change = change_begin(instance);

    return change_lists(&change, LIST_FILE, &entries) ?: change_commit(&change);
}

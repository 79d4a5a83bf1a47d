#include "datapath/file_lists.h"

#include <endian.h>
#include <ifaddrs.h>
#include <netinet/in.h>

#include "rules/values.h"

#define SKIPPED_SHOWN 5

static void add_own_address(struct entries *own, const struct sockaddr *address)
{
    struct prefix client = {.length = ADDRESS_BITS};
    u64 halves[2];

    if (address->sa_family == AF_INET) {
        client.address =
            address_from_ipv4(ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr));
    } else if (address->sa_family == AF_INET6) {
        memcpy(halves, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof(halves));
        client.address = (struct address){be64toh(halves[0]), be64toh(halves[1])};
    } else {
        return;
    }
    entries_add(own, entry_of(&client, 0, FOREVER));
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

static int add_deny_files(struct entries *entries, const struct prefixes *denied)
{
    AUTO_ENTRIES struct entries own = {0};
    int error = denied->count ? read_own_addresses(&own) : 0;
    size_t skipped = 0;

    for (size_t i = 0; !error && i < denied->count; i++) {
        const struct address *ours = own_address_in(&own, &denied->items[i]);

        if (!ours)
            entries_add(entries, entry_of(&denied->items[i], LIST_DENY, FOREVER));
        else if (++skipped <= SKIPPED_SHOWN)
            report_warning("deny-file: skipped %s, which holds this host's own address %s",
                           format_client(&denied->items[i]).text, format_address(ours).text);
    }
    if (skipped > SKIPPED_SHOWN)
        report_warning("deny-file: skipped %zu more entries for this host's own networks",
                       skipped - SKIPPED_SHOWN);
    return error;
}

static void add_all(struct entries *entries, const struct prefixes *clients, enum list_kind kind)
{
    for (size_t i = 0; i < clients->count; i++)
        entries_add(entries, entry_of(&clients->items[i], kind, FOREVER));
}

int file_lists_gather(const struct settings *settings, struct entries *entries)
{
    add_all(entries, &settings->allow.written.prefixes, LIST_ALLOW);
    add_all(entries, &settings->allow.read.prefixes, LIST_ALLOW);
    add_all(entries, &settings->trusted_proxies.written.prefixes, LIST_TRUSTED_PROXY);
    add_all(entries, &settings->trusted_proxies.read.prefixes, LIST_TRUSTED_PROXY);
    add_all(entries, &settings->deny.written.prefixes, LIST_DENY);
    return add_deny_files(entries, &settings->deny.read.prefixes);
}

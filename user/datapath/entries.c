#include "datapath/entries.h"

void entries_add(struct entries *entries, struct entry entry)
{
    if (entries->count == entries->capacity) {
        entries->capacity = larger(2 * entries->capacity, 16);
        entries->items = must(reallocarray(entries->items, entries->capacity, sizeof(entry)));
    }
    entries->items[entries->count++] = entry;
}

void entries_free(struct entries *entries)
{
    free(entries->items);
    *entries = (struct entries){0};
}

bool entry_is_sound(const struct entry *entry)
{
    struct prefix client = entry_client(entry);

    return entry->length <= ADDRESS_BITS && entry->kind < LIST_KINDS &&
           prefix_contains(&client, &entry->address);
}

int entry_compare(const void *a, const void *b)
{
    const struct entry *left = a;
    const struct entry *right = b;

    if (!address_equal(&left->address, &right->address))
        return address_less(&left->address, &right->address) ? -1 : 1;
    if (left->length != right->length)
        return left->length - right->length;
    if (left->kind != right->kind)
        return left->kind - right->kind;
    return left->plan - right->plan;
}

void entries_sort(struct entries *entries)
{
    /* Stored entries, and many published lists, are in order already. */
    for (size_t i = 1; i < entries->count; i++) {
        if (entry_compare(&entries->items[i - 1], &entries->items[i]) > 0) {
            qsort(entries->items, entries->count, sizeof(struct entry), entry_compare);
            return;
        }
    }
}

size_t entries_search(const struct entries *entries, const struct address *address)
{
    size_t low = 0;

    for (size_t high = entries->count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (address_less(&entries->items[middle].address, address))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

enum family prefix_family(const struct prefix *prefix)
{
    if (prefix->length >= IPV4_OFFSET_BITS && address_is_ipv4(&prefix->address))
        return FAMILY_IPV4;
    if (prefix->length == ADDRESS_BITS && address_is_digest(&prefix->address))
        return FAMILY_DIGEST;
    return FAMILY_IPV6;
}

bool prefix_covers(const struct prefix *outer, const struct prefix *inner)
{
    return outer->length <= inner->length && prefix_contains(outer, &inner->address) &&
           prefix_family(outer) == prefix_family(inner);
}

static bool entry_covers(const struct entries *entries, size_t index, const struct prefix *client)
{
    if (index >= entries->count)
        return false;

    struct prefix outer = entry_client(&entries->items[index]);

    return prefix_covers(&outer, client);
}

struct cover cover_of(const struct prefix *prefixes, size_t count)
{
    AUTO_ENTRIES struct entries all = {0};
    struct cover cover = {0};

    for (size_t i = 0; i < count; i++)
        entries_add(&all, entry_of(&prefixes[i], 0, FOREVER));
    entries_sort(&all);
    for (size_t i = 0; i < all.count; i++) {
        struct prefix client = entry_client(&all.items[i]);
        struct entries *outermost = &cover.outermost[prefix_family(&client)];

        if (!entry_covers(outermost, outermost->count - 1, &client))
            entries_add(outermost, all.items[i]);
    }
    return cover;
}

bool cover_holds(const struct cover *cover, const struct prefix *client)
{
    const struct entries *outermost = &cover->outermost[prefix_family(client)];
    size_t next = entries_search(outermost, &client->address);

    return entry_covers(outermost, next, client) || entry_covers(outermost, next - 1, client);
}

void cover_free(struct cover *cover)
{
    for (size_t i = 0; i < LENGTH_OF(cover->outermost); i++)
        entries_free(&cover->outermost[i]);
}

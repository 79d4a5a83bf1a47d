#include "datapath/range_table.h"

#define FILTER_BITS_MIN 12
#define FILTER_BITS_PER_ENTRY 64
#define DIGEST_SPACE_BITS 64

/* Adds what `entry` says to the range that it lies in. */
typedef void (*range_painter)(struct range *range, const struct entry *entry);

/*
 * Prefixes either nest or do not meet, so one pass in sorted order needs only the stack of those
 * that hold the current address.
 */
struct sweep {
    struct image *image;
    struct range_table *table;
    struct open_prefix {
        struct prefix prefix;
        struct range range;
    } stack[ADDRESS_BITS + 2]; /* the first is the blank background */
    size_t top;
};

void *image_extend(struct image *image, size_t size)
{
    size_t added = (size + sizeof(union cell) - 1) / sizeof(union cell);

    if (image->count + added >= image->capacity) {
        image->capacity = larger(2 * image->capacity, image->count + added + 1);
        image->cells = must(reallocarray(image->cells, image->capacity, sizeof(union cell)));
    }
    image->count += added;
    return memset(&image->cells[image->count - added], 0, added * sizeof(union cell));
}

void image_free(struct image *image)
{
    free(image->cells);
    *image = (struct image){0};
}

static struct address last_address(const struct prefix *prefix)
{
    struct address mask = address_mask(prefix->length);

    return (struct address){prefix->address.high | ~mask.high, prefix->address.low | ~mask.low};
}

static bool say_the_same(const struct range *a, const struct range *b)
{
    return a->allowed_until == b->allowed_until && a->denied_until == b->denied_until &&
           a->quota == b->quota && a->trusted_proxy == b->trusted_proxy;
}

/* From `start` on, what the innermost open prefix says holds. */
static void begin_range(struct sweep *sweep, struct address start)
{
    struct image *image = sweep->image;
    struct range range = sweep->stack[sweep->top].range;
    size_t first = sweep->table->first;

    if (image->count > first && address_equal(&image->cells[image->count - 1].range.start, &start))
        image->count--;
    if (image->count > first && say_the_same(&image->cells[image->count - 1].range, &range))
        return;
    range.start = start;
    *(struct range *)image_extend(image, sizeof(range)) = range;
}

static void close_prefix(struct sweep *sweep)
{
    struct address next = last_address(&sweep->stack[sweep->top--].prefix);

    next.high += !++next.low;
    if (next.high | next.low)
        begin_range(sweep, next);
}

static struct range *open_prefix(struct sweep *sweep, const struct prefix *prefix)
{
    while (sweep->top && !prefix_contains(&sweep->stack[sweep->top].prefix, &prefix->address))
        close_prefix(sweep);

    struct open_prefix *outer = &sweep->stack[sweep->top];

    if (!sweep->top || outer->prefix.length != prefix->length)
        sweep->stack[++sweep->top] = (struct open_prefix){*prefix, outer->range};
    return &sweep->stack[sweep->top].range;
}

static void mark_filter(struct sweep *sweep, const struct prefix *prefix)
{
    u8 *filter = (u8 *)&sweep->image->cells[sweep->table->filter];
    struct address first = prefix->address;
    struct address last = last_address(prefix);

    /* Otherwise a prefix such as ::/80 would seem to end in IPv4. */
    if (prefix_family(prefix) != FAMILY_IPV4)
        first.low = last.low = 0;

    u32 end = range_filter_bit(&last, sweep->table->filter_bits);

    for (u32 bit = range_filter_bit(&first, sweep->table->filter_bits); bit <= end; bit++)
        filter[bit / 8] |= 1U << bit % 8;
}

static void add_entry(struct sweep *sweep, const struct entry *entry, range_painter paint)
{
    struct prefix prefix = entry_client(entry);
    struct range *range = open_prefix(sweep, &prefix);

    if (say_the_same(range, &(struct range){0}))
        mark_filter(sweep, &prefix);
    paint(range, entry);
    begin_range(sweep, prefix.address);
}

/* Keeps IPv6 prefixes, such as ::/0, from reaching into the space of another family. */
static void add_barrier(struct sweep *sweep, const struct prefix *space)
{
    *open_prefix(sweep, space) = (struct range){0};
    begin_range(sweep, space->address);
}

static bool comes_before(const struct entry *entry, const struct prefix *space)
{
    return address_less(&entry->address, &space->address) ||
           (address_equal(&entry->address, &space->address) && entry->length < space->length);
}

/* Such as 100::/64 itself, which lists of bogons carry. */
static bool is_ipv6_among_digests(const struct entry *entry)
{
    return address_is_digest(&entry->address) && entry->length >= DIGEST_SPACE_BITS &&
           entry->length < ADDRESS_BITS;
}

static u32 filter_bits_for(size_t entries)
{
    u32 bits = FILTER_BITS_MIN;

    while (bits < RANGE_FILTER_BITS_MAX && 1ULL << bits < entries * FILTER_BITS_PER_ENTRY)
        bits++;
    return bits;
}

static int build(struct image *image, const struct entries *entries, range_painter paint,
                 struct range_table *table)
{
    const struct prefix spaces[] = {{address_from_ipv4(0), IPV4_OFFSET_BITS},
                                    {address_from_digest(0), DIGEST_SPACE_BITS}};
    struct sweep sweep = {.image = image, .table = table};
    size_t space = 0;

    *table = (struct range_table){0};
    if (!entries->count)
        return 0;
    table->filter_bits = filter_bits_for(entries->count);
    table->filter = image->count;
    image_extend(image, (2ULL << table->filter_bits) / 8);
    table->first = image->count;

    begin_range(&sweep, (struct address){0});
    for (const struct entry *entry = entries->items; entry < entries->items + entries->count;
         entry++) {
        while (space < LENGTH_OF(spaces) && !comes_before(entry, &spaces[space]))
            add_barrier(&sweep, &spaces[space++]);
        if (!is_ipv6_among_digests(entry))
            add_entry(&sweep, entry, paint);
    }
    while (space < LENGTH_OF(spaces))
        add_barrier(&sweep, &spaces[space++]);
    while (sweep.top)
        close_prefix(&sweep);

    table->count = image->count - table->first;
    if (table->count > 1U << RANGE_SEARCH_STEPS)
        return report_error(E2BIG, "%zu entries make %u separate ranges, and a table holds %u",
                            entries->count, table->count, 1U << RANGE_SEARCH_STEPS);
    return 0;
}

static void paint_listed(struct range *range, const struct entry *entry)
{
    if (entry->kind == LIST_ALLOW)
        range->allowed_until = larger(range->allowed_until, entry->until);
    else if (entry->kind == LIST_DENY)
        range->denied_until = larger(range->denied_until, entry->until);
    else
        range->trusted_proxy = true;
}

static void paint_member(struct range *range, const struct entry *entry)
{
    range->quota = entry->plan;
}

int range_table_of_list(struct image *image, const struct entries *list, struct range_table *table)
{
    return build(image, list, paint_listed, table);
}

int range_table_of_members(struct image *image, const struct entries *members,
                           struct range_table *table)
{
    return build(image, members, paint_member, table);
}

struct range range_table_find(const union cell *cells, const struct range_table *table,
                              const struct address *address)
{
    if (!table->count)
        return (struct range){0};

    const u8 *filter = (const u8 *)&cells[table->filter];
    u32 bit = range_filter_bit(address, table->filter_bits);
    u32 low = table->first;

    if (!(filter[bit / 8] & 1U << bit % 8))
        return (struct range){0};
    for (u32 high = low + table->count; high - low > 1;) {
        u32 middle = low + (high - low) / 2;

        if (address_less(address, &cells[middle].range.start))
            high = middle;
        else
            low = middle;
    }
    return cells[low].range;
}

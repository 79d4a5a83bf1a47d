#include "datapath/change.h"

#include "datapath/clock.h"
#include "datapath/lifecycle.h"
#include "datapath/lists.h"
#include "rules/values.h"

static u32 spare_slot(const struct config *live, enum document_kind kind)
{
    return 2 * kind + !(live->documents[kind].blob & 1);
}

struct change change_begin(struct instance *instance)
{
    struct config *config = must(malloc(sizeof(*config)));

    memcpy(config, instance_config(instance), sizeof(*config));
    return (struct change){.instance = instance, .config = config};
}

void change_free(struct change *change)
{
    if (!change->instance)
        return;
    /* The spare slots hold the old blobs, or this change's own, or a killed command's. */
    for (enum document_kind kind = 0; kind < DOCUMENT_KINDS; kind++) {
        blob_discard(change->instance, spare_slot(instance_config(change->instance), kind));
        image_free(&change->images[kind]);
    }
    free(change->config);
    *change = (struct change){0};
}

void change_document(struct change *change, enum document_kind kind, size_t size)
{
    change->config->documents[kind] =
        (struct document){spare_slot(instance_config(change->instance), kind), size};
    change->replaced[kind] = true;
}

static bool holds(const struct blob *blob, const void *document, size_t size)
{
    return blob->size == size && (!size || !memcmp(blob->cells, document, size));
}

int change_lists(struct change *change, enum list_source source, struct entries *entries)
{
    enum document_kind kind = list_document(source);
    size_t size = entries->count * sizeof(struct entry);
    struct config *config = change->config;
    AUTO_SNAPSHOT struct snapshot live = {0};
    int error = snapshot_take(change->instance, 1U << kind, &live);

    entries_sort(entries);
    if (error || holds(&live.blobs[kind], entries->items, size))
        return error;
    if (size)
        memcpy(image_extend(&change->images[kind], size), entries->items, size);
    change_document(change, kind, size);
    error = range_table_of_list(&change->images[kind], entries, &config->lists[source]);
    config->lists[source].blob = config->documents[kind].blob;
    return error;
}

int change_members(struct change *change, struct members *members)
{
    struct image *image = &change->images[DOCUMENT_MEMBERS];
    AUTO_SNAPSHOT struct snapshot live = {0};
    int error = snapshot_take(change->instance, 1U << DOCUMENT_MEMBERS, &live);
    struct range_table *tables = live.members;

    entries_sort(&members->entries);

    size_t size = members->plan_count ? members_pack(members, image) : 0;

    if (!error && !holds(&live.blobs[DOCUMENT_MEMBERS], image->cells, size)) {
        change_document(change, DOCUMENT_MEMBERS, size);
        error = members_build_tables(members, image, tables);
    }
    for (size_t slot = 0; slot < MAX_RULES; slot++) {
        tables[slot].blob = change->config->documents[DOCUMENT_MEMBERS].blob;
        change->config->rules[slot].members = tables[slot];
    }
    return error;
}

/* When the lists will begin to deny a client, in seconds; FOREVER if they never will. */
static u32 denied_from(const struct standing *standing)
{
    u32 allowed = larger(standing->allowed_until[LIST_FILE], standing->allowed_until[LIST_COMMAND]);
    u32 denied = larger(standing->denied_until[LIST_FILE], standing->denied_until[LIST_COMMAND]);

    return denied > larger(allowed, monotonic_seconds()) ? allowed : FOREVER;
}

static int check_protected_client(const struct change *change)
{
    const struct address *client = &change->instance->protected_client;
    struct standing before;
    int error = instance_look_up(change->instance, client, &before);
    struct standing after = before;

    for (enum list_source source = 0; !error && source < LIST_SOURCES; source++) {
        enum document_kind kind = list_document(source);

        if (change->replaced[kind]) {
            struct range range = range_table_find(change->images[kind].cells,
                                                  &change->config->lists[source], client);

            after.allowed_until[source] = range.allowed_until;
            after.denied_until[source] = range.denied_until;
        }
    }
    if (error || denied_from(&after) >= denied_from(&before))
        return error;
    return report_error(EPERM,
                        "this would cut off %s, which is making the change over SSH; allow it "
                        "first, or add --force",
                        format_address(client).text);
}

static bool changes_anything(const struct change *change)
{
    return memchr(change->replaced, true, sizeof(change->replaced));
}

int change_stage(struct change *change)
{
    struct instance *instance = change->instance;
    struct config *config = change->config;
    int error = instance->protects ? check_protected_client(change) : 0;

    for (enum document_kind kind = 0; !error && kind < DOCUMENT_KINDS; kind++) {
        if (change->replaced[kind])
            error = blob_store(instance, config->documents[kind].blob, &change->images[kind]);
    }
    if (error || !changes_anything(change))
        return error;
    config->has_lists = config->lists[LIST_FILE].count || config->lists[LIST_COMMAND].count;
    memcpy(&instance->configs[~instance->control->generation & 1], config, sizeof(*config));
    return 0;
}

static void clear_counters(const struct instance *instance, size_t slot)
{
    for (size_t cpu = 0; cpu < instance->cpu_count + DECISION_CALLERS; cpu++)
        instance->cpus[cpu].rules[slot] = (struct rule_counters){0};
}

void change_finish(struct change *change)
{
    struct instance *instance = change->instance;

    if (!changes_anything(change))
        return;
    for (size_t slot = 0; slot < MAX_RULES; slot++) {
        if (change->newly_taken[slot])
            clear_counters(instance, slot);
    }
    instance_refresh_clock(instance);
    __atomic_fetch_add(&instance->control->generation, 1, __ATOMIC_SEQ_CST);
    blob_wait_for_programs(instance, change->config->documents[DOCUMENT_RULES].blob);
}

int change_commit(struct change *change)
{
    int error = change_stage(change);

    if (!error)
        change_finish(change);
    return error;
}

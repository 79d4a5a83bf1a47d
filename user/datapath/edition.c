#include "datapath/edition.h"

#include "datapath/file_lists.h"
#include "datapath/handle.h"
#include "datapath/lists.h"
#include "datapath/rules_document.h"
#include "datapath/saved.h"
#include "rules/ruleset.h"

#define EPHEMERAL_PORTS "/proc/sys/net/ipv4/ip_local_port_range"
#define USUAL_EPHEMERAL_PORTS "32768 60999"

static void read_ephemeral_ports(struct config *config)
{
    AUTO_FCLOSE FILE *stream = fopen(EPHEMERAL_PORTS, "re");
    char line[32];
    const char *range = stream && fgets(line, sizeof(line), stream) ? line : USUAL_EPHEMERAL_PORTS;
    char *rest;

    config->first_ephemeral_port = strtoul(range, &rest, 10);
    config->last_ephemeral_port = strtoul(rest, NULL, 10);
}

static int write_config(struct change *change, const struct edition *edition,
                        const struct placement *placement)
{
    const struct config *live = instance_config(change->instance);
    struct config *config = change->config;

    memset(config, 0, sizeof(*config));
    memcpy(config->lists, live->lists, sizeof(config->lists));
    memcpy(config->documents, live->documents, sizeof(config->documents));
    config->first_ephemeral_port = live->first_ephemeral_port;
    config->last_ephemeral_port = live->last_ephemeral_port;
    if (handle_is_at_home(change->instance))
        read_ephemeral_ports(config);
    return config_compile(edition->ruleset, placement, &edition->secret, config);
}

static void write_document(struct change *change, const struct edition *edition,
                           const struct placement *placement, const struct rules_document *previous)
{
    AUTO_FREE char *text = ruleset_print(edition->ruleset);
    size_t text_size = strlen(text) + 1;
    size_t size = sizeof(struct rules_document) + text_size;
    struct rules_document *document = image_extend(&change->images[DOCUMENT_RULES], size);

    document->revision = previous->revision + 1;
    document->tuned = edition->tuned;
    document->placement = *placement;
    snprintf(document->path, sizeof(document->path), "%s",
             edition->path ? edition->path : previous->path);
    memcpy(document->text, text, text_size);
    change_document(change, DOCUMENT_RULES, size);
    for (size_t slot = 0; slot < MAX_RULES; slot++) {
        u64 tenant = placement->tenants[slot];

        change->newly_taken[slot] = tenant && tenant != previous->placement.tenants[slot];
    }
}

static int write_members(struct change *change, const struct edition *edition,
                         const struct placement *placement)
{
    AUTO_MEMBERS struct members previous = {0};
    AUTO_MEMBERS struct members members = {0};
    int error = 0;

    if (instance_is_attached(change->instance))
        error = instance_members_read(change->instance, &previous);
    else
        saved_read_members(change->instance, &previous);
    if (!error)
        error = members_of_ruleset(edition->ruleset, placement, &previous,
                                   edition->keeps_read_members, &members);
    return error ? error : change_members(change, &members);
}

static int write_file_lists(struct change *change, const struct settings *settings)
{
    AUTO_ENTRIES struct entries entries = {0};
    int error = file_lists_gather(settings, &entries);

    return error ? error : change_lists(change, LIST_FILE, &entries);
}

static int restore_command_lists(struct change *change)
{
    AUTO_ENTRIES struct entries entries = {0};

    saved_read_lists(change->instance, &entries);
    if (entries.count)
        report_note("%zu saved %s still in force; 'xdp429 lists' shows them", entries.count,
                    entries.count == 1 ? "ban or allow is" : "bans and allows are");
    return change_lists(change, LIST_COMMAND, &entries);
}

int edition_write(struct change *change, const struct edition *edition)
{
    static const struct rules_document none;
    AUTO_SNAPSHOT struct snapshot live = {0};
    int error = snapshot_take(change->instance, 1U << DOCUMENT_RULES, &live);
    const void *cells = live.blobs[DOCUMENT_RULES].cells;
    const struct rules_document *previous = cells ? cells : &none;
    struct placement placement;

    if (error)
        return error;
    ruleset_digest_keys(edition->ruleset, digest_with_secret, &edition->secret);
    placement_choose(edition->ruleset, &previous->placement, &placement);
    error = write_config(change, edition, &placement);
    if (error)
        return error;
    write_document(change, edition, &placement, previous);
    error = write_members(change, edition, &placement);
    if (!error && !edition->keeps_lists)
        error = write_file_lists(change, &edition->ruleset->settings);
    if (!error && previous == &none)
        error = restore_command_lists(change);
    return error;
}

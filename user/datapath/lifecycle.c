#include "datapath/lifecycle.h"

#include <fcntl.h>

#include "datapath/abandoned.h"
#include "datapath/clock.h"
#include "datapath/edition.h"
#include "datapath/forget.h"
#include "datapath/handle.h"
#include "datapath/hooks.h"
#include "datapath/interfaces.h"
#include "datapath/load.h"
#include "datapath/saved.h"
#include "rules/ruleset.h"

static struct http_digest_key live_secret(const struct instance *instance)
{
    return instance_config(instance)->interest.digest_key;
}

/* The handle's own are those of when it was opened, which may have been before an upgrade. */
static int read_current_programs(const struct instance *instance, struct pins *programs)
{
    int error = pins_read(instance->directory, "programs", programs);

    return error ? report_errno(error, "cannot open the attached programs") : 0;
}

static int publish_programs(const struct instance *instance, const struct pins *programs)
{
    int error = pins_publish(instance->directory, "programs", programs);

    return error ? report_errno(error, "cannot pin the programs") : 0;
}

static void restore_interfaces(const struct instance *instance)
{
    AUTO_LIVE_RULES struct live_rules *live = NULL;
    AUTO_PINS struct pins programs = {0};
    struct devices devices;

    if (!instance_is_attached(instance) || live_rules_read(instance, &live) ||
        read_current_programs(instance, &programs) ||
        interfaces_find(&live->ruleset->settings.interfaces, &devices))
        return;
    interfaces_guard(instance, &programs, &devices, live->ruleset->settings.mode);
    interfaces_release_others(instance, &devices);
}

/*
 * New interfaces are guarded before the generation steps, and old ones are released after. On a
 * first attach the config is empty until that step, so the rules reach every interface at once.
 */
static int put_in_force(struct instance *instance, const struct edition *edition,
                        const struct pins *programs, const struct devices *devices)
{
    AUTO_CHANGE struct change change = change_begin(instance);
    int error = edition_write(&change, edition);

    if (!error)
        error = change_stage(&change);
    if (error)
        return error;
    error = interfaces_guard(instance, programs, devices, edition->ruleset->settings.mode);
    if (!error)
        error = publish_programs(instance, programs);
    if (error) {
        restore_interfaces(instance);
        return error;
    }
    if (!instance_is_attached(instance))
        saved_write_secret(instance, &edition->secret);
    change_finish(&change);
    forget_orphans(instance);
    if (interfaces_release_others(instance, devices))
        report_warning(
            "the new rules are in force, but also on an interface that they do not name");
    return 0;
}

static int find_devices(const struct settings *settings, const struct strings *awaited,
                        struct devices *devices)
{
    int error = interfaces_find(&settings->interfaces, devices);

    return error ? error : interfaces_check(&settings->interfaces, devices, awaited);
}

/* Returns whether anything was there. Until `blobs` goes, the instance is whole and can go on. */
static bool remove_pins(struct instance *instance)
{
    renameat(instance->directory, "blobs", instance->directory, "detached");
    handle_unmap(instance);

    AUTO_LISTING DIR *listing = listing_open(instance->directory, ".");
    bool found = false;

    for (const char *name; (name = listing_next(listing)); found = true)
        directory_remove(instance->directory, name);
    return found;
}

static int remove_everything(struct instance *instance)
{
    int lost = interfaces_release_all(instance);

    return lost < 0 ? lost : remove_pins(instance) || lost;
}

static int make_directories(const struct instance *instance)
{
    static const char *const names[] = {"agent", "blobs", "interfaces", "programs"};
    int error = 0;

    for (size_t i = 0; !error && i < LENGTH_OF(names); i++)
        error = directory_make(instance->directory, names[i]);
    return error ? report_errno(error, "cannot write to " PINS_ROOT) : 0;
}

static void start_control(struct control *control)
{
    arc4random_buf(&control->seed, sizeof(control->seed));
    arc4random_buf(control->span_key, sizeof(control->span_key));
    control->tick_ns = kernel_tick_ns();
    control->network_namespace = network_namespace();
    control->version = STATE_VERSION;
}

static int map_again(struct instance *instance)
{
    int error = handle_map(instance);

    return error ? report_errno(error, "cannot open what was just pinned") : 0;
}

static int attach_first(struct instance *instance, struct edition *edition,
                        const struct devices *devices)
{
    AUTO_PINS struct pins programs = {0};
    int error = make_directories(instance);

    if (!saved_read_secret(instance, &edition->secret))
        arc4random_buf(&edition->secret, sizeof(edition->secret));
    if (!error)
        error = load_programs(instance, edition->ruleset, devices, &programs);
    if (!error)
        error = map_again(instance);
    if (error)
        return error;
    start_control(instance->control);
    return put_in_force(instance, edition, &programs, devices);
}

static int upgrade(struct instance *instance, struct edition *edition,
                   const struct devices *devices)
{
    AUTO_PINS struct pins programs = {0};
    int error = check_table_sizes(instance, &edition->ruleset->settings);

    edition->secret = live_secret(instance);
    if (!error)
        error = load_programs(instance, edition->ruleset, devices, &programs);
    return error ? error : put_in_force(instance, edition, &programs, devices);
}

/* An attach that was killed early has not said where it was. */
static int check_namespace_if_known(const struct instance *instance)
{
    return instance->control && instance->control->version ? interfaces_check_namespace(instance)
                                                           : 0;
}

int instance_attach(struct instance *instance, struct ruleset *ruleset, const char *path,
                    unsigned flags)
{
    const struct strings none = {0};
    const struct strings *awaited =
        flags & ATTACH_AWAIT_INTERFACES ? &ruleset->settings.interfaces : &none;
    struct edition edition = {.ruleset = ruleset, .path = path};
    struct devices devices;
    int error = check_namespace_if_known(instance);

    if (!error)
        error = find_devices(&ruleset->settings, awaited, &devices);
    if (error)
        return error;

    if (instance_is_attached(instance)) {
        error = upgrade(instance, &edition, &devices);
    } else {
        error = instance->is_private ? 0 : remove_everything(instance);
        if (error >= 0)
            error = attach_first(instance, &edition, &devices);
        if (error)
            remove_everything(instance);
    }
    return error ? error : map_again(instance);
}

int instance_reload(struct instance *instance, struct ruleset *ruleset, const char *path)
{
    struct edition edition = {.ruleset = ruleset, .path = path, .secret = live_secret(instance)};
    AUTO_LIVE_RULES struct live_rules *live = NULL;
    AUTO_PINS struct pins programs = {0};
    struct devices devices;
    int error = interfaces_check_namespace(instance);

    if (!error)
        error = check_table_sizes(instance, &ruleset->settings);
    if (!error)
        error = live_rules_read(instance, &live);
    /* A name that is already live is no slip of the pen, even while its interface is away. */
    if (!error)
        error = find_devices(&ruleset->settings, &live->ruleset->settings.interfaces, &devices);
    if (!error)
        error = read_current_programs(instance, &programs);
    if (error)
        return error;
    return programs_suffice(&programs, &ruleset->settings, &devices) &&
                   logs_suffice(instance, ruleset)
               ? put_in_force(instance, &edition, &programs, &devices)
               : upgrade(instance, &edition, &devices);
}

static int commit_edition(struct instance *instance, const struct edition *edition)
{
    AUTO_CHANGE struct change change = change_begin(instance);
    int error = edition_write(&change, edition);

    if (!error)
        error = change_commit(&change);
    if (!error)
        forget_orphans(instance);
    return error;
}

int instance_tune(struct instance *instance, struct ruleset *ruleset)
{
    struct edition edition = {.ruleset = ruleset,
                              .secret = live_secret(instance),
                              .tuned = true,
                              .keeps_lists = true,
                              .keeps_read_members = true};
    struct devices devices;

    if (logs_suffice(instance, ruleset))
        return commit_edition(instance, &edition);
    return interfaces_check_namespace(instance)
               ?: interfaces_find(&ruleset->settings.interfaces, &devices)
               ?: upgrade(instance, &edition, &devices);
}

int instance_replace_secret(struct instance *instance, const struct http_digest_key *secret)
{
    AUTO_LIVE_RULES struct live_rules *live = NULL;
    AUTO_RULESET struct ruleset *file = NULL;
    int error = live_rules_read(instance, &live);

    if (!error && live->path && live->ruleset->plan_count)
        error = ruleset_load(live->path, &file);
    if (error)
        return error;
    if (file)
        ruleset_digest_keys(file, digest_with_secret, secret);
    for (size_t i = 0; file && i < live->ruleset->plan_count; i++) {
        const struct plan_spec *written = ruleset_find_plan(file, live->ruleset->plans[i].name);

        if (written)
            live->ruleset->plans[i].members = written->members;
    }

    struct edition edition = {.ruleset = live->ruleset,
                              .secret = *secret,
                              .tuned = live->tuned,
                              .keeps_lists = true,
                              .keeps_read_members = !file};

    error = commit_edition(instance, &edition);
    if (!error)
        saved_write_secret(instance, secret);
    return error;
}

int instance_guard_interfaces(struct instance *instance)
{
    AUTO_LIVE_RULES struct live_rules *live = NULL;
    AUTO_PINS struct pins programs = {0};
    struct devices devices;
    int guarded = 0;
    int error = interfaces_check_namespace(instance);

    if (!error)
        error = live_rules_read(instance, &live);
    if (!error)
        error = interfaces_find(&live->ruleset->settings.interfaces, &devices);
    if (!error)
        error = read_current_programs(instance, &programs);
    if (error)
        return error;

    size_t named = devices.count;

    /* One that was renamed stays guarded, until a reload says otherwise. */
    interfaces_add_touched(instance, &devices);
    for (const struct device *device = devices.items; device < devices.items + named; device++) {
        if (interfaces_sentry(&devices, device) != device ||
            (hooks_guard_of(instance, device) != GUARD_NONE && !hooks_overlap(instance, device)))
            continue;

        /* One interface that fails must not leave the others bare. */
        int failure = hooks_guard(instance, &programs, device, live->ruleset->settings.mode);

        error = failure ? failure : error;
        guarded += !failure;
    }
    if (!error)
        error = interfaces_release_others(instance, &devices);
    return error ? error : guarded;
}

int instance_detach(const char *name, unsigned flags)
{
    AUTO_INSTANCE struct instance *instance = NULL;
    int error = handle_open_directory(name, &instance);

    if (error)
        return error;
    /* What cannot be mapped, being half made or another version's, is removed all the same. */
    handle_map(instance);

    int found = instance_is_abandoned(instance)
                    ? remove_pins(instance)
                    : check_namespace_if_known(instance) ?: remove_everything(instance);

    if (found >= 0 && flags & DETACH_FORGET)
        found |= saved_forget(instance);
    if (found < 0)
        return found;
    return found ? 0 : -ENOENT;
}

void instance_protect(struct instance *instance, const struct address *client)
{
    instance->protects = true;
    instance->protected_client = *client;
}

void instance_refresh_clock(const struct instance *instance)
{
    STORE_ONCE(instance->control->wall_offset_ns, wall_offset_ns());
}

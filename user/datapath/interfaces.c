#include "datapath/interfaces.h"

#include "datapath/handle.h"
#include "datapath/hooks.h"
#include "rules/pool.h"

static const struct device *device_at(const struct devices *devices, unsigned ifindex)
{
    for (size_t i = 0; i < devices->count; i++) {
        if (devices->items[i].ifindex == ifindex)
            return &devices->items[i];
    }
    return NULL;
}

static int add_device(struct devices *devices, const char *name)
{
    struct device device;
    int error = device_find(name, &device);

    if (!error && !device_at(devices, device.ifindex) && devices->count < MAX_INTERFACES)
        devices->items[devices->count++] = device;
    return error == -ENODEV ? 0 : error;
}

int interfaces_find(const struct strings *names, struct devices *devices)
{
    int error = 0;

    devices->count = 0;
    for (size_t i = 0; !error && i < names->count; i++)
        error = add_device(devices, names->items[i]);
    return error;
}

const struct device *interfaces_sentry(const struct devices *devices, const struct device *device)
{
    const struct device *parent = device_at(devices, device->parent);
    const struct device *wider =
        parent && !strcmp(device->kind, "vlan") ? parent : device_at(devices, device->master);

    return wider ? interfaces_sentry(devices, wider) : device;
}

static bool is_sentry(const struct devices *devices, const struct device *device)
{
    return device && interfaces_sentry(devices, device) == device;
}

int interfaces_check(const struct strings *names, const struct devices *devices,
                     const struct strings *awaited)
{
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];

        if (device_at(devices, if_nametoindex(name)))
            continue;
        if (!strings_hold(awaited, name))
            return report_error(ENODEV, "there is no interface named '%s'; 'ip link' lists them",
                                name);
        report_warning("there is no interface named '%s' yet; the agent will guard it when it "
                       "appears",
                       name);
    }
    for (const struct device *device = devices->items; device < devices->items + devices->count;
         device++) {
        if (!is_sentry(devices, device))
            report_note("traffic on %s also crosses %s, so it is guarded there, and charged once",
                        device->name, interfaces_sentry(devices, device)->name);
    }
    return 0;
}

int interfaces_check_namespace(const struct instance *instance)
{
    if (handle_is_at_home(instance))
        return 0;
    return report_error(EXDEV,
                        "instance '%s' guards another network namespace; run this command there, "
                        "or choose another --instance. Once that namespace is gone, 'xdp429 "
                        "detach' works from anywhere",
                        instance->name);
}

int interfaces_guard(const struct instance *instance, const struct pins *programs,
                     const struct devices *devices, enum attach_mode mode)
{
    int error = 0;

    for (size_t i = 0; !error && i < devices->count; i++) {
        if (is_sentry(devices, &devices->items[i]))
            error = hooks_guard(instance, programs, &devices->items[i], mode);
    }
    return error;
}

/* 0 at the end of the listing. */
static unsigned next_touched(DIR *listing)
{
    const char *name = listing_next(listing);

    return name ? strtoul(name, NULL, 10) : 0;
}

static void set_detaching(const struct instance *instance, bool detaching)
{
    if (instance->control)
        __atomic_store_n(&instance->control->detaching, detaching, __ATOMIC_SEQ_CST);
}

int interfaces_release_others(const struct instance *instance, const struct devices *kept)
{
    AUTO_LISTING DIR *listing = listing_open(instance->directory, "interfaces");
    int error = 0;

    for (unsigned ifindex; !error && (ifindex = next_touched(listing));) {
        if (is_sentry(kept, device_at(kept, ifindex)))
            continue;
        set_detaching(instance, true);
        error = hooks_release(instance, ifindex);
    }
    set_detaching(instance, false);
    return error;
}

int interfaces_release_all(const struct instance *instance)
{
    int error = interfaces_release_others(instance, &(struct devices){0});
    struct if_nameindex *all = if_nameindex();
    int lost = 0;

    for (size_t i = 0; !error && all && all[i].if_index; i++) {
        if (hooks_are_present(instance, all[i].if_index)) {
            error = hooks_release(instance, all[i].if_index);
            lost++;
        }
    }
    if (all)
        if_freenameindex(all);
    return error ? error : lost;
}

void interfaces_add_touched(const struct instance *instance, struct devices *devices)
{
    AUTO_LISTING DIR *listing = listing_open(instance->directory, "interfaces");
    char name[IF_NAMESIZE];

    for (unsigned ifindex; (ifindex = next_touched(listing));) {
        if (if_indextoname(ifindex, name))
            add_device(devices, name);
    }
}

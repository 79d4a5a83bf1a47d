#include "datapath/maps.h"

#include "rules/report.h"

#define BATCH 1024

struct bpf_map_info map_info(int map)
{
    struct bpf_map_info info = {0};
    u32 size = sizeof(info);

    bpf_obj_get_info_by_fd(map, &info, &size);
    return info;
}

u32 program_id(int program)
{
    struct bpf_prog_info info = {0};
    u32 size = sizeof(info);

    bpf_obj_get_info_by_fd(program, &info, &size);
    return info.id;
}

s64 map_walk(int map, map_visitor visit, void *context)
{
    if (map < 0)
        return map;

    struct bpf_map_info info = map_info(map);
    AUTO_FREE u8 *values = must(calloc(BATCH, larger(info.value_size, 1)));
    u64 keys[BATCH];
    u32 cursor;
    s64 total = 0;

    for (void *from = NULL;; from = &cursor) {
        u32 count = BATCH;
        int error = bpf_map_lookup_batch(map, from, &cursor, keys, values, &count, NULL);

        if (error && error != -ENOENT)
            return report_errno(error, "cannot read the table '%s'", info.name);
        for (size_t i = 0; visit && i < count; i++)
            visit(context, keys[i], values + i * info.value_size);
        total += count;
        if (error)
            return total;
    }
}

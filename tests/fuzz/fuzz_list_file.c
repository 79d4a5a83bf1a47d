/* Whatever a list yields must be a clean prefix, and read back from its printed form. */
#include <assert.h>

#include "rules/list_file.h"
#include "rules/pool.h"
#include "rules/values.h"

static void check_list(const u8 *data, size_t size, bool takes_keys)
{
    AUTO_FCLOSE FILE *stream = must(fmemopen((void *)data, size, "r"));
    AUTO_TEXT struct text text = {0};
    struct pool *pool = pool_new();
    struct clients clients = {0};

    if (!text_read_stream(stream, "list", &text))
        list_parse(pool, &text, "list", takes_keys, &clients);
    assert(takes_keys || !clients.keys.count);
    for (size_t i = 0; i < clients.prefixes.count; i++) {
        const struct prefix *client = &clients.prefixes.items[i];
        struct prefix again;
        bool reads_back = scan_client(format_client(client).text, &again);

        assert(prefix_contains(client, &client->address));
        assert(reads_back && again.length == client->length);
        assert(address_equal(&again.address, &client->address));
    }
    pool_free(pool);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
    REPORT_NOTHING;

    check_list(data, size, false);
    check_list(data, size, true);
    return 0;
}

#include "datapath/keys.h"

#include "datapath/salt.h"

const char *const bucket_table_names[BUCKET_TABLES] = {
    [TABLE_UNPROVEN] = "unproven_buckets",
    [TABLE_PROVEN] = "proven_buckets",
    [TABLE_KEPT] = "kept_buckets",
};

u64 key_of_client(const struct instance *instance, u16 quota, const struct address *client)
{
    const struct config *config = instance_config(instance);
    const struct rule *rule = &config->rules[config->quotas[quota].rule];
    struct address network = *client;

    if (!address_is_digest(client))
        network =
            address_and(client, address_is_ipv4(client) ? &rule->ipv4_mask : &rule->ipv6_mask);
    return bucket_key(&instance->control->seed, &network, config->quotas[quota].salt);
}

static int compare_salts(const void *a, const void *b)
{
    const struct salted_quota *left = a;
    const struct salted_quota *right = b;

    return (left->salt > right->salt) - (left->salt < right->salt);
}

void salts_read(const struct instance *instance, struct salts *salts)
{
    const struct quota *quotas = instance_config(instance)->quotas;

    salts->seed = instance->control->seed;
    salts->count = 0;
    for (u16 i = 0; i < MAX_QUOTAS; i++) {
        if (quotas[i].salt)
            salts->items[salts->count++] = (struct salted_quota){quotas[i].salt, i, quotas[i].rule};
    }
    qsort(salts->items, salts->count, sizeof(salts->items[0]), compare_salts);
}

const struct salted_quota *salts_find(const struct salts *salts, u64 key,
                                      const struct address *client, u8 *aside)
{
    u64 salt = key ^ bucket_key(&salts->seed, client, 0);
    struct salted_quota wanted = {.salt = salt & ~SALT_ASIDE_BITS};

    *aside = salt & SALT_ASIDE_BITS;
    return bsearch(&wanted, salts->items, salts->count, sizeof(wanted), compare_salts);
}

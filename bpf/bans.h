/* Bans that a rule with ban-after hands out. They cover that rule's ports, and expire alone. */
#pragma once

#include "charge.h"
#include "claims.h"

struct ban_search {
    struct workspace *work;
    const struct control *control;
    const struct config *config;
    const struct service *service;
    u32 now;
};

static long stop_at_ban(u32 i, struct ban_search *search)
{
    struct workspace *work = search->work;
    u32 slot = search->service->rules[within(i, MAX_RULES)];
    const struct rule *rule = rule_at(search->config, slot);

    if (!rule->ban_seconds)
        return false;
    struct address client = client_under(rule, &work->question.client);
    u64 key = bucket_key(&search->control->seed, &client, quota_at(search->config, slot)->salt);
    const struct ban *ban = table_find(&bans, key);

    if (!ban || ban->until <= search->now)
        return false;
    work->ruling.reading.wait_ns = (ban->until - search->now) * NS_PER_SECOND;
    return true;
}

INLINE bool has_live_bans(const struct scene *scene, const struct service *service)
{
    return UNLIKELY(service->flags & SERVICE_BANS) &&
           scene->control->bans_until * NS_PER_SECOND > coarse_now(scene->cpu);
}

/* Whether the question's client is banned from its service. */
STAGE int is_banned(struct workspace *work)
{
    if (!work)
        return false;
    struct ban_search search = {work, .control = the_control(), .config = config_of(work)};
    struct cpu *cpu = cpu_of(work);

    if (!search.control || !search.config || !cpu)
        return false;
    search.now = coarse_seconds(cpu);
    if (search.control->bans_until <= search.now)
        return false;
    search.service = service_at(search.config, work->question.service);
    work->ruling.reading.wait_ns = 0;
    bpf_loop(search.service->stage_start[STAGES], stop_at_ban, &search, 0);
    return work->ruling.reading.wait_ns != 0;
}

/* Bans the client whose strikes, in the workspace's side claim, have run out. */
STAGE int ban_client(struct workspace *work, u32 slot)
{
    if (!work)
        return 0;
    struct control *control = the_control();
    const struct config *config = config_of(work);
    struct cpu *cpu = cpu_of(work);

    if (!control || !config || !cpu)
        return 0;
    const struct rule *rule = rule_at(config, slot);
    const struct claim *claim = &work->side_claim;

    /* The next ban has to be earned anew. */
    table_remove(&proven_buckets, claim->key);
    work->ban.client = claim->client;
    work->ban.until = divide_up(work->now.now_ns, NS_PER_SECOND) + rule->ban_seconds;
    work->ban.rule = slot;
    table_put(&bans, claim->key ^ SALT_STRIKES, work, &work->ban, BPF_ANY);
    control->bans_until = larger(control->bans_until, work->ban.until);
    cpu->rules[within(slot, MAX_RULES)].bans++;
    send_event(work, cpu, claim, EVENT_BANNED, rule->ban_seconds);
    return 0;
}

/* Counts a refusal of the question's client, whose address must be proven. */
STAGE int add_strike(struct workspace *work, u32 slot)
{
    struct scene scene;

    if (!work || !find_scene(work, &scene))
        return 0;
    const struct rule *rule = rule_at(scene.config, slot);
    struct claim *claim = &work->side_claim;

    if (!rule->ban_seconds || rule->action == ACTION_LOG ||
        address_is_digest(&work->question.client))
        return 0;
    ZERO(*claim);
    claim->client = client_under(rule, &work->question.client);
    claim->quota = slot;
    claim->table = TABLE_PROVEN;
    claim->key =
        bucket_key(&scene.control->seed, &claim->client, quota_at(scene.config, slot)->salt) ^
        SALT_STRIKES;
    work->question.stage = STAGE_REQUEST;
    work->question.cost = 1;
    if (take_cost(work, &bucket_of(work, claim, true)->meter, NULL, &rule->ban_after) ||
        !work->reading.wait_ns)
        return 0;
    return ban_client(work, slot);
}

/* Works out whether a rule applies to a question, and to which bucket. */
#pragma once

#include "known_clients.h"
#include "lists.h"

enum matcher {
    MATCH_DESTINATION,
    MATCH_METHOD,
    MATCH_HOST,
    MATCH_PATH,
};

struct match {
    const struct workspace *work;
    const struct config *config;
    u32 first;
    u32 matcher;
};

INLINE bool entry_matches(const struct workspace *work, const struct config *config,
                          enum matcher matcher, u32 index)
{
    const struct http_pattern *pattern = &config->patterns[within(index, MAX_PATTERNS)];

    switch (matcher) {
    case MATCH_DESTINATION:
        return prefix_contains(&config->destinations[within(index, MAX_DESTINATIONS)],
                               &work->question.server);
    case MATCH_METHOD:
        return http_method_matches(&work->request, pattern);
    case MATCH_HOST:
        return http_host_matches(&work->request, pattern);
    default:
        return http_path_matches(&work->request, pattern);
    }
}

static long stop_at_match(u32 i, struct match *match)
{
    return entry_matches(match->work, match->config, match->matcher, match->first + i);
}

INLINE bool run_matches(const struct workspace *work, const struct config *config,
                        enum matcher matcher, struct run run)
{
    if (!run.count || entry_matches(work, config, matcher, run.first + run.count - 1))
        return true;
    if (run.count == 1)
        return false;
    struct match match = {work, config, run.first, matcher};

    /* The last entry is known not to match, so only a match ends the loop early. */
    return bpf_loop(run.count, stop_at_match, &match, 0) < run.count;
}

STAGE int rule_matches(const struct workspace *work, const struct rule *rule)
{
    if (!work || !rule)
        return false;
    const struct config *config = config_of(work);
    const struct address *server = &work->question.server;

    if (!config)
        return false;
    if (work->question.has_request && !(run_matches(work, config, MATCH_PATH, rule->paths) &&
                                        run_matches(work, config, MATCH_HOST, rule->hosts) &&
                                        run_matches(work, config, MATCH_METHOD, rule->methods)))
        return false;
    return !(server->high | server->low) ||
           run_matches(work, config, MATCH_DESTINATION, rule->destinations);
}

/* The part of an address that is one client to this rule. */
INLINE struct address client_under(const struct rule *rule, const struct address *address)
{
    if (address_is_ipv4(address))
        return address_and(address, &rule->ipv4_mask);
    return address_is_digest(address) ? *address : address_and(address, &rule->ipv6_mask);
}

INLINE u16 plan_of(struct workspace *work, const struct rule *rule, const struct address *member)
{
    return find_range(&rule->members, member, &work->range) ? work->range.quota : 0;
}

/* The key of `client`'s bucket. That is often the sender, whose hash is at hand. */
INLINE u64 key_of(const struct address *client, const struct address *sender, u64 sender_hash,
                  const struct control *control, const struct quota *quota)
{
    return LIKELY(address_equal(client, sender)) ? sender_hash ^ quota->salt
                                                 : bucket_key(&control->seed, client, quota->salt);
}

/* Fills `claim` for the rule in `slot`, which is known to apply. */
INLINE void stake_claim(struct workspace *work, const struct control *control,
                        const struct config *config, u32 slot, struct claim *claim)
{
    const struct question *question = &work->question;
    const struct rule *rule = rule_at(config, slot);
    u64 source = within(rule->key_source, HTTP_KEY_SOURCES);
    u16 plan = 0;

    if (rule->key >= KEY_HEADER && question->has_request &&
        work->request.keys_present >> source & 1)
        claim->client = address_from_digest(work->request.keys[source]);
    else
        claim->client = client_under(rule, &question->client);
    if (UNLIKELY(rule->members.count)) {
        if (address_is_digest(&claim->client))
            plan = plan_of(work, rule, &claim->client);
        if (!plan)
            plan = plan_of(work, rule, &question->client);
    }
    claim->quota = plan ? plan : slot;
    const struct quota *quota = quota_at(config, claim->quota);

    if (quota->shared)
        claim->client = (struct address){0};
    claim->key = key_of(&claim->client, &question->client, question->client_hash, control, quota);
    if (plan || quota->shared || question->stage == STAGE_OPEN)
        claim->table = TABLE_KEPT;
    else
        claim->table = question->stage == STAGE_REQUEST ? TABLE_PROVEN : TABLE_UNPROVEN;
    claim->refused = claim->taken = claim->owes_first = claim->as_known_client = false;
    if (UNLIKELY(guards_against_forgery(work, rule)))
        favour_if_known(work, claim);
}

INLINE bool rule_applies(const struct workspace *work, const struct rule *rule)
{
    return !(rule->destinations.count | rule->methods.count | rule->hosts.count |
             rule->paths.count) ||
           rule_matches(work, rule);
}

/* The usual reason that a rule does not apply, found without a call. */
INLINE bool misses_only_path(const struct http_request *request, const struct config *config,
                             u32 slot)
{
    const struct run *paths = &rule_at(config, slot)->paths;

    return paths->count == 1 &&
           !http_path_matches(request,
                              TESTED(&config->patterns[within(paths->first, MAX_PATTERNS)]));
}

/* Decides whose request it is, and judges it. The datapath and the decision program share this. */
#pragma once

#include "judge.h"

/* Addresses come from left to right, so the last that is not a proxy's is the client. */
INLINE void note_forwarded(struct workspace *work, const struct config *config,
                           const struct http_reader *reader, struct forwarding *forwarding)
{
    if (!reader->forwarded_is_address)
        forwarding->names_client = false;
    else if (standing_of(work, config, &reader->forwarded) != STANDING_PROXY)
        *forwarding = (struct forwarding){reader->forwarded, true};
}

/* A key can be allowed or banned like an address. */
STAGE int standing_with_keys(struct workspace *work, u32 standing)
{
    for (int i = 0; work && i < HTTP_KEY_SOURCES; i++) {
        if (!(work->request.keys_present >> i & 1))
            continue;
        struct address digest = address_from_digest(work->request.keys[i]);

        standing = larger(standing, look_up_standing(work, &digest));
    }
    return standing;
}

enum screening {
    SCREENING_EXEMPT,
    SCREENING_DENIED, /* the ruling says so too */
    SCREENING_JUDGE,
};

/* `standing` is that of the question's client, which becomes the forwarded one if it is a proxy. */
STAGE int screen_request(struct workspace *work, const struct forwarding *forwarding, u32 standing)
{
    if (!work || !forwarding)
        return SCREENING_EXEMPT;
    const struct control *control = the_control();
    const struct config *config = config_of(work);
    struct question *question = &work->question;
    struct cpu *cpu = cpu_of(work);

    if (!control || !config || !cpu)
        return SCREENING_EXEMPT;
    clear_ruling(work);
    if (standing == STANDING_PROXY) {
        if (!forwarding->names_client)
            return SCREENING_EXEMPT;
        question->client = forwarding->client;
        question->client_hash = hash_address(&control->seed, &question->client);
        standing = look_up_standing(work, &question->client);
    }
    if (config->has_lists && question->has_request && work->request.keys_present)
        standing = standing_with_keys(work, standing);
    if (is_never_limited(standing))
        return SCREENING_EXEMPT;
    if (standing == STANDING_DENIED)
        cpu->tallies[TALLY_DENIED] += question->cost > 0;
    else if (standing == STANDING_BANNED)
        cpu->tallies[TALLY_BANNED] += question->cost > 0;
    else if (service_at(config, question->service)->flags & SERVICE_BANS && is_banned(work))
        cpu->tallies[TALLY_AUTO_BANNED] += question->cost > 0;
    else
        return SCREENING_JUDGE;
    work->ruling.refused = true;
    read_clock(work, control);
    return SCREENING_DENIED;
}

INLINE bool admits_request(struct workspace *work, const struct config *config,
                           const struct forwarding *forwarding, enum standing standing)
{
    const struct service *service = service_at(config, work->question.service);
    int screening = config->has_lists || service->flags & SERVICE_BANS
                        ? screen_request(work, forwarding, standing)
                        : SCREENING_JUDGE;

    return screening == SCREENING_JUDGE ? judge(work, service, STAGE_REQUEST)
                                        : screening == SCREENING_EXEMPT;
}

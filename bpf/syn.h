/* What TC does with a SYN that the gate has let by. */
#pragma once

#include "flows.h"
#include "gate.h"

#define SYN_IS_NEW (-2) /* in place of a hook's verdict */

INLINE int meet_diverted_syn(struct __sk_buff *skb, struct workspace *work, struct divert *divert)
{
    u64 now = work->now.now_ns;

    if (divert->client_syn != work->packet.seq || divert->proven || now > divert->deadline)
        return SYN_IS_NEW;
    if (divert->mode == DIVERT_QUEUED)
        return now < divert->admitted_at ? TC_DROP : TC_PASS;
    /* By now it may be admitted; and no real client sends one SYN this often. */
    if (now >= divert->admitted_at || divert->resent_syns >= SYN_RETRANSMISSIONS)
        return SYN_IS_NEW;
    return refuse_syn_again(skb, work, divert);
}

/*
 * A client that opens connection after connection only to be refused is spared the application's
 * accept: if its request cannot be admitted now, whatever it is, the SYN is refused in its place.
 */
INLINE bool refuses_any_request(struct workspace *work, const struct config *config,
                                struct cpu *cpu)
{
    const struct control *control = the_control();
    const struct allowance *allowance = control ? allowance_of(&work->packet, control) : NULL;

    if ((work->packet.service_flags & (SERVICE_READ | SERVICE_SELECTS)) != SERVICE_READ ||
        !allowance || !keeps_hammering(allowance, coarse_now(cpu)) ||
        (config->has_lists && reads_keys(config)))
        return false;
    ask_about_packet(work, STAGE_REQUEST);
    work->question.only_looks = true;
    work->question.bytes = 0;
    return !judge_by_all(work);
}

INLINE int judge_syn(struct __sk_buff *skb, struct workspace *work)
{
    const struct config *config = config_of(work);
    struct cpu *cpu = cpu_of(work);

    if (!config || !cpu || is_never_limited(standing_of(work, config, &work->packet.ends.client)))
        return TC_PASS;
    const struct service *service = service_at(config, work->packet.service);

    if (refuses_any_request(work, config, cpu))
        return refuse_syn(skb, work);
    /* A connection counts as open only once its handshake is over. */
    if (service_has_stage(service, STAGE_OPEN)) {
        ask_about_packet(work, STAGE_OPEN);
        work->question.only_looks = true;
        if (!judge_by_all(work))
            return refuse_syn(skb, work);
    }
    if (!(service->flags & SERVICE_ANSWERS) || !service_has_stage(service, STAGE_CONNECTION))
        return TC_PASS;
    ask_about_packet(work, STAGE_CONNECTION);
    work->question.can_wait = service->flags & SERVICE_QUEUES && reaches_agent(skb, LISTENER_PLAIN);
    if (!admits_syn(work, cpu, service))
        return refuse_syn(skb, work);
    if (!work->ruling.delay_ns)
        return TC_PASS;
    struct divert *divert = draft_divert(skb, work, DIVERT_QUEUED);

    divert->admitted_at = work->now.now_ns + work->ruling.delay_ns;
    keep_divert(work);
    return send_to_queue(skb, &work->packet, divert->admitted_at);
}

/* For an admitted SYN to a port whose requests are read. */
INLINE int prepare_to_read_connection(struct __sk_buff *skb, struct workspace *work)
{
    read_tcp_options(skb, work);
    /* The usual size is assumed, which saves most SYNs an insert. */
    if (option_mss(&work->options) < SAFE_MSS) {
        work->handshake = (struct handshake){.mss = option_mss(&work->options)};
        table_put(&handshakes, work->packet.key, work, &work->handshake, BPF_NOEXIST);
    }
    /* Multipath TCP has a second numbering of the bytes. Without the option it is plain TCP. */
    if (work->options.multipath) {
        u32 at = work->options.multipath - 1;
        u32 word = option_word(&work->options, at);

        if (replace_tcp_word(skb, &work->packet, sizeof(struct tcp_header) + at, word,
                             (u32)OPTION_EXPERIMENT << 24 | low_bits(word, 24)))
            return TC_DROP;
    }
    /* Fast Open would carry a request past the reader. The client sends it after the handshake. */
    return work->packet.payload_size && trim_segment(skb, work, 0) ? TC_DROP : TC_PASS;
}

/* What meet_syn() comes to under one plain rule, with no call. False decides nothing. */
INLINE bool opens_plainly(const struct scene *scene, const struct packet *packet)
{
    const struct service *service = service_at(scene->config, packet->service);

    return (service->flags & (SERVICE_ANSWERS | SERVICE_TRACKED)) == SERVICE_ANSWERS &&
           has_one_rule(service, STAGE_CONNECTION) &&
           !may_be_listed(scene->config, &packet->ends.client) &&
           !table_find(&diverts, packet->key) &&
           admits_plainly(scene, packet, first_rule(service, STAGE_CONNECTION), true);
}

/* Returns the hook's verdict. */
STAGE int meet_syn(struct __sk_buff *skb, struct workspace *work)
{
    const struct control *control = the_control();

    if (!work || !control)
        return TC_PASS;
    struct divert *divert = table_find(&diverts, work->packet.key);
    int verdict = SYN_IS_NEW;

    if (divert) {
        read_clock(work, control);
        verdict = meet_diverted_syn(skb, work, divert);
    }
    if (verdict == SYN_IS_NEW)
        verdict = judge_syn(skb, work);
    struct flow *flow = verdict == TC_ACT_REDIRECT ? find_flow(control, &work->packet) : NULL;

    if (flow)
        flow->has_rival = true;
    if (verdict == TC_PASS && divert)
        table_remove(&diverts, work->packet.key);
    if (verdict != TC_PASS || !(work->packet.service_flags & SERVICE_READ))
        return verdict;
    return prepare_to_read_connection(skb, work);
}

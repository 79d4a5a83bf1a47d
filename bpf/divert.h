/*
 * Keeps a refused connection from the application, and has it answered: by the agent's responder
 * within its budgets, and otherwise here, handshake and all.
 */
#pragma once

#include "answer.h"
#include "drops.h"
#include "link.h"
#include "rewrite.h"
#include "window.h"

/* Values of skb->pkt_type. */
#define FRAME_BROADCAST 1
#define FRAME_MULTICAST 2

#define DIVERT_NS (30 * NS_PER_SECOND)
#define DIVERT_BYTES (256ULL << 20)
#define DIVERT_WINDOW 0xffff

/* SYNs answered and never followed up, which is all that a forged source can send. */
#define CLIENT_UNANSWERED_PER_SECOND 50
#define CLIENT_UNANSWERED_BURST 256
#define CPU_UNANSWERED_PER_SECOND 5000
#define CPU_UNANSWERED_BURST 4096

#define PLAIN_DIVERTS_PER_SECOND 8
#define PLAIN_DIVERT_BURST 32
#define TLS_DIVERTS_PER_SECOND 2
#define TLS_DIVERT_BURST 16

/* An IPv6 client has a whole /64 to send from. */
INLINE struct allowance *allowance_of(const struct packet *packet, const struct control *control)
{
    struct sightings *all = the_sightings();
    u64 hash = packet->ipv6 ? hash_mix(packet->ends.client.high ^ control->seed.high)
                            : packet->client_hash;

    return all ? &TESTED(all)->allowances[hash >> (64 - ALLOWANCE_BITS)] : NULL;
}

/* Starts, in the workspace, the record of a connection that the ruling refused. */
INLINE struct divert *draft_divert(struct __sk_buff *skb, struct workspace *work,
                                   enum divert_mode mode)
{
    struct divert *divert = &work->divert;

    ZERO(*divert);
    divert->quota = work->ruling.quota;
    divert->admitted_at = work->now.now_ns + work->ruling.reading.wait_ns;
    divert->deadline = work->now.now_ns + DIVERT_NS;
    divert->client_syn = work->packet.seq;
    divert->mode = mode;
    read_link(skb, &work->packet, &divert->link);
    return divert;
}

INLINE bool keep_divert(struct workspace *work)
{
    mark_port(&work->packet, PORT_FOLLOWED);
    return !table_put(&diverts, work->packet.key, work, &work->divert, BPF_ANY);
}

/* If a reset of ours misses, that end's next packet is answered with one that hits. */
INLINE void reset_what_follows(struct __sk_buff *skb, struct workspace *work)
{
    struct divert *divert = draft_divert(skb, work, DIVERT_KERNEL);

    divert->proven = true;
    divert->deadline = 0;
    keep_divert(work);
}

/* A refused SYN may be a late or forged copy, from the port of a connection that is alive. */
INLINE bool claims_packet(const struct divert *divert, const struct packet *packet)
{
    if (divert->proven)
        return true;
    if (packet->flags & TCP_RST)
        return packet->seq == divert->client_syn + 1;
    return packet->flags & TCP_ACK && packet->ack == divert->reply_seq;
}

INLINE bool goes_to_responder(const struct divert *divert)
{
    return divert->mode == DIVERT_PLAIN || divert->mode == DIVERT_TLS;
}

INLINE enum listener listener_for(const struct divert *divert)
{
    return divert->mode == DIVERT_TLS ? LISTENER_TLS : LISTENER_PLAIN;
}

INLINE int answer_syn(struct __sk_buff *skb, struct workspace *work, const struct divert *divert)
{
    const struct tcp_options *options = &work->options;

    if (!goes_to_responder(divert)) {
        work->segment =
            (struct segment){divert->reply_seq - 1, divert->client_syn + 1, .window = DIVERT_WINDOW,
                             .flags = TCP_SYN | TCP_ACK, .faces_client = true};
        return send_instead(skb, work);
    }
    /* The responder knows only the veth's MTU, and hears no path-MTU messages. */
    if (option_mss(options) > SAFE_MSS)
        replace_tcp_word(skb, &work->packet, sizeof(struct tcp_header) + options->mss - 1,
                         MSS_OPENING | option_mss(options), MSS_OPENING | SAFE_MSS);
    return send_to_responder(skb, &work->packet);
}

INLINE bool may_answer(const struct __sk_buff *skb, struct workspace *work, struct cpu *cpu,
                       struct allowance *allowance)
{
    u64 now = work->now.now_ns;

    return skb->pkt_type != FRAME_BROADCAST && skb->pkt_type != FRAME_MULTICAST &&
           spend_budget(&allowance->unanswered, now, CLIENT_UNANSWERED_PER_SECOND,
                        CLIENT_UNANSWERED_BURST) &&
           spend_budget(&cpu->answer_budget, now, CPU_UNANSWERED_PER_SECOND, CPU_UNANSWERED_BURST);
}

INLINE bool responder_has_room(const struct control *control, struct allowance *allowance, u64 now,
                               bool tls)
{
    if (tls)
        return !control->responder_tls_full &&
               spend_budget(&allowance->tls, now, TLS_DIVERTS_PER_SECOND, TLS_DIVERT_BURST);
    return !control->responder_full &&
           spend_budget(&allowance->plain, now, PLAIN_DIVERTS_PER_SECOND, PLAIN_DIVERT_BURST);
}

/* A refusal that closes its connection spends the same budget as one from the responder. */
INLINE void note_closed(struct allowance *allowance, u64 now)
{
    spend_budget(&allowance->plain, now, PLAIN_DIVERTS_PER_SECOND, PLAIN_DIVERT_BURST);
}

INLINE bool keeps_hammering(const struct allowance *allowance, u64 now)
{
    return excess(allowance->plain, now) >
           PLAIN_DIVERT_BURST * 3 / 4 * (NS_PER_SECOND / PLAIN_DIVERTS_PER_SECOND);
}

/* For a SYN that the ruling refused. Returns the hook's verdict. */
STAGE int refuse_syn(struct __sk_buff *skb, struct workspace *work)
{
    if (!work)
        return TC_DROP;
    const struct control *control = the_control();
    const struct config *config = config_of(work);
    struct cpu *cpu = cpu_of(work);
    struct allowance *allowance = control ? allowance_of(&work->packet, control) : NULL;

    if (!control || !config || !cpu || !allowance)
        return TC_DROP;
    if (work->ruling.drops || !may_answer(skb, work, cpu, allowance)) {
        drop_refused(work);
        return TC_DROP;
    }
    u8 protocol = service_at(config, work->packet.service)->protocol;
    bool tls = protocol == PROTOCOL_HTTPS &&
               rule_at(config, quota_at(config, work->ruling.quota)->rule)->has_certificate;
    bool hammers = work->question.stage == STAGE_REQUEST;
    bool has_agent = !hammers && reaches_agent(skb, tls ? LISTENER_TLS : LISTENER_PLAIN);

    if (protocol != PROTOCOL_HTTP && !(tls && has_agent)) {
        count_refusal(work, VERDICT_REJECT);
        cpu->tallies[TALLY_RESET]++;
        return answer_with_reset(skb, work);
    }
    bool diverted = has_agent && responder_has_room(control, allowance, work->now.now_ns, tls);

    if (hammers)
        note_closed(allowance, work->now.now_ns);
    cpu->tallies[TALLY_DIVERTED] += diverted;
    cpu->tallies[TALLY_RESPONDER_OVERFLOW] += has_agent && !diverted;
    if (tls && !diverted) {
        drop_refused(work);
        return TC_DROP;
    }
    count_refusal(work, VERDICT_REJECT);
    read_tcp_options(skb, work);
    struct divert *divert = draft_divert(skb, work,
                                         !diverted ? DIVERT_KERNEL
                                         : tls     ? DIVERT_TLS
                                                   : DIVERT_PLAIN);

    /* Keyed, since acknowledging it is what proves the client's address. */
    divert->reply_seq =
        hash_mix(hash_mix(work->packet.key ^ work->now.now_ns) ^ control->seed.high);
    divert->mss = option_mss(&work->options);
    return keep_divert(work) ? answer_syn(skb, work, divert) : TC_DROP;
}

/* For a refused SYN that is sent again. */
STAGE int refuse_syn_again(struct __sk_buff *skb, struct workspace *work, struct divert *divert)
{
    if (!work || !divert)
        return TC_DROP;
    const struct control *control = the_control();
    struct cpu *cpu = cpu_of(work);
    struct allowance *allowance = control ? allowance_of(&work->packet, control) : NULL;

    if (!cpu || !allowance || !may_answer(skb, work, cpu, allowance))
        return TC_DROP;
    divert->resent_syns++;
    read_tcp_options(skb, work);
    return answer_syn(skb, work, divert);
}

/* The client has acknowledged the SYN-ACK, so it is who it says it is. */
STAGE int prove_divert(struct workspace *work, struct divert *divert)
{
    if (!work || !divert)
        return 0;
    const struct control *control = the_control();
    const struct config *config = config_of(work);
    struct cpu *cpu = cpu_of(work);
    struct allowance *allowance = control ? allowance_of(&work->packet, control) : NULL;

    if (!config || !cpu || !allowance)
        return 0;
    divert->proven = true;
    refund_budget(&allowance->unanswered, CLIENT_UNANSWERED_PER_SECOND);
    refund_budget(&cpu->answer_budget, CPU_UNANSWERED_PER_SECOND);
    ask_about_packet(work, STAGE_CONNECTION);
    add_strike(work, quota_at(config, divert->quota)->rule);
    return 0;
}

/* Makes the workspace's segment the reply and its FIN, in answer to the packet. */
INLINE void prepare_last_reply(struct workspace *work, struct divert *divert)
{
    u32 size = render_within(work, divert->quota, &divert->reply, divert->mss);

    work->segment = (struct segment){divert->reply_seq,
                                     packet_end(&work->packet),
                                     size,
                                     DIVERT_WINDOW,
                                     .flags = TCP_ACK | TCP_PSH | TCP_FIN,
                                     .faces_client = true};
}

/* The reply depends a little on the request, so read what the first segment shows of it. */
STAGE int compose_reply(struct __sk_buff *skb, struct workspace *work, struct divert *divert)
{
    if (!work || !divert)
        return 0;
    const struct config *config = config_of(work);

    if (!config)
        return 0;
    restart_reader(&work->reader);
    if (load_window(skb, work, 0, work->packet.payload_size))
        http_read(&work->reader, &work->window, &config->interest);
    work->request.flags = work->reader.request.flags;
    work->request.origin = work->reader.request.origin;
    clear_ruling(work);
    work->ruling.quota = divert->quota;
    work->ruling.reading.wait_ns = excess(divert->admitted_at, work->now.now_ns);
    gather_facts(work, &divert->reply, REPLY_CLOSE);
    divert->replied = true;
    tally(work, TALLY_KERNEL_REPLY);
    return 0;
}

/*
 * Plays the server. Only the reply acknowledges the request, so the client sends again until it
 * has the reply. What it uploads after that is acknowledged, lest a reset wipe the reply unread.
 */
INLINE int answer_in_kernel(struct __sk_buff *skb, struct workspace *work, struct divert *divert)
{
    const struct packet *packet = &work->packet;

    if (packet_end(packet) == packet->seq || packet->ack - divert->reply_seq > REPLY_MAX_SIZE + 1)
        return TC_DROP;
    if (!divert->replied) {
        if (packet->seq != divert->client_syn + 1)
            return TC_DROP;
        if (!packet->payload_size)
            return answer_with_reset(skb, work);
        compose_reply(skb, work, divert);
    }
    read_tcp_options(skb, work);
    if (packet->ack == divert->reply_seq)
        prepare_last_reply(work, divert);
    else
        work->segment = (struct segment){packet->ack, packet_end(packet), .window = DIVERT_WINDOW,
                                         .flags = TCP_ACK, .faces_client = true};
    return send_instead(skb, work);
}

/* For a packet that `divert` claims. Returns the hook's verdict. */
STAGE int serve_divert(struct __sk_buff *skb, struct workspace *work, struct divert *divert)
{
    const struct control *control = the_control();

    if (!work || !divert || !control || divert->mode >= DIVERT_SILENCED)
        return TC_DROP;
    const struct packet *packet = &work->packet;

    read_clock(work, control);
    if (!divert->proven && !(packet->flags & TCP_RST))
        prove_divert(work, divert);
    divert->bytes += packet->payload_size;
    if (work->now.now_ns > divert->deadline || divert->bytes > DIVERT_BYTES)
        return answer_with_reset(skb, work);
    if (!goes_to_responder(divert))
        return packet->flags & TCP_RST ? TC_DROP : answer_in_kernel(skb, work, divert);
    if (!reaches_agent(skb, listener_for(divert)))
        return answer_with_reset(skb, work);
    return send_to_responder(skb, packet);
}

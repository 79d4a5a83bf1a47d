/*
 * The life of a followed connection. Until the client has acknowledged something that the server
 * sent, it is only a handshake in an LRU; so forged sources never get a flow.
 *
 * A deleted entry can be reused at once, while another CPU still has the old connection's last
 * packet in hand. The window is under a microsecond, and closing it would cost a lock a packet.
 */
#pragma once

#include "divert.h"
#include "sightings.h"

#define CLOCK_MONOTONIC 1

#define FLOW_CHECK_NS (15 * NS_PER_SECOND)
#define CLOSED_FLOW_NS (10 * NS_PER_SECOND)
#define UNANSWERED_FLOW_NS (130 * NS_PER_SECOND) /* past TCP's longest wait to retransmit */
#define IDLE_FLOW_NS (7800 * NS_PER_SECOND)      /* past its first keepalive */
#define IDLE_SPLICED_FLOW_NS (86400 * NS_PER_SECOND)

#define PROBE_PATIENCE_MS 150
#define PROBE_ANSWER_GAP_MS 550 /* past net.ipv4.tcp_invalid_ratelimit */
#define ADOPTED_ACK_RANGE (1 << 24)
#define HANDSHAKE_SEQ_RANGE (1 << 16)

INLINE struct flow *find_flow(const struct control *control, const struct packet *packet)
{
    struct flow *flow = table_find(&flows, packet->key);

    if (LIKELY(flow || !control->overflowed))
        return flow;
    return table_find(&spare_flows, packet->key);
}

/* Safe to call twice, and from both hooks at once. */
STAGE int stop_counting_open(struct flow *flow)
{
    for (int i = 0; flow && i < MAX_OPEN_RULES; i++) {
        u64 key = flow->open_buckets[i] ? __sync_lock_test_and_set(&flow->open_buckets[i], 0) : 0;

        if (key)
            count_closed(key);
    }
    return 0;
}

STAGE int end_flow(struct flow *flow, u64 key)
{
    struct control *control = the_control();

    if (!flow || !control)
        return 0;
    stop_counting_open(flow);
    if (flow->is_spare)
        table_remove(&spare_flows, key);
    else if (!table_remove(&flows, key))
        __sync_fetch_and_add(&control->flows, -1);
    return 0;
}

/* A spliced flow stays a while, since either FIN may have to be sent again. */
INLINE void end_flow_if_closed(struct flow *flow, const struct packet *packet)
{
    if (flow->client_closed && flow->server_closed && !flow->identity.spliced)
        end_flow(flow, packet->key);
}

INLINE u64 flow_patience(const struct flow *flow)
{
    bool awaits_ack = flow->sent_seq != flow->client_ack;

    if (flow->client_closed && flow->server_closed && !awaits_ack)
        return CLOSED_FLOW_NS;
    if (awaits_ack || flow->server_closed ||
        (flow->adopted && !flow->server_spoke && !flow->identity.spliced))
        return UNANSWERED_FLOW_NS;
    return flow->identity.spliced ? IDLE_SPLICED_FLOW_NS : IDLE_FLOW_NS;
}

static int check_flow(void *map, u64 *key, struct flow_entry *entry)
{
    (void)map;
    if (excess(bpf_ktime_get_ns(), entry->flow.seen_at) > flow_patience(&entry->flow))
        end_flow(&entry->flow, *key);
    else
        bpf_timer_start(&entry->timer, FLOW_CHECK_NS, 0);
    return 0;
}

/* Stores the workspace's new flow. With no room, it goes where it may be evicted. */
STAGE int store_flow(struct workspace *work)
{
    struct control *control = the_control();

    if (!work || !control)
        return 0;
    struct flow *fresh = &work->fresh.flow;
    u64 key = work->packet.key;

    mark_port(&work->packet, PORT_FOLLOWED);
    fresh->is_spare = false;
    long error = table_put(&flows, key, work, &work->fresh, BPF_NOEXIST);
    struct flow_entry *entry = table_find(&flows, key);

    if (entry && !error) {
        __sync_fetch_and_add(&control->flows, 1);
        bpf_timer_init(&entry->timer, &flows, CLOCK_MONOTONIC);
        bpf_timer_set_callback(&entry->timer, check_flow);
        bpf_timer_start(&entry->timer, FLOW_CHECK_NS, 0);
        return 0;
    }
    /* Nothing would count it out again. */
    stop_counting_open(fresh);
    if (entry)
        return 0;
    fresh->is_spare = true;
    control->overflowed = true;
    tally(work, TALLY_FLOW_OVERFLOW);
    table_put(&spare_flows, key, work, fresh, BPF_NOEXIST);
    return 0;
}

INLINE u64 open_bucket_taken(const struct workspace *work, int claim)
{
    return claim < work->ruling.claims && work->claims[claim].taken ? work->claims[claim].key : 0;
}

/* Counts the packet's connection as open. Returns false if the ruling refuses it. */
INLINE bool admits_open(struct workspace *work, const struct config *config, bool is_already_open)
{
    clear_ruling(work);
    if (!service_has_stage(service_at(config, work->packet.service), STAGE_OPEN) ||
        is_never_limited(standing_of(work, config, &work->packet.ends.client)))
        return true;
    ask_about_packet(work, STAGE_OPEN);
    work->question.is_already_open = is_already_open;
    work->question.decisions = !is_already_open;
    work->question.bytes = 0;
    return judge_by_all(work);
}

/* Any but the live generation has the connection's next packet count it anew. */
INLINE u32 generation_counted(const struct workspace *work)
{
    return work->generation - work->ruling.is_uncounted;
}

/* The rules, lists or plans have changed, and with them perhaps what this connection counts for. */
STAGE int count_open_anew(struct workspace *work, struct flow *flow)
{
    const struct config *config = work ? config_of(work) : NULL;

    if (!config || !flow)
        return 0;
    flow->counted_under = work->generation;
    /* With no such rule it keeps its place, in case the rule comes back. */
    if (flow->server_closed || flow->is_spare ||
        !service_has_stage(service_at(config, work->packet.service), STAGE_OPEN))
        return 0;
    admits_open(work, config, true);
    flow->counted_under = generation_counted(work);
    for (int i = 0; i < MAX_OPEN_RULES; i++) {
        u64 before = __sync_lock_test_and_set(&flow->open_buckets[i], open_bucket_taken(work, i));

        if (before)
            count_closed(before);
    }
    return LOAD_ONCE(flow->server_closed) ? stop_counting_open(flow) : 0;
}

/* Every field that is not set here is always zero in the workspace's new flow. */
INLINE void draft_flow(struct __sk_buff *skb, struct workspace *work,
                       const struct handshake *handshake, bool reads)
{
    struct flow *flow = &work->fresh.flow;

    flow->identity.ends = work->packet.ends;
    read_link(skb, &work->packet, &flow->identity.link);
    flow->seen_at = work->now.now_ns;
    flow->sent_seq = flow->response_seq = flow->sent_at_request = handshake->sent_seq;
    flow->acked_seq = flow->read_seq = flow->client_end = handshake->acked_seq;
    flow->server_syn = handshake->first_ack - 1;
    flow->client_ack = work->packet.ack - 1; /* so that this packet's is news to the server */
    flow->window = handshake->window;
    flow->mss = handshake->mss;
    flow->adopted = flow->responses_lost = handshake->adopted;
    flow->mode = reads && !handshake->adopted ? FLOW_HTTP : FLOW_UNREAD;
    flow->counted_under = generation_counted(work);
    for (int i = 0; i < MAX_OPEN_RULES; i++)
        flow->open_buckets[i] = open_bucket_taken(work, i);
}

INLINE bool completes(const struct handshake *handshake, const struct packet *packet)
{
    /* A connection that has closed still answers a late copy, but has no new bytes either way. */
    bool is_alive = !handshake->adopted || handshake->server_spoke ||
                    (packet->payload_size && !seq_before(packet->seq, handshake->acked_seq));

    return handshake->server_answered && is_alive &&
           (packet->flags & (TCP_SYN | TCP_ACK | TCP_RST)) == TCP_ACK &&
           packet->ack - handshake->first_ack <= handshake->sent_seq - handshake->first_ack &&
           packet->seq - handshake->acked_seq + HANDSHAKE_SEQ_RANGE < 2 * HANDSHAKE_SEQ_RANGE;
}

/* The cap filled while this handshake was under way: take it away from the application. */
INLINE int refuse_opened(struct __sk_buff *skb, struct workspace *work,
                         const struct handshake *handshake, bool is_http)
{
    const struct packet *packet = &work->packet;
    bool drops = work->ruling.drops;
    struct divert *divert = draft_divert(skb, work, drops ? DIVERT_SILENCED : DIVERT_KERNEL);

    count_proven_refusal(work, drops ? VERDICT_DROP : VERDICT_REJECT);
    divert->client_syn = handshake->acked_seq - 1;
    divert->reply_seq = packet->ack;
    divert->mss = handshake->mss;
    divert->proven = true;
    read_tcp_options(skb, work);
    if (!drops && !is_http) {
        divert->deadline = 0;
        tally(work, TALLY_RESET);
        prepare_reset(work, true, packet->ack, packet_end(packet));
        send_copy(skb, work);
    }
    keep_divert(work);
    prepare_reset(work, false, handshake->acked_seq, packet->ack);
    return send_instead(skb, work);
}

#define FLOW_OPENED (-2) /* in place of a hook's verdict */

/* For the packet that completes `handshake`. */
STAGE int open_flow(struct __sk_buff *skb, struct workspace *work, const struct handshake *kept)
{
    if (!work || !kept)
        return TC_PASS;
    const struct control *control = the_control();
    const struct config *config = config_of(work);
    struct handshake *handshake = &work->handshake;

    if (!control || !config)
        return TC_PASS;
    const struct service *service = service_at(config, work->packet.service);

    *handshake = *kept;
    /* Another CPU is opening it, and would be counted against it. */
    if (table_remove(&handshakes, work->packet.key))
        return TC_DROP;
    recognise_client(work, handshake->newcomer);
    if (!admits_open(work, config, handshake->adopted))
        return refuse_opened(skb, work, handshake, service->protocol == PROTOCOL_HTTP);
    draft_flow(skb, work, handshake, service->flags & SERVICE_READ);
    store_flow(work);
    return FLOW_OPENED;
}

/* Makes the workspace's segment one that the server must answer with where it stands. */
INLINE void prepare_probe(struct workspace *work, u32 seq, u32 ack)
{
    work->segment = (struct segment){seq - 1, ack, .window = work->packet.window, .flags = TCP_ACK};
}

/*
 * For data on a connection that we do not know: older than the attach, evicted, or forged. The
 * server's next packet tells which. Unread requests must not pass meanwhile, so on a port that is
 * read the data is traded for a probe, and the client sends it again.
 */
STAGE int adopt_connection(struct __sk_buff *skb, struct workspace *work, struct handshake *awaited)
{
    struct control *control = the_control();
    const struct config *config = work ? config_of(work) : NULL;

    if (!control || !config || work->packet.flags & (TCP_SYN | TCP_RST))
        return TC_PASS;
    const struct packet *packet = &work->packet;
    u8 *port_state = &control->ports[packet->ends.server_port];
    bool is_read = packet->service_flags & SERVICE_READ;
    u32 now_ms = bpf_ktime_get_ns() / NS_PER_MS;

    /* It may be the host's own connection. */
    if (!is_read && is_ephemeral(config, packet->ends.server_port))
        return TC_PASS;
    if (!awaited || !(awaited->adopted || awaited->server_answered)) {
        work->handshake =
            (struct handshake){.probed_at_ms = now_ms, .mss = DEFAULT_MSS, .adopted = true};
        table_put(&handshakes, packet->key, work, &work->handshake, BPF_ANY);
    } else if (!awaited->probed_again && *port_state & PORT_ANSWERS) {
        /* The stack answers one probe in half a second, so silence at first proves nothing. */
        if (now_ms - awaited->probed_at_ms > PROBE_ANSWER_GAP_MS) {
            awaited->probed_again = true;
            awaited->probed_at_ms = now_ms;
        }
    } else if (!awaited->server_answered && now_ms - awaited->probed_at_ms > PROBE_PATIENCE_MS) {
        /* The server's packets leave by a device that we do not guard, so we cannot read this. */
        if (is_read && !awaited->given_up)
            tally(work, TALLY_ONE_WAY);
        awaited->given_up = true;
        *port_state |= PORT_ONE_WAY;
        return TC_PASS;
    }
    if (!is_read || (*port_state & (PORT_ONE_WAY | PORT_ANSWERS)) == PORT_ONE_WAY)
        return TC_PASS;
    tally(work, TALLY_WITHHELD);
    read_tcp_options(skb, work);
    prepare_probe(work, packet->seq, packet->ack);
    send_copy(skb, work);
    /* This one arrives first, and completes the handshake if the bare ACK was lost. */
    work->segment.seq = packet->seq;
    return send_instead(skb, work);
}

/* For the server's packets on a connection that has no flow yet. */
STAGE int note_handshake(struct __sk_buff *skb, struct workspace *work)
{
    if (!work)
        return 0;
    const struct packet *packet = &work->packet;
    struct handshake *handshake = table_find(&handshakes, packet->key);

    if (packet->flags & TCP_RST)
        return handshake && handshake->adopted ? table_remove(&handshakes, packet->key) : 0;
    if (!(packet->flags & TCP_ACK))
        return 0;
    mark_port(packet, PORT_ANSWERS);
    if (packet->flags & TCP_SYN) {
        const struct sighting *syn = sighting_of(packet);

        read_tcp_options(skb, work);
        work->handshake = (struct handshake){
            .first_ack = packet->seq + 1,
            .sent_seq = packet_end(packet),
            .acked_seq = packet->ack,
            .window = packet->window >> option_window_scale(&work->options),
            .mss = handshake && !handshake->adopted ? handshake->mss : SAFE_MSS,
            .server_answered = true,
            .newcomer = syn && syn->kind == SIGHTING_SYN && syn->newcomer,
        };
        return table_put(&handshakes, packet->key, work, &work->handshake, BPF_ANY);
    }
    if (!handshake || (!handshake->adopted && !handshake->server_answered))
        return 0;
    if (!handshake->server_answered || seq_before(handshake->sent_seq, packet_end(packet)))
        handshake->sent_seq = packet_end(packet);
    if (handshake->adopted) {
        handshake->first_ack = handshake->sent_seq - ADOPTED_ACK_RANGE;
        handshake->acked_seq = packet->ack;
        handshake->window = packet->window;
        handshake->server_spoke =
            (handshake->server_spoke || packet->payload_size) && !(packet->flags & TCP_FIN);
    }
    handshake->server_answered = true;
    return 0;
}

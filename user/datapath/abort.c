#include "datapath/abort.h"

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "connections.h"
#include "datapath/device.h"
#include "datapath/maps.h"
#include "rules/in6.h"

#define ROUNDS 50
#define ROUND_PAUSE_US 10000

struct frame {
    u8 bytes[128];
    size_t size;
};

struct round {
    int link_socket;
    int ipv4_socket;
    unsigned ifindex;
    size_t found;
};

static void put(struct frame *frame, const void *bytes, size_t size)
{
    memcpy(frame->bytes + frame->size, bytes, size);
    frame->size += size;
}

static void put_ethernet(struct frame *frame, const struct link *link, __be16 protocol)
{
    put(frame, link->server_mac, ETH_ALEN);
    put(frame, link->client_mac, ETH_ALEN);
    for (size_t i = 0; i < smaller(link->tag_count, MAX_VLAN_TAGS); i++) {
        __be16 tag[] = {link->tags[i].protocol, htons(link->tags[i].control)};

        put(frame, tag, sizeof(tag));
    }
    put(frame, &protocol, sizeof(protocol));
}

static void put_ipv4(struct frame *frame, const struct endpoints *ends)
{
    struct iphdr header = {
        .version = IPVERSION,
        .ihl = sizeof(header) / 4,
        .tot_len = htons(sizeof(header) + sizeof(struct tcphdr)),
        .ttl = IPDEFTTL,
        .protocol = IPPROTO_TCP,
        .saddr = htonl(ends->client.low),
        .daddr = htonl(ends->server.low),
    };

    put(frame, &header, sizeof(header));
}

static void put_ipv6(struct frame *frame, const struct endpoints *ends)
{
    struct ip6_hdrctl header = {
        .ip6_un1_flow = htonl(6 << 28),
        .ip6_un1_plen = htons(sizeof(struct tcphdr)),
        .ip6_un1_nxt = IPPROTO_TCP,
        .ip6_un1_hlim = IPDEFTTL,
    };
    struct in6_addr addresses[] = {address_to_in6(&ends->client), address_to_in6(&ends->server)};

    put(frame, &header, sizeof(header));
    put(frame, addresses, sizeof(addresses));
}

/* A bare ACK as if from the client. The egress hook knows it by its mark, and turns it round. */
static void put_packet(struct frame *frame, const struct endpoints *ends)
{
    struct tcphdr segment = {
        .source = htons(ends->client_port),
        .dest = htons(ends->server_port),
        .doff = sizeof(segment) / 4,
        .ack = 1,
    };

    if (address_is_ipv4(&ends->client))
        put_ipv4(frame, ends);
    else
        put_ipv6(frame, ends);
    put(frame, &segment, sizeof(segment));
}

static void send_on_link(const struct round *round, const struct flow_identity *flow)
{
    const struct link *link = &flow->link;
    __be16 protocol = htons(address_is_ipv4(&flow->ends.client) ? ETH_P_IP : ETH_P_IPV6);
    struct sockaddr_ll device = {
        .sll_family = AF_PACKET,
        .sll_protocol = link->has_ethernet && link->tag_count ? link->tags[0].protocol : protocol,
        .sll_ifindex = (int)link->ifindex,
    };
    struct frame frame = {0};

    if (link->has_ethernet)
        put_ethernet(&frame, link, protocol);
    put_packet(&frame, &flow->ends);
    sendto(round->link_socket, frame.bytes, frame.size, MSG_DONTWAIT, (struct sockaddr *)&device,
           sizeof(device));
}

/* On lo, IPv4 needs the route that an IP socket attaches, or 127.0.0.0/8 is martian. */
static void send_by_route(const struct round *round, const struct flow_identity *flow)
{
    struct sockaddr_in server = {AF_INET, .sin_addr = {htonl(flow->ends.server.low)}};
    struct frame frame = {0};

    put_packet(&frame, &flow->ends);
    sendto(round->ipv4_socket, frame.bytes, frame.size, MSG_DONTWAIT, (struct sockaddr *)&server,
           sizeof(server));
}

static void abort_if_spliced(void *context, u64 key __attribute__((unused)), const void *value)
{
    const struct flow_identity *flow = value;
    struct round *round = context;

    if (!flow->spliced || flow->link.ifindex != round->ifindex)
        return;
    if (round->ifindex == LOOPBACK_IFINDEX && address_is_ipv4(&flow->ends.client))
        send_by_route(round, flow);
    else
        send_on_link(round, flow);
    round->found++;
}

static int open_marked_socket(int family, int protocol)
{
    AUTO_CLOSE int fd = socket(family, SOCK_RAW | SOCK_CLOEXEC, protocol);
    u32 mark = MARK_ABORT;

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_MARK, &mark, sizeof(mark)))
        return -errno;
    return take_fd(&fd);
}

void abort_spliced_flows(const struct instance *instance, unsigned ifindex)
{
    if (!LOAD_ONCE(instance->control->flows))
        return;

    AUTO_CLOSE int link_socket = open_marked_socket(AF_PACKET, 0);
    AUTO_CLOSE int ipv4_socket = open_marked_socket(AF_INET, IPPROTO_RAW);
    struct round round = {link_socket, ipv4_socket, ifindex, 0};

    if (link_socket < 0) {
        report_warning("connections that were answered with a 429 may hang, because there is no "
                       "packet socket to reset them with: %s",
                       strerror(-link_socket));
        return;
    }
    /* The datapath deletes each flow that it resets. A second look finds any that had just begun.
     */
    for (int i = 0; i < ROUNDS; i++) {
        round.found = 0;
        if (map_walk(instance_map(instance, "flows"), abort_if_spliced, &round) < 0 ||
            (i && !round.found))
            return;
        usleep(ROUND_PAUSE_US);
    }
    report_warning("%zu connections that were answered with a 429 could not be reset", round.found);
}

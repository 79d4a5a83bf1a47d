/*
 * send_flood DEVICE: sends IPv4 floods through a packet socket. A veth's far end handles each
 * packet within the call that sends it, so the time of that call includes the receiver's work.
 */

#include <arpa/inet.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/socket.h>

#include "order.h"
#include "rules/report.h"

#define BATCH 128
#define FRAME_SIZE (IPV4_TCP_AT + 20)

static int packet_socket;
static u64 packets_sent;

static void put_checksum(u8 *frame, size_t at, size_t from, size_t to, u32 sum)
{
    for (size_t i = from; i < to; i += 2)
        sum += frame[i] << 8 | frame[i + 1];
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    frame[at] = ~sum >> 8;
    frame[at + 1] = ~sum;
}

/* Returns the nanoseconds that each packet took, or a negative errno. */
static double send_batch(const struct traffic *traffic)
{
    u8 frames[BATCH][sizeof(traffic->frames[0])];
    struct iovec vectors[BATCH];
    struct mmsghdr messages[BATCH];

    for (int i = 0; i < BATCH; i++) {
        struct sender sender = sender_of(traffic, packets_sent++);

        memcpy(frames[i], traffic->frames[0], sizeof(frames[i]));
        put_sender(frames[i], &sender);
        put_checksum(frames[i], IP_AT + 10, IP_AT, IPV4_TCP_AT, 0);
        put_checksum(frames[i], IPV4_TCP_AT + 16, IPV4_SOURCE_AT, FRAME_SIZE,
                     IPPROTO_TCP + FRAME_SIZE - IPV4_TCP_AT);
        vectors[i] = (struct iovec){frames[i], FRAME_SIZE};
        messages[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &vectors[i], .msg_iovlen = 1}};
    }
    double start = nanoseconds(CLOCK_MONOTONIC);

    if (sendmmsg(packet_socket, messages, BATCH, 0) != BATCH)
        return report_errno(errno, "cannot send a whole batch");
    return (nanoseconds(CLOCK_MONOTONIC) - start) / BATCH;
}

static json_t *send_flood(json_t *order)
{
    json_int_t batches = json_integer_value(json_object_get(order, "packets")) / BATCH;
    json_auto_t *times = json_array();
    struct traffic traffic;

    if (order_traffic(order, &traffic))
        return NULL;
    for (json_int_t i = 0; i < batches; i++) {
        double each = send_batch(&traffic);

        if (each < 0)
            return NULL;
        json_array_append_new(times, json_real(each));
    }
    return json_pack("{s:I, s:O}", "packets", batches * BATCH, "batch_ns", times);
}

int main(int count, char **arguments)
{
    struct sockaddr_ll device = {.sll_family = AF_PACKET};

    if (count != 2)
        return report_error(EINVAL, "usage, as root: send_flood DEVICE"), EXIT_FAILURE;
    device.sll_ifindex = (int)if_nametoindex(arguments[1]);
    packet_socket = socket(AF_PACKET, SOCK_RAW, 0);
    if (packet_socket < 0 || !device.sll_ifindex ||
        bind(packet_socket, (struct sockaddr *)&device, sizeof(device)))
        return report_errno(errno, "cannot send on %s", arguments[1]), EXIT_FAILURE;
    return serve_orders(send_flood);
}

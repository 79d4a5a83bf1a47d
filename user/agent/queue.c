#include "agent/queue.h"

#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <sys/queue.h>

#include "agent/counters.h"
#include "agent/loop.h"
#include "agent/sockets.h"
#include "connections.h"
#include "datapath/clock.h"

/* A packet that finds no room is dropped. Its sender repeats it, and it passes once it is due. */
#define PACKETS_MAX 16384
#define BYTES_MAX (32 << 20)
#define SOCKET_BUFFER (4 << 20)
#define READS_AT_ONCE 64

/* The virtio header keeps segmentation and an unfinished checksum as they were. */
#define TICKET_OFFSET sizeof(struct virtio_net_hdr)
#define FRAME_MAX (TICKET_OFFSET + 2 * ETH_HLEN + ETH_MAX_MTU)

struct packet {
    TAILQ_ENTRY(packet) by_time;
    u64 due;
    size_t size;
    u8 bytes[];
};

static struct {
    const struct instance *instance;
    int fd;
    TAILQ_HEAD(packets, packet) packets;
    size_t count;
    size_t bytes;
    struct event *arrivals; /* NULL once retired */
    struct event *timer;
} queue;

int queue_open_socket(u32 ifindex)
{
    const u8 *magic = (const u8 *)QUEUE_MAGIC;
    struct sock_filter has_ticket[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K,
                 (u32)magic[0] << 24 | magic[1] << 16 | magic[2] << 8 | magic[3], 0, 1),
        BPF_STMT(BPF_RET | BPF_K, ~0U),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = {LENGTH_OF(has_ticket), has_ticket};
    struct sockaddr_ll link = {
        .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL), .sll_ifindex = (int)ifindex};
    AUTO_CLOSE int fd = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) ||
        socket_set(fd, SOL_PACKET, PACKET_VNET_HDR, 1) ||
        socket_set(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1) ||
        bind(fd, (struct sockaddr *)&link, sizeof(link)))
        return -errno;
    /* Refused in a user namespace, where the usual size has to do. */
    socket_set(fd, SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BUFFER);
    socket_set(fd, SOL_SOCKET, SO_SNDBUFFORCE, SOCKET_BUFFER);
    return take_fd(&fd);
}

static void release_due(int fd, short what, void *argument)
{
    u64 now = monotonic_ns();
    struct packet *packet = TAILQ_FIRST(&queue.packets);

    (void)fd;
    (void)what;
    (void)argument;
    while (packet && packet->due <= now) {
        struct packet *next = TAILQ_NEXT(packet, by_time);

        if (send(queue.fd, packet->bytes, packet->size, 0) < 0)
            counter_step(queue.instance, COUNTER_QUEUE_DROPS);
        TAILQ_REMOVE(&queue.packets, packet, by_time);
        queue.count--;
        queue.bytes -= packet->size;
        free(packet);
        packet = next;
    }
    if (packet)
        loop_after(queue.timer, packet->due - now);
    if (queue.arrivals)
        counter_set(queue.instance, COUNTER_QUEUED_PACKETS, queue.count);
}

/* Rounded up, so that the datapath never finds a packet early. */
static u64 due_time(const u8 *frame)
{
    u64 now_us = monotonic_ns() / NS_PER_US;
    struct queue_ticket ticket;

    memcpy(&ticket, frame + TICKET_OFFSET, sizeof(ticket));
    return (now_us + (s32)(ticket.due_us - (u32)now_us) + 1) * NS_PER_US;
}

/* Packets that are due together keep the order in which they came. */
static void hold(const u8 *frame, size_t size)
{
    struct packet *packet = must(malloc(sizeof(*packet) + size));
    struct packet *before = TAILQ_LAST(&queue.packets, packets);

    packet->due = due_time(frame);
    packet->size = size;
    memcpy(packet->bytes, frame, size);
    while (before && before->due > packet->due)
        before = TAILQ_PREV(before, packets, by_time);
    if (before)
        TAILQ_INSERT_AFTER(&queue.packets, before, packet, by_time);
    else
        TAILQ_INSERT_HEAD(&queue.packets, packet, by_time);
    queue.count++;
    queue.bytes += size;
}

static void take_in(int fd, short what, void *argument)
{
    static u8 frame[FRAME_MAX];

    for (int i = 0; i < READS_AT_ONCE; i++) {
        ssize_t size = recv(fd, frame, sizeof(frame), MSG_TRUNC);

        if (size < (ssize_t)(TICKET_OFFSET + ETH_HLEN))
            break;
        if ((size_t)size > sizeof(frame) || queue.count == PACKETS_MAX ||
            queue.bytes + size > BYTES_MAX)
            counter_step(queue.instance, COUNTER_QUEUE_DROPS);
        else
            hold(frame, size);
    }
    release_due(fd, what, argument);
}

void queue_start(const struct post *post)
{
    queue.instance = post->instance;
    queue.fd = post->sandbox->queue;
    TAILQ_INIT(&queue.packets);
    queue.timer = loop_timer(post->loop, release_due, NULL);
    queue.arrivals = loop_watch(post->loop, queue.fd, EV_READ | EV_PERSIST, take_in, NULL);
    counter_set(queue.instance, COUNTER_QUEUED_PACKETS, 0);
}

void queue_retire(void)
{
    loop_forget(&queue.arrivals);
}

bool queue_is_empty(void)
{
    return !queue.count;
}

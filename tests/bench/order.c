#include "order.h"

#include "../packet/frame.h"
#include "rules/report.h"

int serve_orders(json_t *(*obey)(json_t *order))
{
    AUTO_FREE char *line = NULL;
    size_t size = 0;

    while (getline(&line, &size, stdin) > 0) {
        json_auto_t *order = json_loads(line, 0, NULL);
        json_auto_t *answer = obey(order);

        if (!answer || json_dumpf(answer, stdout, 0) || puts("") < 0 || fflush(stdout))
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

int order_traffic(json_t *order, struct traffic *traffic)
{
    static const char *const senders[] = {"192.0.2.1", "2001:db8::1"};
    static const char *const servers[] = {"10.42.1.1", "2001:db8:1::1"};
    json_error_t error;
    int port;
    int is_syn;

    if (json_unpack_ex(order, &error, 0, "{s:{s:i, s:i, s:i, s:i, s:b}}", "traffic", "source_bits",
                       &traffic->source_bits, "spread", &traffic->spread, "families",
                       &traffic->families, "port", &port, "syn", &is_syn))
        return report_error(EINVAL, "bad traffic: %s", error.text);
    for (int ipv6 = 0; ipv6 < 2; ipv6++) {
        struct frame frame = frame_build(&(struct description){
            .from = senders[ipv6],
            .to = servers[ipv6],
            .protocol = IPPROTO_TCP,
            .to_port = port,
            .flags = is_syn ? FLAG_SYN : FLAG_ACK,
        });

        frame.bytes[1] = ipv6;
        memcpy(traffic->frames[ipv6], frame.bytes, sizeof(traffic->frames[ipv6]));
    }
    return 0;
}

double nanoseconds(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

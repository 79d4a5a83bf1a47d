/* The kernel's routing service, in the caller's network namespace. */
#pragma once

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "base.h"

struct rtnetlink_request {
    struct nlmsghdr header;
    char payload[512];
};

/* Starts a request with its fixed part. Attributes may be added to `request->header`. */
void rtnetlink_begin(struct rtnetlink_request *request, u16 type, u16 flags, const void *fixed,
                     size_t size);

/* Sends it, and gives each message of the answer to `reader`, if any. It reports nothing. */
int rtnetlink_ask(struct rtnetlink_request *request, mnl_cb_t reader, void *argument);

/* An attribute of a message whose fixed part has this size, or of a nest; NULL if it is absent. */
const struct nlattr *rtnetlink_find(const struct nlmsghdr *message, size_t fixed_size, u16 type);
const struct nlattr *rtnetlink_find_nested(const struct nlattr *nest, u16 type);

/* A socket that hears of changes to interfaces, addresses, qdiscs and filters. It reports nothing.
 */
int rtnetlink_subscribe_to_links(void);

/* Whether it has heard anything since the last call. */
bool rtnetlink_has_news(int subscription);

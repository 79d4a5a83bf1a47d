/* The choices in a rule, as both the file and the datapath know them. */
#pragma once

#define MAX_RULES 256
#define MAX_PLANS 256
#define MAX_OPEN_RULES 4 /* open-connection rules on one port */

enum protocol {
    PROTOCOL_HTTP,
    PROTOCOL_HTTPS,
    PROTOCOL_TCP,
    PROTOCOL_UDP,
    PROTOCOL_OTHER,
};

enum count {
    COUNT_REQUESTS,
    COUNT_CONNECTIONS,
    COUNT_OPEN_CONNECTIONS,
    COUNT_PACKETS,
    COUNT_BYTES,
};

enum algorithm {
    ALGORITHM_TOKEN_BUCKET,
    ALGORITHM_FIXED_WINDOW,
    ALGORITHM_SLIDING_WINDOW,
    ALGORITHM_SLIDING_LOG,
    ALGORITHM_LEAKY_BUCKET,
};

enum key {
    KEY_IP,
    KEY_GLOBAL,
    KEY_HEADER,
    KEY_COOKIE,
    KEY_QUERY,
};

enum action {
    ACTION_REJECT,
    ACTION_DROP,
    ACTION_LOG,
};

enum verdict {
    VERDICT_PASS,
    VERDICT_REJECT,
    VERDICT_DROP,
    VERDICT_DELAY,
    VERDICT_WOULD_LIMIT,
    VERDICTS,
};

/* The duty of serving the decision endpoint. The kernel matches and limits; this only asks it. */
#include "agent/callers.h"
#include "agent/counters.h"
#include "agent/loop.h"
#include "agent/question.h"
#include "agent/replies.h"
#include "agent/worker.h"
#include "connections.h"
#include "datapath/clock.h"
#include "datapath/decide.h"
#include "datapath/lists.h"
#include "rules/in6.h"
#include "rules/ruleset.h"

#define CONNECTIONS_MAX 4096
#define WAITING_MAX (CONNECTIONS_MAX / 2) /* so that those who wait never shut others out */
#define IDLE_SECONDS 150                  /* longer than proxies keep an idle connection */

/* What libmicrohttpd spends on each header and cookie, and what a response needs to be left. */
#define MEMORY_PER_VALUE 64
#define MEMORY_FOR_RESPONSE 4096

#define REFUSAL_HEADER "Xdp429-Refusal"
#define REFUSAL_FIELDS 6

struct answer {
    enum decision_outcome outcome;
    u16 quota;
    u64 delay_ns;
    struct reply_facts facts;
};

/* An admitted request that waits its turn under a leaky bucket. */
struct waiter {
    struct MHD_Connection *connection;
    struct answer answer;
    struct event *timer;
};

static struct {
    struct post *post;
    struct http_server server;
    unsigned waiting;
} decider;

static struct MHD_Response *empty_response(void)
{
    return must(MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT));
}

static enum MHD_Result complain(const struct http_call *call, unsigned status, const char *fault)
{
    counter_step(decider.post->instance, COUNTER_ASKED_INVALID);
    return http_send_text(&decider.server, call, status, fault);
}

static enum MHD_Result send_answer(struct MHD_Connection *connection, const struct answer *answer)
{
    if (answer->outcome == OUTCOME_ADMITTED && answer->quota == NO_QUOTA)
        return http_send(&decider.server, connection, MHD_HTTP_OK, empty_response());
    return replies_send(&decider.server, connection, decider.post->instance, answer->quota,
                        &answer->facts);
}

static void end_wait(int fd, short what, void *argument)
{
    AUTO_FREE struct waiter *waiter = argument;

    (void)fd;
    (void)what;
    send_answer(waiter->connection, &waiter->answer);
    http_resume(&decider.server, waiter->connection);
    loop_forget(&waiter->timer);
    decider.waiting--;
}

static enum MHD_Result begin_wait(struct MHD_Connection *connection, const struct answer *answer)
{
    struct waiter *waiter = must(malloc(sizeof(*waiter)));

    *waiter =
        (struct waiter){connection, *answer, loop_timer(decider.post->loop, end_wait, waiter)};
    MHD_suspend_connection(connection);
    event_base_update_cache_time(decider.post->loop);
    loop_after(waiter->timer, answer->delay_ns);
    decider.waiting++;
    return MHD_YES;
}

/* nginx's auth_request can pass on only a 403, and no body. It fetches the reply by this token. */
static enum MHD_Result send_token(const struct http_call *call, const struct answer *answer)
{
    const struct reply_facts *facts = &answer->facts;
    struct MHD_Response *response = empty_response();
    AUTO_FREE char *token =
        text_format("%u.%u.%u.%llu.%u.%u", answer->quota, facts->retry_after, facts->reset,
                    facts->remaining, facts->origin, facts->flags);

    MHD_add_response_header(response, REFUSAL_HEADER, token);
    return http_send(&decider.server, call->connection, MHD_HTTP_FORBIDDEN, response);
}

static enum MHD_Result redeem_token(const struct http_call *call, const char *token)
{
    struct answer answer = {.outcome = OUTCOME_LIMITED};
    u64 fields[REFUSAL_FIELDS];

    for (int i = 0; i < REFUSAL_FIELDS; i++) {
        char *end;

        fields[i] = strtoull(token, &end, 10);
        if (end == token || *end != (i + 1 < REFUSAL_FIELDS ? '.' : '\0'))
            return complain(call, MHD_HTTP_BAD_REQUEST, "this is no " REFUSAL_HEADER " token");
        token = end + 1;
    }
    answer.quota = fields[0];
    answer.facts = (struct reply_facts){
        .retry_after = fields[1],
        .reset = fields[2],
        .remaining = fields[3],
        .origin = fields[4],
        .flags = fields[5] & (REPLY_HTML | REPLY_PREFLIGHT),
        .unix_time = (monotonic_ns() + wall_offset_ns()) / NS_PER_SECOND,
    };
    return send_answer(call->connection, &answer);
}

static enum MHD_Result deliver(const struct http_call *call, struct answer *answer, bool by_token)
{
    bool must_wait = answer->outcome == OUTCOME_ADMITTED && answer->delay_ns;

    if (answer->outcome == OUTCOME_MALFORMED)
        return complain(call, MHD_HTTP_BAD_REQUEST, "the forwarded request is malformed");
    if (must_wait && decider.waiting == WAITING_MAX) {
        answer->outcome = OUTCOME_LIMITED;
        answer->facts.reset = divide_up(answer->delay_ns, NS_PER_SECOND);
        answer->facts.retry_after = answer->facts.reset;
    }
    /* The rest of the flags are about the client's connection, which is the proxy's business. */
    answer->facts.flags &= REPLY_HTML | REPLY_PREFLIGHT;
    if (answer->outcome != OUTCOME_ADMITTED) {
        counter_step(decider.post->instance, COUNTER_ASKED_REFUSED);
        return by_token ? send_token(call, answer) : send_answer(call->connection, answer);
    }
    answer->facts.flags = REPLY_ADMITTED;
    counter_step(decider.post->instance, COUNTER_ASKED_ADMITTED);
    return must_wait ? begin_wait(call->connection, answer) : send_answer(call->connection, answer);
}

/* A worker that is retiring has the same record as its successor. */
static struct decision *take_turn(void)
{
    if (pthread_mutex_lock(decider.post->turn) == EOWNERDEAD)
        pthread_mutex_consistent(decider.post->turn);
    return decision_begin(decider.post->instance);
}

static void end_turn(struct decision **decision)
{
    decision_end(*decision);
    pthread_mutex_unlock(decider.post->turn);
}

static int ask(struct decision *decision, struct answer *answer)
{
    int error = decision_ask(decider.post->instance, decision);

    *answer = (struct answer){decision->outcome, decision->quota,
                              decision->cost ? decision->delay_ns : 0, decision->reply};
    if (answer->outcome == OUTCOME_DENIED)
        answer->quota = NO_QUOTA;
    return error;
}

static enum MHD_Result decide_request(const struct http_call *call, const char *target,
                                      bool by_token)
{
    const struct config *config = instance_config(decider.post->instance);
    CLEANUP(end_turn) struct decision *decision = take_turn();
    const char *fault = question_about_request(call, target, decision);
    struct answer answer;
    bool already_admitted;

    if (fault)
        return complain(call, MHD_HTTP_BAD_REQUEST, fault);
    already_admitted = config->services[config->tcp_services[decision->port]].flags & SERVICE_READ;
    if (already_admitted)
        decision->cost = 0;
    if (ask(decision, &answer))
        return complain(call, MHD_HTTP_INTERNAL_SERVER_ERROR, "the kernel gave no decision");
    if (already_admitted && answer.outcome == OUTCOME_LIMITED)
        answer.outcome = OUTCOME_ADMITTED;
    return deliver(call, &answer, by_token);
}

static enum MHD_Result decide_for_proxy(const struct http_call *call, const char *target)
{
    return decide_request(call, target, false);
}

static enum MHD_Result decide_for_nginx(const struct http_call *call, const char *target)
{
    return decide_request(call, target, true);
}

static enum MHD_Result decide_by_rule(const struct http_call *call, const char *name)
{
    struct post *post = decider.post;
    CLEANUP(end_turn) struct decision *decision = take_turn();
    const struct rule_spec *rule;
    struct answer answer;
    const char *fault;

    live_rules_refresh(post->instance, &post->live);
    rule = ruleset_find_rule(post->live->ruleset, name);
    if (!rule)
        return complain(call, MHD_HTTP_NOT_FOUND, "no rule has this name");
    fault =
        question_about_rule(call, post->instance, rule,
                            post->live->rule_slots[rule - post->live->ruleset->rules], decision);
    if (fault)
        return complain(call, MHD_HTTP_BAD_REQUEST, fault);
    if (ask(decision, &answer))
        return complain(call, MHD_HTTP_INTERNAL_SERVER_ERROR, "the kernel gave no decision");
    replies_read_request(instance_config(post->instance), call, &answer.facts);
    return deliver(call, &answer, false);
}

/*
 * With no memory left for a response, libmicrohttpd would close the connection in silence. A proxy
 * takes that for an agent that is down, and admits the request: a client could pad its way in.
 */
static bool leaves_no_room(const struct http_call *call)
{
    const char *cookies = http_header(call, "Cookie");
    size_t head = MHD_get_connection_info(call->connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)
                      ->header_size;
    size_t values = MHD_get_connection_values(
        call->connection, MHD_HEADER_KIND | MHD_COOKIE_KIND | MHD_GET_ARGUMENT_KIND, NULL, NULL);

    return head + (cookies ? strlen(cookies) : 0) + values * MEMORY_PER_VALUE >
           HTTP_CONNECTION_MEMORY - MEMORY_FOR_RESPONSE;
}

static enum MHD_Result route(const struct http_call *call)
{
    static const char too_large[] = "HTTP/1.1 431 Request Header Fields Too Large\r\n"
                                    "Connection: close\r\nContent-Length: 0\r\n\r\n";
    static const struct {
        const char *prefix;
        enum MHD_Result (*serve)(const struct http_call *call, const char *rest);
    } routes[] = {
        {"/request/", decide_for_proxy},
        {"/auth-request/", decide_for_nginx},
        {"/refusal/", redeem_token},
        {"/rule/", decide_by_rule},
    };

    if (leaves_no_room(call)) {
        counter_step(decider.post->instance, COUNTER_ASKED_INVALID);
        send(http_socket(call), too_large, strlen(too_large), 0);
        return MHD_NO;
    }
    if (!strcmp(call->path, "/health"))
        return http_send_text(&decider.server, call, MHD_HTTP_OK, "ok");
    for (size_t i = 0; i < LENGTH_OF(routes); i++) {
        size_t size = strlen(routes[i].prefix);

        if (!strncmp(call->path, routes[i].prefix, size))
            return routes[i].serve(call, call->path + size);
    }
    return complain(call, MHD_HTTP_NOT_FOUND,
                    "ask /request/PORT, /auth-request/PORT or /rule/NAME?key=VALUE&cost=N");
}

static enum MHD_Result admit(void *argument, const struct sockaddr *peer, socklen_t size)
{
    const struct instance *instance = decider.post->instance;
    struct standing standing;
    struct address caller;

    (void)argument;
    (void)size;
    if (peer->sa_family == AF_UNIX)
        return MHD_YES;
    caller = address_of_socket(peer);
    if (caller_is_local(&caller) ||
        (!instance_look_up(instance, &caller, &standing) && standing.trusted_proxy))
        return MHD_YES;
    counter_step(instance, COUNTER_ASKED_FORBIDDEN);
    return MHD_NO;
}

static int start(struct post *post)
{
    decider.post = post;
    decider.server = (struct http_server){
        .answer = route,
        .admit = admit,
        .connection_limit = CONNECTIONS_MAX,
        .idle_seconds = IDLE_SECONDS,
    };
    return http_start(&decider.server, post->loop, post->listener);
}

static void retire(void)
{
    http_retire(&decider.server);
}

static bool is_idle(void)
{
    return http_is_idle(&decider.server);
}

const struct duty decider_duty = {"xdp429-decide", start, retire, is_idle};

/* The decision program: the datapath's reader and rules, asked from userspace. */
#pragma once

#include "answer.h"
#include "requests.h"
#include "window.h"

#define DECISION_STEPS 8192

struct head_context {
    struct workspace *work;
    const struct decision *decision;
};

/* Returns true when the head has ended, well or badly. */
static long read_head(u32 i, struct head_context *context)
{
    struct workspace *work = context->work;
    const struct config *config = config_of(work);
    struct http_window *window = &work->window;
    struct progress *progress = &work->progress;

    (void)i;
    if (!config)
        return true;
    if (window->at >= window->size) {
        u64 from = within(progress->start, DECISION_HEAD_MAX);
        u64 size = size_within(smaller(progress->end - progress->start, HTTP_WINDOW_SIZE),
                               HTTP_WINDOW_SIZE);

        if (progress->start == progress->end ||
            bpf_probe_read_kernel(window->bytes, size, &context->decision->head[from]))
            return true;
        window->at = 0;
        window->size = size;
        work->window_used = larger(work->window_used, size);
        progress->start += size;
    }
    int event = http_read(&work->reader, window, &config->interest);

    if (event == HTTP_FORWARDED)
        note_forwarded(work, config, &work->reader, &work->forwarding);
    progress->whole_head = event == HTTP_REQUEST;
    return event != HTTP_MORE && event != HTTP_FORWARDED;
}

INLINE bool read_request(struct workspace *work, const struct decision *decision,
                         enum standing standing)
{
    struct head_context context = {work, decision};

    restart_reader(&work->reader);
    work->reader.trusts_peer = standing == STANDING_PROXY;
    work->progress = (struct progress){.end = smaller(decision->head_size, DECISION_HEAD_MAX)};
    work->window.at = work->window.size = 0;
    bpf_loop(DECISION_STEPS, read_head, &context, 0);
    work->request = work->reader.request;
    return work->progress.whole_head;
}

STAGE int judge_by_name(struct workspace *work, u32 slot)
{
    if (!work)
        return true;
    const struct config *config = config_of(work);

    if (!config)
        return true;
    add_claim(work, config, slot);
    return settle_claims(work, config);
}

INLINE enum decision_outcome decide_in(struct workspace *work, const struct config *config,
                                       const struct decision *decision)
{
    enum standing standing = standing_of(work, config, &decision->client);

    work->forwarding.names_client = false;
    work->request.flags = work->request.origin = 0;
    if (decision->kind == DECISION_NAMED) {
        if (rule_at(config, decision->rule)->count != COUNT_REQUESTS)
            return OUTCOME_MALFORMED;
    } else {
        if (!read_request(work, decision, standing))
            return OUTCOME_MALFORMED;
        work->question.has_request = true;
        work->question.service = config->tcp_services[decision->port];
    }
    int screening = screen_request(work, &work->forwarding, standing);

    if (screening != SCREENING_JUDGE)
        return screening == SCREENING_EXEMPT ? OUTCOME_ADMITTED : OUTCOME_DENIED;
    bool admitted = decision->kind == DECISION_NAMED
                        ? judge_by_name(work, decision->rule)
                        : judge(work, service_at(config, work->question.service), STAGE_REQUEST);

    visit_claims(work, config, report_each);
    if (!admitted && decision->cost)
        count_proven_refusal(work, VERDICT_REJECT);
    return admitted ? OUTCOME_ADMITTED : OUTCOME_LIMITED;
}

INLINE int answer_caller(u32 caller)
{
    const struct control *control = the_control();
    struct decision *decision = bpf_map_lookup_elem(&decisions, &(u32){caller});

    if (!control || !decision)
        return -1;
    struct workspace *work = begin_run_as(caller, LOAD_ONCE(control->generation));
    const struct config *config = work ? config_of(work) : NULL;

    if (!config)
        return -1;
    struct question *question = &work->question;

    ZERO(*question);
    question->client = decision->client;
    question->server = decision->server;
    question->client_hash = hash_address(&control->seed, &decision->client);
    question->cost = decision->cost;
    question->decisions = 1;
    question->stage = STAGE_REQUEST;
    question->only_looks = !decision->cost;
    question->can_wait = true;
    clear_ruling(work);
    read_clock(work, control);
    decision->outcome = decide_in(work, config, decision);
    forget_payload(work);
    decision->client = work->question.client;
    decision->quota = work->ruling.quota;
    decision->delay_ns = work->ruling.delay_ns;
    gather_facts(work, &decision->reply,
                 decision->outcome == OUTCOME_ADMITTED ? REPLY_ADMITTED : 0);
    return 0;
}

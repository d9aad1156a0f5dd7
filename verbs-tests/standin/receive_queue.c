/* Receive queues, shared or a queue pair's own. */
#include "objects.h"

enum { POISONED_BYTES = 64 };

void open_receives(struct receives *receives, struct pd *pd, uint32_t depth, uint32_t max_sge) {
    *receives = (struct receives){
        .ring = zeroed(depth, sizeof *receives->ring), .depth = depth, .max_sge = max_sge, .pd = pd};
}

struct receive *take_receive(struct receives *receives) {
    if (receives->taken == receives->posted) return NULL;
    return &receives->ring[receives->taken++ % receives->depth];
}

static int post_one(struct card *card, struct receives *receives, struct ibv_recv_wr *wr) {
    if (receives->posted - receives->freed == receives->depth)
        return violation(card, ENOMEM, "a receive queue of %u entries is full", receives->depth);
    if ((uint32_t)wr->num_sge > receives->max_sge)
        return violation(card, EINVAL, "a receive has too many parts");
    struct receive receive = {.id = wr->wr_id, .sge_count = wr->num_sge};
    for (int index = 0; index < wr->num_sge; index++) {
        struct ibv_sge *sge = &wr->sg_list[index];
        void *start = local_memory(receives->pd, sge, IBV_ACCESS_LOCAL_WRITE);
        if (!start) return violation(card, EINVAL, "a receive exceeds its local key");
        /* The card may write from now on, so whoever still reads the buffer must notice. */
        memset(start, POISON, sge->length < POISONED_BYTES ? sge->length : POISONED_BYTES);
        receive.sges[index] = *sge;
    }
    receives->ring[receives->posted++ % receives->depth] = receive;
    return 0;
}

static int post(struct card *card, struct receives *receives, struct ibv_recv_wr *wr,
                struct ibv_recv_wr **bad) {
    int error = refusal(card, CALL_POST_RECEIVE);
    while (wr && !error && !(error = post_one(card, receives, wr))) wr = wr->next;
    if (error) *bad = wr;
    return error;
}

static int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
    LOCKED;
    struct qp *qp = (struct qp *)ibv;
    if (ibv->srq || qp->attr.qp_state == IBV_QPS_RESET) {
        *bad = wr;
        return violation(qp->card, EINVAL, "posted a receive in the reset state, or past a shared queue");
    }
    int error = post(qp->card, qp->receives, wr, bad);
    if (qp->attr.qp_state == IBV_QPS_ERR) flush(qp);
    return error;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
    LOCKED;
    card_of(srq->context)->counts.refills++;
    return post(card_of(srq->context), &((struct srq *)srq)->receives, wr, bad);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init) {
    LOCKED;
    struct card *card = card_of(pd->context);
    if (!card->model.has_srq) return fail_with(EOPNOTSUPP);
    if (!init->attr.max_wr || init->attr.max_wr > card->model.max_srq_wr || init->attr.max_sge > MAX_SGE)
        return fail_with(violation(card, EINVAL, "a shared receive queue exceeds the card's limits"));
    struct srq *srq = zeroed(1, sizeof *srq);
    srq->ibv = (struct ibv_srq){.context = pd->context, .srq_context = init->srq_context, .pd = pd};
    open_receives(&srq->receives, (struct pd *)pd, init->attr.max_wr, init->attr.max_sge);
    ((struct pd *)pd)->users++;
    return &srq->ibv;
}

int ibv_destroy_srq(struct ibv_srq *ibv) {
    LOCKED;
    struct srq *srq = (struct srq *)ibv;
    struct context *context = context_of(ibv->context);
    if (srq->users) return violation(context->card, EBUSY, "destroyed a receive queue that is in use");
    if (srq->unacknowledged)
        return violation(context->card, EBUSY, "a receive queue has unacknowledged events");
    forget_events(&context->events, srq);
    ((struct pd *)ibv->pd)->users--;
    free(srq->receives.ring);
    free(srq);
    return 0;
}

void offer_receive_calls(struct context *context) {
    context->verbs.context.ops.post_recv = post_recv;
    if (context->card->model.has_srq) context->verbs.context.ops.post_srq_recv = post_srq_recv;
}

/* Completion queues, with both the classic and the extended calls for polling. */
#include "objects.h"

/* Only the fields that are valid whatever the status. */
struct ibv_wc poisoned_completion(struct qp *qp, uint64_t id, uint32_t status) {
    struct ibv_wc wc;
    memset(&wc, POISON, sizeof wc);
    wc.wr_id = id;
    wc.status = status;
    wc.qp_num = qp->ibv.qp_num;
    wc.vendor_err = 0;
    return wc;
}

void complete(struct ibv_cq *ibv, struct completion completion) {
    struct cq *cq = (struct cq *)ibv;
    if (cq->is_broken) return;
    if (cq->pushed - cq->polled == (uint64_t)ibv->cqe) {
        violation(card_of(ibv->context), 0, "a completion queue of %d entries overran", ibv->cqe);
        cq->is_broken = true;
        raise_event(ibv->context, cq, IBV_EVENT_CQ_ERR);
        return;
    }
    cq->ring[cq->pushed++ % ibv->cqe] = completion;
    if (cq->is_armed && ibv->channel) push_event(&((struct channel *)ibv->channel)->events, cq, 0);
    cq->is_armed = false;
}

static void free_entries(const struct completion *completion) {
    if (completion->frees) completion->qp->freed = completion->frees;
    else completion->qp->receives->freed++;
}

/* Destroying a queue pair silently takes its completions out of the queue, as on mlx5. */
void forget_completions(struct ibv_cq *ibv, struct qp *qp) {
    struct cq *cq = (struct cq *)ibv;
    uint64_t kept = cq->polled;
    for (uint64_t index = cq->polled; index < cq->pushed; index++) {
        struct completion completion = cq->ring[index % ibv->cqe];
        if (completion.qp == qp) free_entries(&completion);
        else cq->ring[kept++ % ibv->cqe] = completion;
    }
    cq->pushed = kept;
}

static int poll_cq(struct ibv_cq *ibv, int most, struct ibv_wc *out) {
    LOCKED;
    struct cq *cq = (struct cq *)ibv;
    struct card *card = card_of(ibv->context);
    int count = 0, error = refusal(card, CALL_POLL);
    if (error) return -error;
    for (; count < most && cq->polled < cq->pushed; count++) {
        struct completion *completion = &cq->ring[cq->polled++ % ibv->cqe];
        out[count] = completion->wc;
        free_entries(completion);
    }
    /* Afterwards, so that the first poll after a post never finds it complete. */
    if (!count) execute(card->host->fabric);
    return count;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only) {
    LOCKED;
    if (solicited_only) return EOPNOTSUPP;
    ((struct cq *)cq)->is_armed = true;
    return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
                             struct ibv_comp_channel *channel, int vector) {
    LOCKED;
    struct card *card = card_of(context);
    if (entries < 1 || (uint32_t)entries > card->model.max_cqe || vector)
        return fail_with(violation(card, EINVAL, "a completion queue of %d entries", entries));
    struct cq *cq = zeroed(1, sizeof *cq);
    cq->ibv = (struct ibv_cq){
        .context = context, .channel = channel, .cq_context = cq_context, .cqe = entries};
    cq->ring = zeroed(entries, sizeof *cq->ring);
    if (channel) channel->refcnt++;
    context_of(context)->users++;
    return &cq->ibv;
}

int ibv_destroy_cq(struct ibv_cq *ibv) {
    LOCKED;
    struct cq *cq = (struct cq *)ibv;
    struct context *context = context_of(ibv->context);
    if (cq->users)
        return violation(context->card, EBUSY, "destroyed a completion queue that is in use");
    if (cq->unacknowledged)
        return violation(context->card, EBUSY, "a completion queue has unacknowledged events");
    forget_events(&context->events, cq);
    if (ibv->channel) {
        forget_events(&((struct channel *)ibv->channel)->events, cq);
        ibv->channel->refcnt--;
    }
    if (cq->parent) cq->parent->users--;
    context->users--;
    free(cq->ring);
    free(cq);
    return 0;
}

static void require(struct cq *cq, bool holds, const char *otherwise) {
    LOCKED;
    if (!holds) violation(card_of(cq->ibv.context), 0, "%s", otherwise);
}

static int advance(struct cq *cq) {
    int count = poll_cq(&cq->ibv, 1, &cq->current);
    if (count < 1) {
        memset(&cq->current, POISON, sizeof cq->current);
        return count ? -count : ENOENT;
    }
    cq->ex.wr_id = cq->current.wr_id;
    cq->ex.status = cq->current.status;
    return 0;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr) {
    struct cq *cq = (struct cq *)ex;
    require(cq, !cq->is_polling && !attr->comp_mask, "started a poll twice, or with a bad mask");
    int error = advance(cq);
    cq->is_polling = !error;
    return error;
}

static int next_poll(struct ibv_cq_ex *ex) {
    require((struct cq *)ex, ((struct cq *)ex)->is_polling, "continued a poll that has not started");
    return advance((struct cq *)ex);
}

static void end_poll(struct ibv_cq_ex *ex) {
    require((struct cq *)ex, ((struct cq *)ex)->is_polling, "ended a poll that has not started");
    ((struct cq *)ex)->is_polling = false;
}

#define READER(type, field, flag)                                                                 \
    static type read_##field(struct ibv_cq_ex *ex) {                                              \
        struct cq *cq = (struct cq *)ex;                                                          \
        require(cq, cq->is_polling && (cq->fields & (flag)) == (flag),                            \
                "read " #field " outside a poll, or without asking for it");                      \
        return cq->current.field;                                                                 \
    }
READER(enum ibv_wc_opcode, opcode, 0)
READER(uint32_t, vendor_err, 0)
READER(unsigned, wc_flags, 0)
READER(uint32_t, byte_len, IBV_WC_EX_WITH_BYTE_LEN)
READER(__be32, imm_data, IBV_WC_EX_WITH_IMM)
READER(uint32_t, qp_num, IBV_WC_EX_WITH_QP_NUM)

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr) {
    bool has_parent = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD;
    if (attr->wc_flags & ~(uint64_t)IBV_WC_STANDARD_FLAGS) return fail_with(EOPNOTSUPP);
    struct pd *parent = has_parent ? (struct pd *)attr->parent_domain : NULL;
    if (has_parent && (!parent || parent->protection == parent)) return fail_with(EINVAL);
    struct cq *cq = (struct cq *)ibv_create_cq(context, attr->cqe, attr->cq_context, attr->channel,
                                               attr->comp_vector);
    if (!cq) return NULL;
    LOCKED;
    if ((cq->parent = parent)) parent->users++;
    cq->fields = attr->wc_flags;
    cq->ex.start_poll = start_poll;
    cq->ex.next_poll = next_poll;
    cq->ex.end_poll = end_poll;
    cq->ex.read_opcode = read_opcode;
    cq->ex.read_vendor_err = read_vendor_err;
    cq->ex.read_wc_flags = read_wc_flags;
    cq->ex.read_byte_len = read_byte_len;
    cq->ex.read_imm_data = read_imm_data;
    cq->ex.read_qp_num = read_qp_num;
    return &cq->ex;
}

void offer_completion_calls(struct context *context) {
    context->verbs.context.ops.poll_cq = poll_cq;
    context->verbs.context.ops.req_notify_cq = req_notify_cq;
    if (context->card->model.has_extended_calls) context->verbs.create_cq_ex = create_cq_ex;
}

/* Making reliable-connected queue pairs, and taking them through their states. */
#include "objects.h"

static uint64_t offered_operations(const struct model *model) {
    uint64_t always = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                      IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ;
    uint64_t atomics = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    uint64_t windows = IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_SEND_WITH_INV;
    return always | (model->has_atomics ? atomics : 0) | (model->has_windows ? windows : 0);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init) {
    static uint32_t last_number = 0x100;
    LOCKED;
    struct card *card = card_of(context);
    struct model *model = &card->model;
    struct ibv_qp_cap cap = init->cap;
    bool is_extended = init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    int error = refusal(card, CALL_CREATE_QP);
    if (error) return fail_with(error);
    if (init->qp_type != IBV_QPT_RC ||
        init->comp_mask & ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) ||
        (is_extended && init->send_ops_flags & ~offered_operations(model)))
        return fail_with(EOPNOTSUPP);
    /* No violation: trying is the only way to learn this limit. */
    if (cap.max_inline_data > model->max_inline_bytes) return fail_with(EINVAL);
    if (init->srq) cap.max_recv_wr = cap.max_recv_sge = 0;
    if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || !init->send_cq || !init->recv_cq)
        return fail_with(violation(card, EINVAL, "a queue pair lacks a domain or a completion queue"));
    if (init->send_cq->context != context || init->recv_cq->context != context ||
        init->pd->context != context || (init->srq && init->srq->context != context))
        return fail_with(violation(card, EINVAL, "a queue pair uses objects of another context"));
    if (cap.max_send_wr > model->max_qp_wr || cap.max_recv_wr > model->max_qp_wr ||
        cap.max_send_sge > MAX_SGE || cap.max_recv_sge > MAX_SGE)
        return fail_with(violation(card, EINVAL, "a queue pair exceeds the card's limits"));

    struct qp *qp = zeroed(1, sizeof *qp);
    qp->ibv = (struct ibv_qp){.context = context, .qp_context = init->qp_context, .pd = init->pd,
                              .send_cq = init->send_cq, .recv_cq = init->recv_cq, .srq = init->srq,
                              .qp_num = ++last_number, .qp_type = IBV_QPT_RC};
    qp->card = card;
    qp->attr.cap = init->cap = cap;
    qp->signals_all = init->sq_sig_all;
    qp->operations = is_extended ? init->send_ops_flags : offered_operations(model);
    qp->ring = zeroed(cap.max_send_wr, sizeof *qp->ring);
    open_receives(&qp->own_receives, (struct pd *)init->pd, cap.max_recv_wr, cap.max_recv_sge);
    qp->receives = init->srq ? &((struct srq *)init->srq)->receives : &qp->own_receives;
    if ((qp->is_extended = is_extended)) offer_extended_post_calls(qp);
    if (init->srq) ((struct srq *)init->srq)->users++;
    ((struct cq *)init->send_cq)->users++;
    ((struct cq *)init->recv_cq)->users++;
    ((struct pd *)init->pd)->users++;
    card->counts.live_queue_pairs++;
    qp->next = card->host->fabric->qps;
    card->host->fabric->qps = qp;
    return &qp->ibv;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
    struct ibv_qp_init_attr_ex extended = {
        .qp_context = init->qp_context, .send_cq = init->send_cq, .recv_cq = init->recv_cq,
        .srq = init->srq, .cap = init->cap, .qp_type = init->qp_type,
        .sq_sig_all = init->sq_sig_all, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
    struct ibv_qp *qp = create_qp_ex(pd->context, &extended);
    init->cap = extended.cap;
    return qp;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) {
    return ((struct qp *)qp)->is_extended ? (struct ibv_qp_ex *)qp : NULL;
}

int ibv_destroy_qp(struct ibv_qp *ibv) {
    LOCKED;
    struct qp *qp = (struct qp *)ibv, **link = &qp->card->host->fabric->qps;
    if (qp->unacknowledged) return violation(qp->card, EBUSY, "a queue pair has unacknowledged events");
    if (qp->bound_windows) return violation(qp->card, EBUSY, "destroyed a queue pair with a bound window");
    forget_doorbell(qp);
    forget_events(&context_of(ibv->context)->events, qp);
    forget_completions(ibv->send_cq, qp);
    forget_completions(ibv->recv_cq, qp);
    if (ibv->srq) ((struct srq *)ibv->srq)->users--;
    ((struct cq *)ibv->send_cq)->users--;
    ((struct cq *)ibv->recv_cq)->users--;
    ((struct pd *)ibv->pd)->users--;
    qp->card->counts.live_queue_pairs--;
    while (*link != qp) link = &(*link)->next;
    *link = qp->next;
    free(qp->own_receives.ring);
    free(qp->ring);
    free(qp);
    return 0;
}

/* The kernel's table, without alternate paths, the drained state and resets. */
static const struct transition {
    enum ibv_qp_state from, to;
    int required, optional;
} transitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
    {IBV_QPS_INIT, IBV_QPS_RTR,
     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
         IBV_QP_MIN_RNR_TIMER,
     IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPS_RTR, IBV_QPS_RTS,
     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
     IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER},
};

static bool is_allowed(enum ibv_qp_state from, enum ibv_qp_state to, int mask) {
    mask &= ~IBV_QP_STATE;
    if (to == IBV_QPS_ERR) return !mask && from != IBV_QPS_RESET;
    for (size_t index = 0; index < sizeof transitions / sizeof *transitions; index++) {
        const struct transition *it = &transitions[index];
        if (it->from == from && it->to == to) return (mask & ~it->optional) == it->required;
    }
    return false;
}

static void merge(struct ibv_qp_attr *into, const struct ibv_qp_attr *from, int mask) {
#define TAKE(flag, field) \
    if (mask & IBV_QP_##flag) into->field = from->field
    TAKE(STATE, qp_state);
    TAKE(ACCESS_FLAGS, qp_access_flags);
    TAKE(PKEY_INDEX, pkey_index);
    TAKE(PORT, port_num);
    TAKE(AV, ah_attr);
    TAKE(PATH_MTU, path_mtu);
    TAKE(TIMEOUT, timeout);
    TAKE(RETRY_CNT, retry_cnt);
    TAKE(RNR_RETRY, rnr_retry);
    TAKE(RQ_PSN, rq_psn);
    TAKE(MAX_QP_RD_ATOMIC, max_rd_atomic);
    TAKE(MIN_RNR_TIMER, min_rnr_timer);
    TAKE(SQ_PSN, sq_psn);
    TAKE(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
    TAKE(DEST_QPN, dest_qp_num);
}

static int check_values(struct card *card, const struct ibv_qp_attr *attr) {
    if (attr->port_num < 1 || attr->port_num > card->port_count)
        return violation(card, EINVAL, "a queue pair names port %d", attr->port_num);
    struct port *port = &card->ports[attr->port_num - 1];
    if (attr->pkey_index >= MAX_PKEYS || !(port->pkeys[attr->pkey_index] & 0x7fff))
        return violation(card, EINVAL, "partition key %d is empty", attr->pkey_index);
    if (attr->qp_access_flags & ~(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                  IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC))
        return violation(card, EINVAL, "a queue pair has rights that only a region can have");
    if (attr->timeout > 31 || attr->min_rnr_timer > 31 || attr->retry_cnt > 7 || attr->rnr_retry > 7 ||
        (attr->rq_psn | attr->sq_psn | attr->dest_qp_num) >> 24 ||
        attr->max_rd_atomic > MAX_READ_DEPTH || attr->max_dest_rd_atomic > MAX_READ_DEPTH)
        return violation(card, EINVAL, "an attribute of a queue pair is out of range");
    if (attr->qp_state != IBV_QPS_RTR) return 0;
    if (attr->path_mtu < IBV_MTU_256 || attr->path_mtu > IBV_MTU_4096 ||
        128u << attr->path_mtu > port->mtu_bytes)
        return violation(card, EINVAL, "the path's MTU does not fit the port");
    if (attr->ah_attr.port_num != attr->port_num)
        return violation(card, EINVAL, "a queue pair and its address name different ports");
    int error = check_address(card, &attr->ah_attr);
    if (!error) error = refusal(card, CALL_MOVE_TO_RTR);
    return error || resolves(card, &attr->ah_attr) ? error : ETIMEDOUT;
}

static void record_connection(struct qp *qp) {
    struct card *card = qp->card;
    const struct ibv_ah_attr *address = &qp->attr.ah_attr;
    struct connection connection = {
        .has_srq = qp->ibv.srq,
        .service_level = address->sl,
        .traffic_class = address->grh.traffic_class,
        .timeout = qp->attr.timeout,
        .retries = qp->attr.retry_cnt,
        .max_reads = qp->attr.max_rd_atomic,
        .pkey_index = qp->attr.pkey_index,
        .mtu_bytes = 128 << qp->attr.path_mtu,
        .send_depth = qp->attr.cap.max_send_wr,
    };
    card->connections = realloc(card->connections, (card->connection_count + 1) * sizeof connection);
    if (!card->connections) abort();
    card->connections[card->connection_count++] = connection;
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *given, int mask) {
    LOCKED;
    struct qp *qp = (struct qp *)ibv;
    struct ibv_qp_attr attr = qp->attr;
    merge(&attr, given, mask);
    enum ibv_qp_state from = qp->attr.qp_state, to = attr.qp_state;
    /* No violation: the card can enter the error state before its user knows. */
    if (from == IBV_QPS_ERR && to == IBV_QPS_RTS) return errno = EINVAL;
    if (!is_allowed(from, to, mask))
        return errno = violation(qp->card, EINVAL, "no transition from state %d to %d has mask %#x",
                                 from, to, mask);
    if (to == IBV_QPS_ERR) {
        enter_error_state(qp);
    } else {
        int error = check_values(qp->card, &attr);
        if (error) return errno = error;
        qp->attr = attr;
        if (from == IBV_QPS_RTR) record_connection(qp);
    }
    ibv->state = to;
    return 0;
}

void offer_queue_pair_calls(struct context *context) {
    if (context->card->model.has_extended_calls) context->verbs.create_qp_ex = create_qp_ex;
}

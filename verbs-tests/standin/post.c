/* Posting to a send queue, with ibv_post_send or the ibv_wr_* calls. Only inline bytes are read. */
#include "objects.h"

static bool is_atomic(enum ibv_wr_opcode opcode) {
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static bool carries_data(enum ibv_wr_opcode opcode) {
    return opcode != IBV_WR_BIND_MW && opcode != IBV_WR_LOCAL_INV;
}

static struct request *entry(struct qp *qp, uint64_t ahead) {
    return &qp->ring[(qp->posted + ahead) % qp->attr.cap.max_send_wr];
}

/* Writes a request, without its data, `ahead` entries past the last that was posted. */
static int begin(struct qp *qp, uint64_t ahead, const struct ibv_send_wr *wr) {
    uint32_t depth = qp->attr.cap.max_send_wr;
    if (qp->attr.qp_state != IBV_QPS_RTS && qp->attr.qp_state != IBV_QPS_ERR)
        return violation(qp->card, EINVAL, "posted a send in state %d", qp->attr.qp_state);
    if (qp->posted + ahead - qp->freed >= depth)
        return violation(qp->card, ENOMEM, "a send queue of %u entries is full", depth);
    /* Each IBV_QP_EX_WITH_* flag is the bit of its opcode. */
    if (wr->opcode > IBV_WR_SEND_WITH_INV || !(qp->operations >> wr->opcode & 1))
        return violation(qp->card, EINVAL, "the queue pair does not offer opcode %d", wr->opcode);
    struct request *request = entry(qp, ahead);
    memset(request, 0, offsetof(struct request, inline_bytes));
    request->wr = *wr;
    request->wr.num_sge = 0;
    request->has_data = !carries_data(wr->opcode);
    if (wr->opcode == IBV_WR_BIND_MW) {
        if (!wr->bind_mw.mw || !wr->bind_mw.bind_info.mr)
            return violation(qp->card, EINVAL, "a bind lacks its window or its region");
        request->window_key = wr->bind_mw.mw->rkey;
        request->region_key = wr->bind_mw.bind_info.mr->lkey;
    }
    return 0;
}

static int add_inline(struct qp *qp, struct request *request, const void *bytes, size_t len) {
    uint32_t most = qp->attr.cap.max_inline_data;
    if (request->wr.opcode == IBV_WR_RDMA_READ || is_atomic(request->wr.opcode))
        return violation(qp->card, EINVAL, "only sends and writes can be inline");
    if (request->len + len > most)
        return violation(qp->card, ENOMEM, "a request exceeds the inline limit of %u bytes", most);
    if (len) memcpy(request->inline_bytes + request->len, bytes, len);
    request->len += len;
    return 0;
}

static int add_sge(struct qp *qp, struct request *request, struct ibv_sge sge) {
    if ((uint32_t)request->wr.num_sge == qp->attr.cap.max_send_sge)
        return violation(qp->card, EINVAL, "a request has too many parts");
    if (!sge.length) return violation(qp->card, EINVAL, "a part of length 0 means 2 GiB to some cards");
    request->sges[request->wr.num_sge++] = sge;
    request->len += sge.length;
    return 0;
}

static void submit(struct qp *qp, uint64_t count) {
    struct counts *counts = &qp->card->counts;
    for (uint64_t index = 0; index < count; index++) {
        const struct ibv_send_wr *wr = &entry(qp, index)->wr;
        counts->reads += wr->opcode == IBV_WR_RDMA_READ;
        if (wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_SEND_WITH_IMM) continue;
        counts->sends++;
        counts->inline_sends += !!(wr->send_flags & IBV_SEND_INLINE);
        counts->signalled_sends += !!(wr->send_flags & IBV_SEND_SIGNALED);
    }
    counts->doorbells += count > 0;
    qp->posted += count;
    ring_doorbell(qp);
}

static int write_request(struct qp *qp, uint64_t ahead, const struct ibv_send_wr *wr) {
    int error = begin(qp, ahead, wr);
    for (int index = 0; !error && carries_data(wr->opcode) && index < wr->num_sge; index++) {
        struct ibv_sge sge = wr->sg_list[index];
        error = wr->send_flags & IBV_SEND_INLINE
                    ? add_inline(qp, entry(qp, ahead), (void *)(uintptr_t)sge.addr, sge.length)
                    : add_sge(qp, entry(qp, ahead), sge);
    }
    return error;
}

static int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
    LOCKED;
    struct qp *qp = (struct qp *)ibv;
    uint64_t count = 0;
    int error = qp->is_building ? violation(qp->card, EINVAL, "ibv_post_send after ibv_wr_start")
                                : refusal(qp->card, CALL_POST_SEND);
    for (; wr && !error && !(error = write_request(qp, count, wr)); wr = wr->next) count++;
    if (error) *bad = wr;
    submit(qp, count);
    return error;
}

void offer_post_calls(struct context *context) { context->verbs.context.ops.post_send = post_send; }

static void wr_start(struct ibv_qp_ex *ex) {
    LOCKED;
    struct qp *qp = (struct qp *)ex;
    if (qp->is_building) violation(qp->card, 0, "ibv_wr_start came twice");
    qp->is_building = true;
    qp->built = qp->build_error = 0;
}

/* Whether the requests since ibv_wr_start are all good and whole. */
static bool is_well_built(struct qp *qp) {
    if (!qp->is_building)
        qp->build_error = violation(qp->card, EINVAL, "an ibv_wr_* call came without ibv_wr_start");
    if (!qp->build_error && qp->built && !entry(qp, qp->built - 1)->has_data)
        qp->build_error = violation(qp->card, EINVAL, "a request was given no data");
    return !qp->build_error;
}

static int wr_complete(struct ibv_qp_ex *ex) {
    LOCKED;
    struct qp *qp = (struct qp *)ex;
    int error = is_well_built(qp) ? refusal(qp->card, CALL_POST_SEND) : qp->build_error;
    if (!error) submit(qp, qp->built);
    qp->is_building = false;
    return error;
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 data) {
    LOCKED;
    struct qp *qp = (struct qp *)ex;
    struct ibv_send_wr wr = {.wr_id = ex->wr_id, .opcode = IBV_WR_SEND_WITH_IMM, .imm_data = data,
                             .send_flags = ex->wr_flags & ~IBV_SEND_INLINE};
    if (is_well_built(qp) && !(qp->build_error = begin(qp, qp->built, &wr))) qp->built++;
}

/* The request that waits for its data. NULL after an error. */
static struct request *awaiting_data(struct qp *qp) {
    if (qp->build_error) return NULL;
    if (!qp->is_building || !qp->built || entry(qp, qp->built - 1)->has_data) {
        qp->build_error = violation(qp->card, EINVAL, "data came with no request to take it");
        return NULL;
    }
    entry(qp, qp->built - 1)->has_data = true;
    return entry(qp, qp->built - 1);
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *start, size_t len) {
    LOCKED;
    struct qp *qp = (struct qp *)ex;
    struct request *request = awaiting_data(qp);
    if (!request) return;
    request->wr.send_flags |= IBV_SEND_INLINE;
    qp->build_error = add_inline(qp, request, start, len);
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t key, uint64_t address, uint32_t len) {
    LOCKED;
    struct qp *qp = (struct qp *)ex;
    struct request *request = awaiting_data(qp);
    if (request) qp->build_error = add_sge(qp, request, (struct ibv_sge){address, len, key});
}

/* Only the calls that the transport makes. */
void offer_extended_post_calls(struct qp *qp) {
    qp->ex.wr_start = wr_start;
    qp->ex.wr_complete = wr_complete;
    qp->ex.wr_send_imm = wr_send_imm;
    qp->ex.wr_set_inline_data = wr_set_inline_data;
    qp->ex.wr_set_sge = wr_set_sge;
}

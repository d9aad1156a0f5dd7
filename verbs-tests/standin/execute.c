/* The cards at work. Requests run when a poll finds nothing, or else a little later on a thread. */
#include <semaphore.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "objects.h"

/* In place of a status: the request must be tried again. */
enum { LATER = -1, RNR_RETRY_FOR_EVER = 7, DELAY_US = 200 };

/* The queue pairs that may have requests to run. */
static struct qp *busy;
static bool has_thread, thread_is_idle;
static sem_t wakeup;

static struct request *oldest(struct qp *qp) {
    return &qp->ring[qp->executed % qp->attr.cap.max_send_wr];
}

static void finish_request(struct qp *qp, uint32_t status) {
    static const enum ibv_wc_opcode opcodes[] = {
        [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
        [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
        [IBV_WR_SEND] = IBV_WC_SEND,
        [IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
        [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
        [IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
        [IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
        [IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
        [IBV_WR_SEND_WITH_INV] = IBV_WC_SEND,
    };
    const struct ibv_send_wr *wr = &oldest(qp)->wr;
    struct ibv_wc wc = poisoned_completion(qp, wr->wr_id, status);
    if (!status) {
        wc.opcode = opcodes[wr->opcode];
        wc.wc_flags = 0;
    }
    qp->executed++;
    qp->silent_since_ns = 0;
    qp->has_met_rnr = false;
    if (status || qp->signals_all || wr->send_flags & IBV_SEND_SIGNALED)
        complete(qp->ibv.send_cq, (struct completion){wc, qp, qp->executed});
}

static void fail_receive(struct qp *qp, struct receive *receive, uint32_t status) {
    complete(qp->ibv.recv_cq, (struct completion){poisoned_completion(qp, receive->id, status), qp, 0});
}

void flush(struct qp *qp) {
    struct receive *receive;
    while (qp->executed < qp->posted) finish_request(qp, IBV_WC_WR_FLUSH_ERR);
    while ((receive = take_receive(&qp->own_receives))) fail_receive(qp, receive, IBV_WC_WR_FLUSH_ERR);
}

void enter_error_state(struct qp *qp) {
    if (qp->attr.qp_state == IBV_QPS_ERR) return;
    qp->attr.qp_state = IBV_QPS_ERR;
    flush(qp);
    if (qp->ibv.srq && qp->card->model.has_last_wqe_event)
        raise_event(qp->ibv.context, qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

/* A request's local bytes. */
struct parts {
    int count;
    struct ibv_data_buf list[MAX_SGE];
};

static bool find_parts(struct pd *pd, const struct ibv_sge *sges, int count, unsigned rights,
                       struct parts *parts) {
    for (parts->count = 0; parts->count < count; parts->count++) {
        const struct ibv_sge *sge = &sges[parts->count];
        parts->list[parts->count] = (struct ibv_data_buf){local_memory(pd, sge, rights), sge->length};
        if (!parts->list[parts->count].addr) return false;
    }
    return true;
}

static struct parts one_part(void *start, size_t len) { return (struct parts){1, {{start, len}}}; }

/* `false` if `to` is too short. */
static bool copy(struct parts to, struct parts from) {
    struct ibv_data_buf *into = to.list;
    for (struct ibv_data_buf *part = from.list; part < from.list + from.count; part++) {
        while (part->length) {
            if (into == to.list + to.count) return false;
            size_t len = part->length < into->length ? part->length : into->length;
            memmove(into->addr, part->addr, len);
            *part = (struct ibv_data_buf){(char *)part->addr + len, part->length - len};
            *into = (struct ibv_data_buf){(char *)into->addr + len, into->length - len};
            if (!into->length) into++;
        }
    }
    return true;
}

static int on_silence(struct qp *qp) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    uint64_t now_ns = time.tv_sec * 1000000000ull + time.tv_nsec;
    uint64_t patience_ns = (4096ull << qp->attr.timeout) * (qp->attr.retry_cnt + 1);
    if (!qp->silent_since_ns) qp->silent_since_ns = now_ns;
    bool has_expired = qp->card->host->fabric->skips_timeouts || now_ns - qp->silent_since_ns >= patience_ns;
    return qp->attr.timeout && has_expired ? IBV_WC_RETRY_EXC_ERR : LATER;
}

static int on_receiver_not_ready(struct qp *qp) {
    if (!qp->has_met_rnr) violation(qp->card, 0, "a send found no receive posted");
    qp->has_met_rnr = true;
    return qp->attr.rnr_retry == RNR_RETRY_FOR_EVER ? LATER : IBV_WC_RNR_RETRY_EXC_ERR;
}

/* Fills the responder's next receive, which must exist. Returns the requester's status. */
static int deliver(struct qp *peer, const struct request *request, struct parts from) {
    const struct ibv_send_wr *wr = &request->wr;
    struct receive *receive = take_receive(peer->receives);
    struct parts into;
    uint32_t status = peer->card->next_receive_status;
    peer->card->next_receive_status = 0;
    if (status) {
    } else if (peer->card->has_lost_keys) {
        status = IBV_WC_LOC_PROT_ERR;
    } else if (!find_parts(peer->receives->pd, receive->sges, receive->sge_count, IBV_ACCESS_LOCAL_WRITE, &into)) {
        status = violation(peer->card, IBV_WC_LOC_PROT_ERR, "a posted receive has lost its local key");
    } else if (!copy(into, from)) {
        status = IBV_WC_LOC_LEN_ERR;
    } else if (wr->opcode == IBV_WR_SEND_WITH_INV && !invalidate_window(peer, wr->invalidate_rkey)) {
        status = IBV_WC_LOC_ACCESS_ERR;
    }
    if (status) {
        fail_receive(peer, receive, status);
        return status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
    }
    struct ibv_wc wc = poisoned_completion(peer, receive->id, IBV_WC_SUCCESS);
    wc.opcode = wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
    wc.byte_len = request->len;
    wc.wc_flags = wr->opcode == IBV_WR_SEND            ? 0
                  : wr->opcode == IBV_WR_SEND_WITH_INV ? IBV_WC_WITH_INV
                                                       : IBV_WC_WITH_IMM;
    if (wc.wc_flags) wc.imm_data = wr->imm_data;
    complete(peer->ibv.recv_cq, (struct completion){wc, peer, 0});
    return IBV_WC_SUCCESS;
}

static int deny(struct qp *peer, int status) {
    peer->card->counts.denials++;
    raise_event(peer->ibv.context, peer,
                status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
    return status;
}

static int transfer(struct qp *peer, const struct request *request, struct parts local) {
    const struct ibv_send_wr *wr = &request->wr;
    bool reads = wr->opcode == IBV_WR_RDMA_READ;
    unsigned right = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    if (!(peer->attr.qp_access_flags & right)) return deny(peer, IBV_WC_REM_INV_REQ_ERR);
    if (!request->len) return IBV_WC_SUCCESS;
    void *start = remote_memory(peer, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, request->len, right);
    if (!start) return deny(peer, IBV_WC_REM_ACCESS_ERR);
    struct parts remote = one_part(start, request->len);
    copy(reads ? local : remote, reads ? remote : local);
    return IBV_WC_SUCCESS;
}

static int update(struct qp *peer, const struct ibv_send_wr *wr, struct parts local) {
    uint64_t address = wr->wr.atomic.remote_addr, earlier = wr->wr.atomic.compare_add;
    if (!(peer->attr.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC) || address % 8)
        return deny(peer, IBV_WC_REM_INV_REQ_ERR);
    uint64_t *word = remote_memory(peer, wr->wr.atomic.rkey, address, 8, IBV_ACCESS_REMOTE_ATOMIC);
    if (!word) return deny(peer, IBV_WC_REM_ACCESS_ERR);
    if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        earlier = __atomic_fetch_add(word, earlier, __ATOMIC_SEQ_CST);
    else
        earlier = __sync_val_compare_and_swap(word, earlier, wr->wr.atomic.swap);
    copy(local, one_part(&earlier, 8));
    return IBV_WC_SUCCESS;
}

/* Runs a request and returns its status. Sets `*peer` if the request reached a responder. */
static int run(struct qp *qp, struct request *request, struct qp **peer) {
    struct card *card = qp->card;
    const struct ibv_send_wr *wr = &request->wr;
    int status = card->next_send_status;
    card->next_send_status = 0;
    if (status) return status;
    if (wr->opcode == IBV_WR_BIND_MW) return bind_window(qp, request) ? 0 : IBV_WC_MW_BIND_ERR;
    if (wr->opcode == IBV_WR_LOCAL_INV) {
        if (invalidate_window(qp, wr->invalidate_rkey)) return IBV_WC_SUCCESS;
        return violation(card, IBV_WC_MW_BIND_ERR, "invalidated a key that this queue pair has not bound");
    }
    bool is_atomic = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    bool fetches = is_atomic || wr->opcode == IBV_WR_RDMA_READ;
    if (request->len > card->model.max_message_bytes || (is_atomic && request->len != 8))
        return violation(card, IBV_WC_LOC_LEN_ERR, "a request has a length that the port does not take");
    if (fetches && !qp->attr.max_rd_atomic)
        return violation(card, IBV_WC_LOC_QP_OP_ERR, "the queue pair allows no open reads");
    struct parts local = one_part(request->inline_bytes, request->len);
    if (!(wr->send_flags & IBV_SEND_INLINE) &&
        !find_parts((struct pd *)qp->ibv.pd, request->sges, wr->num_sge,
                    fetches ? IBV_ACCESS_LOCAL_WRITE : 0, &local))
        return violation(card, IBV_WC_LOC_PROT_ERR, "a request exceeds its local key");

    if (!(*peer = responder_of(qp))) return on_silence(qp);
    if (is_atomic) return update(*peer, wr, local);
    if (fetches || wr->opcode == IBV_WR_RDMA_WRITE) return transfer(*peer, request, local);
    if ((*peer)->receives->taken == (*peer)->receives->posted) return on_receiver_not_ready(qp);
    if (wr->opcode != IBV_WR_RDMA_WRITE_WITH_IMM) return deliver(*peer, request, local);
    status = transfer(*peer, request, local);
    return status ? status : deliver(*peer, request, (struct parts){0});
}

/* Runs the requests of one fabric, or with NULL of all. `false` if none could run. */
bool execute(struct fabric *only) {
    bool has_run = false;
    for (struct qp **link = &busy, *qp; (qp = *link);) {
        struct fabric *fabric = qp->card->host->fabric;
        while ((!only || only == fabric) && !fabric->is_held && qp->executed < qp->posted) {
            if (qp->attr.qp_state == IBV_QPS_ERR) {
                flush(qp);
                break;
            }
            struct qp *peer = NULL;
            int status = run(qp, oldest(qp), &peer);
            if (status == LATER) break;
            has_run = true;
            finish_request(qp, status);
            if (status) enter_error_state(qp);
            if (status && peer && status != IBV_WC_RNR_RETRY_EXC_ERR) enter_error_state(peer);
        }
        qp->is_busy = qp->executed < qp->posted;
        if (qp->is_busy) link = &qp->next_busy;
        else *link = qp->next_busy;
    }
    return has_run;
}

static bool work_once(void) {
    LOCKED;
    execute(NULL);
    thread_is_idle = !busy;
    return busy;
}

static void *work(void *unused) {
    for (;;) {
        usleep(DELAY_US);
        if (!work_once()) sem_wait(&wakeup);
    }
    return unused;
}

static void start_thread(void) {
    pthread_t thread;
    sigset_t all, before;
    sem_init(&wakeup, 0, 0);
    /* A card takes no signals. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, work, NULL)) abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    has_thread = true;
}

void ring_doorbell(struct qp *qp) {
    if (!qp->is_busy) {
        qp->is_busy = true;
        qp->next_busy = busy;
        busy = qp;
    }
    if (!has_thread) start_thread();
    if (thread_is_idle) sem_post(&wakeup);
    thread_is_idle = false;
}

void forget_doorbell(struct qp *qp) {
    struct qp **link = &busy;
    while (*link && *link != qp) link = &(*link)->next_busy;
    if (*link) *link = qp->next_busy;
}

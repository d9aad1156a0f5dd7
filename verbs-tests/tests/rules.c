/* Breaks each rule of the stand-in once, through verbs.h, and checks that it is caught. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../standin/control.h"

#define CHECK(holds) \
    ((holds) ? (void)0 : (fprintf(stderr, "rules.c:%d: %s\n", __LINE__, #holds), exit(1)))

enum { DEPTH = 4, ENTRIES = 8, INLINE_BYTES = 16, HALF = 128 };
enum { REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

/* Each case starts with two connected queue pairs on one completion queue, and held cards. */
static struct fabric *fabric;
static struct card *card;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *a, *b;
static char memory[2 * HALF];
/* Peers may read it, and windows may be bound to it. */
static struct ibv_mr *mr;

static bool caught(const char *words) {
    char *violations = standin_take_violations(fabric);
    bool found = violations && strstr(violations, words);
    free(violations);
    return found;
}

static struct ibv_qp *create_qp(void) {
    struct ibv_qp_init_attr_ex init = {
        .send_cq = cq, .recv_cq = cq, .cap = {DEPTH, DEPTH, 1, 1, INLINE_BYTES}, .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .pd = pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
                          IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV};
    return ibv_create_qp_ex(context, &init);
}

static int enter(struct ibv_qp *qp, enum ibv_qp_state state, uint32_t peer, int omitted) {
    static const int masks[IBV_QPS_ERR + 1] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                        IBV_QP_MAX_QP_RD_ATOMIC,
    };
    struct ibv_qp_attr attr = {
        .qp_state = state, .port_num = 1, .qp_access_flags = REMOTE, .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer, .ah_attr = {.dlid = 1, .port_num = 1}, .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1, .timeout = 14};
    return ibv_modify_qp(qp, &attr, IBV_QP_STATE | (masks[state] & ~omitted));
}

static void connect_pair(void) {
    a = create_qp();
    b = create_qp();
    for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
        CHECK(!enter(a, state, b->qp_num, 0) && !enter(b, state, a->qp_num, 0));
}

static void set_up(void) {
    struct host *host = standin_host(fabric = standin_fabric());
    struct model model = standin_full_model();
    card = standin_card(host, "card0", "", &model);
    standin_set_port(card, 1, &(struct port){.is_up = true, .lid = 1, .mtu_bytes = 1024,
                                             .pkeys = {0xffff}, .gids = {{.raw = {1}}}});
    standin_enter(host);
    standin_hold(fabric, true);
    struct ibv_device **list = ibv_get_device_list(NULL);
    context = ibv_open_device(list[0]);
    ibv_free_device_list(list);
    pd = ibv_alloc_pd(context);
    cq = ibv_create_cq(context, ENTRIES, NULL, ibv_create_comp_channel(context), 0);
    mr = ibv_reg_mr(pd, memory, sizeof memory,
                    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND);
    connect_pair();
}

/* Posts a request for the start of `memory`. Its remote side is the second half. */
static int post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t len, int flags, uint32_t rkey) {
    struct ibv_sge sge = {(uintptr_t)memory, len, mr->lkey};
    struct ibv_send_wr *bad, wr = {
        .wr_id = 7, .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = flags,
        .invalidate_rkey = rkey, .wr.rdma = {(uintptr_t)memory + HALF, rkey}};
    return ibv_post_send(qp, &wr, &bad);
}

static int post_read(struct ibv_qp *qp, int flags) { return post(qp, IBV_WR_RDMA_READ, 8, flags, mr->rkey); }

static int post_receive(void) {
    struct ibv_sge sge = {(uintptr_t)memory + HALF, 8, mr->lkey};
    struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};
    return ibv_post_recv(b, &wr, &bad);
}

static struct ibv_wc next(void) {
    struct ibv_wc wc;
    standin_settle(fabric);
    CHECK(ibv_poll_cq(cq, 1, &wc) == 1);
    return wc;
}

static enum ibv_wc_status status_of(enum ibv_wr_opcode opcode, uint32_t len, uint32_t rkey) {
    CHECK(!post(a, opcode, len, IBV_SEND_SIGNALED, rkey));
    return next().status;
}

/* Lets `a` write 8 bytes through a window that `b` binds. */
static struct ibv_mw *bind_window(void) {
    struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
    struct ibv_send_wr *bad, wr = {
        .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED,
        .bind_mw = {mw, ibv_inc_rkey(mw->rkey), {mr, (uintptr_t)memory + HALF, 8, REMOTE}}};
    CHECK(!ibv_post_send(b, &wr, &bad) && !next().status);
    mw->rkey = wr.bind_mw.rkey;
    CHECK(!status_of(IBV_WR_RDMA_WRITE, 8, mw->rkey));
    return mw;
}

static void a_request_holds_its_entry_until_a_later_completion_is_polled(void) {
    for (int index = 1; index <= DEPTH; index++) CHECK(!post_read(a, index == DEPTH ? IBV_SEND_SIGNALED : 0));
    standin_settle(fabric);
    CHECK(post_read(a, 0) == ENOMEM && caught("send queue of 4 entries is full"));
    CHECK(!next().status);
    for (int index = 0; index < DEPTH; index++) CHECK(!post_read(a, 0));
}

static void a_receive_queue_has_a_depth(void) {
    for (int index = 0; index < DEPTH; index++) CHECK(!post_receive());
    CHECK(post_receive() == ENOMEM && caught("receive queue of 4 entries is full"));
}

static void a_completion_queue_overruns(void) {
    struct ibv_async_event event;
    for (int index = 0; index < DEPTH; index++)
        CHECK(!post_receive() && !post(a, IBV_WR_SEND, 8, IBV_SEND_SIGNALED, 0));
    CHECK(!post_read(b, IBV_SEND_SIGNALED));
    standin_settle(fabric);
    CHECK(caught("overran") && !ibv_get_async_event(context, &event));
    CHECK(event.event_type == IBV_EVENT_CQ_ERR && event.element.cq == cq);
}

static void inline_data_has_a_limit(void) {
    CHECK(post(a, IBV_WR_SEND, INLINE_BYTES + 1, IBV_SEND_INLINE, 0) && caught("inline limit"));
    CHECK(post_read(a, IBV_SEND_INLINE) && caught("only sends and writes"));
}

static void only_inline_data_is_read_at_the_post(void) {
    for (int is_inline = 0; is_inline < 2; is_inline++) {
        memory[0] = 1;
        CHECK(!post_receive() && !post(a, IBV_WR_SEND, 1, is_inline ? IBV_SEND_INLINE : 0, 0));
        memory[0] = 2;
        CHECK(next().byte_len == 1 && memory[HALF] == (is_inline ? 1 : 2));
    }
}

static void states_come_in_order_and_with_their_attributes(void) {
    struct ibv_qp *qp = create_qp();
    CHECK(enter(qp, IBV_QPS_RTR, 0, 0) && caught("no transition"));
    CHECK(enter(qp, IBV_QPS_INIT, 0, IBV_QP_PKEY_INDEX) && caught("no transition"));
    CHECK(!enter(qp, IBV_QPS_INIT, 0, 0) && !enter(qp, IBV_QPS_RTR, 0, 0));
    CHECK(post_read(qp, 0) && caught("posted a send in state 2"));
}

static void a_local_key_has_a_range(void) {
    CHECK(status_of(IBV_WR_SEND, sizeof memory + 1, 0) == IBV_WC_LOC_PROT_ERR && caught("local key"));
}

static void a_local_key_must_outlive_its_request(void) {
    CHECK(!post_read(a, 0) && !ibv_dereg_mr(mr));
    CHECK(next().status == IBV_WC_LOC_PROT_ERR && caught("local key"));
}

static void a_remote_key_has_a_range_and_rights(void) {
    CHECK(!status_of(IBV_WR_RDMA_READ, HALF, mr->rkey));
    CHECK(status_of(IBV_WR_RDMA_READ, HALF + 1, mr->rkey) == IBV_WC_REM_ACCESS_ERR);
    connect_pair();
    CHECK(status_of(IBV_WR_RDMA_WRITE, 8, mr->rkey) == IBV_WC_REM_ACCESS_ERR);
}

static void a_window_has_a_range(void) {
    CHECK(status_of(IBV_WR_RDMA_WRITE, 9, bind_window()->rkey) == IBV_WC_REM_ACCESS_ERR);
}

static void a_window_serves_one_queue_pair(void) {
    uint32_t key = bind_window()->rkey;
    connect_pair();
    CHECK(status_of(IBV_WR_RDMA_WRITE, 8, key) == IBV_WC_REM_ACCESS_ERR);
}

static void a_window_ends_when_it_is_invalidated(void) {
    uint32_t key = bind_window()->rkey;
    CHECK(ibv_dereg_mr(mr) && caught("bound window") && ibv_destroy_qp(b) && caught("bound window"));
    CHECK(!post(b, IBV_WR_LOCAL_INV, 0, IBV_SEND_SIGNALED, key) && !next().status);
    CHECK(status_of(IBV_WR_RDMA_WRITE, 8, key) == IBV_WC_REM_ACCESS_ERR);
}

static void a_send_needs_a_receive(void) {
    CHECK(status_of(IBV_WR_SEND, 8, 0) == IBV_WC_RNR_RETRY_EXC_ERR && caught("no receive posted"));
}

static void an_error_flushes_the_rest_and_leaves_most_fields_invalid(void) {
    CHECK(!post_receive() && !post(a, IBV_WR_SEND, 9, 0, 0) && !post_read(a, 0));
    CHECK(next().status == IBV_WC_LOC_LEN_ERR && next().status == IBV_WC_REM_INV_REQ_ERR);
    struct ibv_wc wc = next();
    CHECK(wc.status == IBV_WC_WR_FLUSH_ERR && wc.wr_id == 7 && wc.qp_num == a->qp_num);
    CHECK(wc.opcode != IBV_WC_RDMA_READ && wc.byte_len > sizeof memory);
}

static void nothing_in_use_is_destroyed(void) {
    CHECK(ibv_destroy_cq(cq) && caught("in use") && ibv_dealloc_pd(pd) && caught("in use"));
    CHECK(ibv_destroy_comp_channel(cq->channel) && caught("in use"));
    CHECK(ibv_close_device(context) && caught("in use"));
}

static void events_are_acknowledged_first(void) {
    struct ibv_async_event event;
    struct ibv_cq *woken;
    void *unused;
    CHECK(!ibv_req_notify_cq(cq, 0) && !status_of(IBV_WR_RDMA_READ, 8, mr->rkey));
    CHECK(!ibv_get_cq_event(cq->channel, &woken, &unused) && !ibv_destroy_qp(b));
    standin_raise(card, IBV_EVENT_COMM_EST, 1);
    CHECK(!ibv_get_async_event(context, &event) && ibv_destroy_qp(a) && caught("unacknowledged"));
    ibv_ack_async_event(&event);
    CHECK(!ibv_destroy_qp(a) && ibv_destroy_cq(cq) && caught("unacknowledged"));
    ibv_ack_cq_events(woken, 1);
    CHECK(!ibv_destroy_cq(cq));
}

static void the_newer_calls_post_whole_requests_or_nothing(void) {
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a);
    ibv_wr_start(qp);
    ibv_wr_send_imm(qp, 4);
    CHECK(ibv_wr_complete(qp) && caught("no data") && !post_receive());
    ibv_wr_start(qp);
    ibv_wr_send_imm(qp, 5);
    ibv_wr_set_inline_data(qp, "abc", 3);
    CHECK(!ibv_wr_complete(qp));
    struct ibv_wc wc = next();
    CHECK(wc.wc_flags == IBV_WC_WITH_IMM && wc.imm_data == 5 && !memcmp(memory + HALF, "abc", 3));
}

int main(void) {
    void (*const cases[])(void) = {
        a_request_holds_its_entry_until_a_later_completion_is_polled,
        a_receive_queue_has_a_depth,
        a_completion_queue_overruns,
        inline_data_has_a_limit,
        only_inline_data_is_read_at_the_post,
        states_come_in_order_and_with_their_attributes,
        a_local_key_has_a_range,
        a_local_key_must_outlive_its_request,
        a_remote_key_has_a_range_and_rights,
        a_window_has_a_range,
        a_window_serves_one_queue_pair,
        a_window_ends_when_it_is_invalidated,
        a_send_needs_a_receive,
        an_error_flushes_the_rest_and_leaves_most_fields_invalid,
        nothing_in_use_is_destroyed,
        events_are_acknowledged_first,
        the_newer_calls_post_whole_requests_or_nothing,
    };
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        set_up();
        cases[index]();
        CHECK(!caught(""));
    }
    return 0;
}

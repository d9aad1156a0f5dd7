/* The stand-in's objects. Each starts with the struct that verbs.h gives its user.
 *
 * One lock guards them all. Every function declared here expects it to be held. */
#ifndef STANDIN_OBJECTS_H
#define STANDIN_OBJECTS_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

#include "control.h"

#pragma GCC visibility push(hidden)

enum { MAX_SGE = 4, MAX_INLINE_BYTES = 512, MAX_READ_DEPTH = 16, POISON = 0xa5 };

struct fabric {
    struct card *cards;
    struct qp *qps;
    bool is_held, skips_timeouts, aborts;
    char *violations;
};

struct host {
    struct fabric *fabric;
};

struct card {
    struct ibv_device ibv;
    struct card *next;
    struct host *host;
    struct model model;
    struct port ports[MAX_PORTS];
    uint8_t port_count;
    struct context *contexts;
    struct counts counts;
    struct connection *connections;
    size_t connection_count;
    struct {
        int error;
        uint32_t times;
    } refusals[CALL_COUNT];
    uint32_t next_send_status, next_receive_status;
    bool has_lost_keys, has_lost_qps;
};

/* Events that have not been read, and a descriptor that is readable while there are any. */
struct events {
    int fd;
    struct event *first;
};

struct context {
    struct verbs_context verbs;
    struct card *card;
    struct context *next;
    struct events events;
    int users;
};

struct td {
    struct ibv_td ibv;
    int users;
};

struct pd {
    struct ibv_pd ibv;
    /* The domain itself, unless this is a parent domain. */
    struct pd *protection;
    struct td *td;
    int users;
};

struct channel {
    struct ibv_comp_channel ibv;
    struct events events;
};

struct completion {
    struct ibv_wc wc;
    struct qp *qp;
    /* How many of the queue pair's send requests are free once this is polled. 0 for a receive. */
    uint64_t frees;
};

struct cq {
    union {
        struct ibv_cq ibv;
        struct ibv_cq_ex ex;
    };
    struct completion *ring;
    uint64_t pushed, polled;
    struct pd *parent;
    /* The completion that the extended calls are reading, and the fields that they may read. */
    struct ibv_wc current;
    uint64_t fields;
    bool is_polling, is_armed, is_broken;
    int users, unacknowledged;
};

struct receive {
    uint64_t id;
    int sge_count;
    struct ibv_sge sges[MAX_SGE];
};

/* A receive keeps its entry until its completion is polled. */
struct receives {
    struct receive *ring;
    uint32_t depth, max_sge;
    uint64_t posted, taken, freed;
    struct pd *pd;
};

struct srq {
    struct ibv_srq ibv;
    struct receives receives;
    int users, unacknowledged;
};

struct request {
    struct ibv_send_wr wr;
    struct ibv_sge sges[MAX_SGE];
    uint64_t len;
    /* A window's number, since the window may be gone when the card comes to bind it. */
    uint32_t window_key, region_key;
    bool has_data;
    uint8_t inline_bytes[MAX_INLINE_BYTES];
};

struct qp {
    union {
        struct ibv_qp ibv;
        struct ibv_qp_ex ex;
    };
    struct card *card;
    struct qp *next, *next_busy;
    struct ibv_qp_attr attr;
    bool signals_all, is_extended, is_busy, is_building, has_met_rnr;
    uint64_t operations;
    struct request *ring;
    uint64_t posted, executed, freed;
    /* The requests since ibv_wr_start, and the first error among them. */
    uint64_t built;
    int build_error;
    struct receives own_receives, *receives;
    /* When the oldest request first went unanswered, or 0. */
    uint64_t silent_since_ns;
    int unacknowledged, bound_windows;
};

static inline struct context *context_of(struct ibv_context *ibv) {
    return (struct context *)((char *)ibv - offsetof(struct verbs_context, context));
}

static inline struct card *card_of(struct ibv_context *ibv) { return context_of(ibv)->card; }

static inline void *fail_with(int error) {
    errno = error;
    return NULL;
}

/* fabric.c */
int lock(void);
void unlock(int *guard);
/* Holds the lock until the end of the block. */
#define LOCKED __attribute__((cleanup(unlock))) int guard = lock()
void *zeroed(size_t count, size_t size);
struct host *current_host(void);
/* Records that the user broke a rule, and returns `error`. */
__attribute__((format(printf, 3, 4))) int violation(struct card *card, int error, const char *format,
                                                    ...);
/* The error with which the test wants this call to fail, or 0. */
int refusal(struct card *card, enum call call);

/* path.c */
const struct gid *gid_at(struct card *card, uint8_t port, uint32_t index);
int check_address(struct card *card, const struct ibv_ah_attr *address);
bool resolves(struct card *card, const struct ibv_ah_attr *address);
struct qp *responder_of(struct qp *qp);

/* events.c */
void open_events(struct events *events);
void close_events(struct events *events);
void push_event(struct events *events, void *object, uint32_t type);
void forget_events(struct events *events, void *object);
void raise_event(struct ibv_context *context, void *object, uint32_t type);

/* memory.c */
void offer_memory_calls(struct context *context);
void *local_memory(struct pd *pd, const struct ibv_sge *sge, unsigned rights);
void *remote_memory(struct qp *qp, uint32_t key, uint64_t address, uint64_t len, unsigned rights);
bool bind_window(struct qp *qp, const struct request *request);
bool invalidate_window(struct qp *qp, uint32_t key);

/* completion_queue.c */
void offer_completion_calls(struct context *context);
struct ibv_wc poisoned_completion(struct qp *qp, uint64_t id, uint32_t status);
void complete(struct ibv_cq *cq, struct completion completion);
void forget_completions(struct ibv_cq *cq, struct qp *qp);

/* receive_queue.c */
void offer_receive_calls(struct context *context);
void open_receives(struct receives *receives, struct pd *pd, uint32_t depth, uint32_t max_sge);
struct receive *take_receive(struct receives *receives);

/* queue_pair.c */
void offer_queue_pair_calls(struct context *context);

/* post.c */
void offer_post_calls(struct context *context);
void offer_extended_post_calls(struct qp *qp);

/* execute.c */
void ring_doorbell(struct qp *qp);
void forget_doorbell(struct qp *qp);
bool execute(struct fabric *fabric);
void enter_error_state(struct qp *qp);
void flush(struct qp *qp);

#pragma GCC visibility pop

#endif

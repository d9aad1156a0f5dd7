/* How a test builds a fabric and disturbs it. src/control.rs declares the same for Rust. */
#ifndef STANDIN_CONTROL_H
#define STANDIN_CONTROL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_PORTS = 2, MAX_GIDS = 8, MAX_PKEYS = 4 };

struct fabric;
struct host;
struct card;

struct model {
    bool has_srq, has_windows, has_atomics, has_thread_domains, has_extended_calls;
    bool has_relaxed_ordering, has_last_wqe_event, is_iwarp;
    uint32_t vendor_id, max_inline_bytes, max_qp_wr, max_srq_wr, max_cqe, max_message_bytes;
    uint64_t max_pinned_bytes;
};

struct gid {
    uint8_t raw[16];
    /* Only addresses with the same number reach each other. */
    uint32_t network;
    bool is_roce_v1;
};

struct port {
    bool is_ethernet, is_up, is_cut, needs_grh;
    /* Ports of other subnets must send to `router_lid`. With 0 they cannot reach this port. */
    uint16_t lid, router_lid;
    uint32_t mtu_bytes;
    uint16_t pkeys[MAX_PKEYS];
    struct gid gids[MAX_GIDS];
};

struct counts {
    uint64_t registrations, relaxed_registrations, live_registrations, pinned_bytes;
    uint64_t live_windows, binds, invalidations, denials;
    uint64_t live_queue_pairs;
    uint64_t doorbells, sends, inline_sends, signalled_sends, reads, refills;
};

/* What a queue pair had been given when it became ready to send. */
struct connection {
    bool has_srq;
    uint8_t service_level, traffic_class, timeout, retries, max_reads;
    uint16_t pkey_index;
    uint32_t mtu_bytes, send_depth;
};

enum call {
    CALL_OPEN,
    CALL_REGISTER,
    CALL_ALLOC_WINDOW,
    CALL_CREATE_QP,
    CALL_MOVE_TO_RTR,
    CALL_POST_SEND,
    CALL_POST_RECEIVE,
    CALL_POLL,
    CALL_COUNT,
};

struct fabric *standin_fabric(void);
void standin_hold(struct fabric *fabric, bool is_held);
void standin_skip_timeouts(struct fabric *fabric);
void standin_settle(struct fabric *fabric);
/* Takes the violations so far, one to a line. The caller frees them. NULL if there are none. */
char *standin_take_violations(struct fabric *fabric);

struct host *standin_host(struct fabric *fabric);
/* Gives the calling thread this host's cards. Until then it sees one InfiniBand card, on which a
 * violation aborts the process. */
void standin_enter(struct host *host);
/* How often that card has registered memory, for a program that knows no other control call. */
uint64_t standin_registrations(void);

struct model standin_full_model(void);
struct card *standin_card(struct host *host, const char *name, const char *sysfs,
                          const struct model *model);
void standin_set_port(struct card *card, uint8_t number, const struct port *port);
struct counts standin_counts(struct card *card);
bool standin_connection(struct card *card, size_t index, struct connection *connection);
void standin_refuse(struct card *card, enum call call, int error, uint32_t times);
void standin_fail_next(struct card *card, bool is_receive, uint32_t status);
void standin_raise(struct card *card, uint32_t event, uint8_t port);
void standin_lose_keys(struct card *card);
void standin_lose_queue_pairs(struct card *card);

#endif

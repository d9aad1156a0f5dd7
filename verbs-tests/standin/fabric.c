/* Fabrics, hosts and cards as a test sets them up, and the record of violations. */
#include <stdarg.h>
#include <stdio.h>

#include "objects.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static __thread struct host *entered;

int lock(void) { return pthread_mutex_lock(&mutex); }

void unlock(int *guard) {
    (void)guard;
    pthread_mutex_unlock(&mutex);
}

void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) abort();
    return memory;
}

int violation(struct card *card, int error, const char *format, ...) {
    struct fabric *fabric = card->host->fabric;
    char words[256], *earlier = fabric->violations;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    /* The first is printed at once, because the test may hang before it looks. */
    if (!earlier) fprintf(stderr, "verbs violation on %s: %s\n", card->ibv.name, words);
    if (fabric->aborts) abort();
    if (earlier && strstr(earlier, words)) return error;
    if (asprintf(&fabric->violations, "%s%s\n", earlier ? earlier : "", words) < 0) abort();
    free(earlier);
    return error;
}

int refusal(struct card *card, enum call call) {
    if (!card->refusals[call].times) return 0;
    card->refusals[call].times--;
    return card->refusals[call].error;
}

struct fabric *standin_fabric(void) { return zeroed(1, sizeof(struct fabric)); }

void standin_hold(struct fabric *fabric, bool is_held) {
    LOCKED;
    fabric->is_held = is_held;
}

void standin_skip_timeouts(struct fabric *fabric) {
    LOCKED;
    fabric->skips_timeouts = true;
}

void standin_settle(struct fabric *fabric) {
    LOCKED;
    bool was_held = fabric->is_held;
    fabric->is_held = false;
    while (execute(fabric)) {}
    fabric->is_held = was_held;
}

char *standin_take_violations(struct fabric *fabric) {
    LOCKED;
    char *violations = fabric->violations;
    fabric->violations = NULL;
    return violations;
}

struct host *standin_host(struct fabric *fabric) {
    struct host *host = zeroed(1, sizeof *host);
    host->fabric = fabric;
    return host;
}

void standin_enter(struct host *host) { entered = host; }

struct model standin_full_model(void) {
    return (struct model){
        .has_srq = true,
        .has_windows = true,
        .has_atomics = true,
        .has_thread_domains = true,
        .has_extended_calls = true,
        .has_relaxed_ordering = true,
        .has_last_wqe_event = true,
        .vendor_id = 0x02c9,
        .max_inline_bytes = MAX_INLINE_BYTES,
        .max_qp_wr = 32768,
        .max_srq_wr = 32767,
        .max_cqe = (1 << 22) - 1,
        .max_message_bytes = 1 << 30,
        .max_pinned_bytes = UINT64_MAX,
    };
}

static struct card *add_card(struct host *host, const char *name, const char *sysfs,
                             const struct model *model) {
    struct card *card = zeroed(1, sizeof *card);
    snprintf(card->ibv.name, sizeof card->ibv.name, "%s", name);
    snprintf(card->ibv.ibdev_path, sizeof card->ibv.ibdev_path, "%s", sysfs);
    card->ibv.node_type = model->is_iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
    card->ibv.transport_type = model->is_iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
    card->host = host;
    card->model = *model;
    if (model->max_inline_bytes > MAX_INLINE_BYTES) abort();
    card->next = host->fabric->cards;
    return host->fabric->cards = card;
}

struct card *standin_card(struct host *host, const char *name, const char *sysfs,
                          const struct model *model) {
    LOCKED;
    return add_card(host, name, sysfs, model);
}

struct host *current_host(void) {
    static struct host *fallback;
    if (!entered && !fallback) {
        fallback = standin_host(standin_fabric());
        fallback->fabric->aborts = true;
        struct model model = standin_full_model();
        struct card *card = add_card(fallback, "standin0", "/nonexistent", &model);
        card->port_count = 1;
        card->ports[0] = (struct port){.is_up = true, .lid = 1, .mtu_bytes = 4096, .pkeys = {0xffff}};
        card->ports[0].gids[0] = (struct gid){.raw = {0xfe, 0x80, [15] = 1}};
    }
    return entered ? entered : fallback;
}

uint64_t standin_registrations(void) {
    LOCKED;
    return current_host()->fabric->cards->counts.registrations;
}

void standin_set_port(struct card *card, uint8_t number, const struct port *port) {
    LOCKED;
    if (number < 1 || number > MAX_PORTS) abort();
    card->ports[number - 1] = *port;
    if (number > card->port_count) card->port_count = number;
}

struct counts standin_counts(struct card *card) {
    LOCKED;
    return card->counts;
}

bool standin_connection(struct card *card, size_t index, struct connection *connection) {
    LOCKED;
    if (index < card->connection_count) *connection = card->connections[index];
    return index < card->connection_count;
}

void standin_refuse(struct card *card, enum call call, int error, uint32_t times) {
    LOCKED;
    card->refusals[call].error = error;
    card->refusals[call].times = times;
}

void standin_fail_next(struct card *card, bool is_receive, uint32_t status) {
    LOCKED;
    *(is_receive ? &card->next_receive_status : &card->next_send_status) = status;
}

void standin_lose_keys(struct card *card) {
    LOCKED;
    card->has_lost_keys = true;
}

void standin_lose_queue_pairs(struct card *card) {
    LOCKED;
    card->has_lost_qps = true;
}

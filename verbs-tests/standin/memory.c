/* Domains, memory regions and type 2 memory windows, and what their keys allow. */
#include <sys/mman.h>
#include <unistd.h>

#include "objects.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

enum {
    /* MADV_POPULATE_READ and MADV_POPULATE_WRITE, which older headers lack. */
    POPULATE_READ = 22,
    POPULATE_WRITE = 23,
    REMOTE_CHANGE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

/* A region or a window. */
struct key {
    union {
        struct ibv_mr mr;
        struct ibv_mw mw;
    };
    bool is_window;
    struct pd *pd;
    uint32_t value;
    unsigned rights;
    char *start;
    uint64_t address, len;
    /* Of a window that is bound. */
    struct key *region;
    struct qp *qp;
    /* Of a region. */
    int bound_windows;
};

/* By the upper 24 bits of their value. No place is used twice, so a stale key is always caught. */
static struct key **keys;
static uint32_t key_count;

static struct key *add_key(struct ibv_pd *pd) {
    if (key_count % 1024 == 0 && !(keys = realloc(keys, (key_count + 1024) * sizeof *keys))) abort();
    if (!key_count) keys[key_count++] = NULL;
    struct key *key = zeroed(1, sizeof *key);
    key->value = key_count << 8 | 0x42;
    key->pd = ((struct pd *)pd)->protection;
    ((struct pd *)pd)->users++;
    return keys[key_count++] = key;
}

static void remove_key(struct key *key, struct ibv_pd *pd) {
    ((struct pd *)pd)->users--;
    keys[key->value >> 8] = NULL;
    free(key);
}

/* Ignores the low 8 bits, which each binding of a window chooses. */
static struct key *find_key(struct pd *pd, uint32_t value) {
    struct key *key = value >> 8 < key_count ? keys[value >> 8] : NULL;
    return key && key->pd == pd->protection ? key : NULL;
}

static void *reach(struct key *key, uint32_t value, uint64_t address, uint64_t len, unsigned rights) {
    if (key->value != value || rights & ~key->rights) return NULL;
    if (address < key->address || len > key->len || address - key->address > key->len - len)
        return NULL;
    return key->start + (address - key->address);
}

void *local_memory(struct pd *pd, const struct ibv_sge *sge, unsigned rights) {
    struct key *key = find_key(pd, sge->lkey);
    return key && !key->is_window ? reach(key, sge->lkey, sge->addr, sge->length, rights) : NULL;
}

void *remote_memory(struct qp *qp, uint32_t value, uint64_t address, uint64_t len, unsigned rights) {
    struct key *key = find_key((struct pd *)qp->ibv.pd, value);
    if (!key || qp->card->has_lost_keys) return NULL;
    if (key->is_window && key->qp != qp) return NULL;
    return reach(key, value, address, len, rights);
}

/* Faults the pages in, as pinning does. That fails if they are unmapped or lack the right. */
static bool can_pin(void *start, size_t len, bool writes) {
    size_t offset = (uintptr_t)start % sysconf(_SC_PAGESIZE);
    int advice = writes ? POPULATE_WRITE : POPULATE_READ;
    bool kernel_is_too_old = madvise(NULL, 0, advice);
    return kernel_is_too_old || !madvise((char *)start - offset, len + offset, advice);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t len, uint64_t address,
                                unsigned rights) {
    /* The kernel pins for writing if a window could later allow it. */
    bool is_pinned = can_pin(start, len, rights & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
    LOCKED;
    struct card *card = card_of(pd->context);
    int error = refusal(card, CALL_REGISTER);
    if (error) return fail_with(error);
    if (!len) return fail_with(violation(card, EINVAL, "registered no bytes"));
    if (rights & REMOTE_CHANGE && !(rights & IBV_ACCESS_LOCAL_WRITE))
        return fail_with(violation(card, EINVAL, "remote writes need the right to write locally"));
    if (rights & IBV_ACCESS_REMOTE_ATOMIC && !card->model.has_atomics)
        return fail_with(violation(card, EINVAL, "registered for atomics, which the card lacks"));
    if (rights & IBV_ACCESS_ON_DEMAND) return fail_with(EOPNOTSUPP);
    if (rights & IBV_ACCESS_RELAXED_ORDERING && !card->model.has_relaxed_ordering)
        return fail_with(EINVAL);
    if (!is_pinned) return fail_with(EFAULT);
    if (len > card->model.max_pinned_bytes - card->counts.pinned_bytes) return fail_with(ENOMEM);
    struct key *key = add_key(pd);
    key->mr = (struct ibv_mr){pd->context, pd, start, len, 0, key->value, key->value};
    key->rights = rights;
    key->start = start;
    key->address = rights & IBV_ACCESS_ZERO_BASED ? 0 : address;
    key->len = len;
    card->counts.registrations++;
    card->counts.relaxed_registrations += !!(rights & IBV_ACCESS_RELAXED_ORDERING);
    card->counts.live_registrations++;
    card->counts.pinned_bytes += len;
    return &key->mr;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t len, int rights) {
    return ibv_reg_mr_iova2(pd, start, len, (uintptr_t)start, rights);
}

int ibv_dereg_mr(struct ibv_mr *mr) {
    LOCKED;
    struct card *card = card_of(mr->context);
    struct key *key = (struct key *)mr;
    if (key->bound_windows) return violation(card, EBUSY, "deregistered a region with a bound window");
    card->counts.live_registrations--;
    card->counts.pinned_bytes -= key->len;
    remove_key(key, mr->pd);
    return 0;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type) {
    LOCKED;
    struct card *card = card_of(pd->context);
    int error = type == IBV_MW_TYPE_2 ? refusal(card, CALL_ALLOC_WINDOW) : EOPNOTSUPP;
    if (error) return fail_with(error);
    struct key *key = add_key(pd);
    key->is_window = true;
    key->mw = (struct ibv_mw){.context = pd->context, .pd = pd, .rkey = key->value, .type = type};
    card->counts.live_windows++;
    return &key->mw;
}

static void unbind(struct key *window) {
    if (!window->region) return;
    window->region->bound_windows--;
    window->qp->bound_windows--;
    window->region = NULL;
    window->qp = NULL;
}

static int dealloc_mw(struct ibv_mw *mw) {
    LOCKED;
    card_of(mw->context)->counts.live_windows--;
    unbind((struct key *)mw);
    remove_key((struct key *)mw, mw->pd);
    return 0;
}

bool bind_window(struct qp *qp, const struct request *request) {
    struct pd *pd = (struct pd *)qp->ibv.pd;
    struct key *window = find_key(pd, request->window_key);
    struct key *region = find_key(pd, request->region_key);
    const struct ibv_mw_bind_info *info = &request->wr.bind_mw.bind_info;
    unsigned rights = info->mw_access_flags;
    unsigned needs = IBV_ACCESS_MW_BIND | (rights & REMOTE_CHANGE ? IBV_ACCESS_LOCAL_WRITE : 0);
    if (!window || !region)
        return violation(qp->card, false, "a bind's window or region is gone, or in another domain");
    if (window->region) return violation(qp->card, false, "bound a window that is still bound");
    if (request->window_key != window->value)
        return violation(qp->card, false, "a window's rkey field is not its current key");
    if (request->wr.bind_mw.rkey >> 8 != window->value >> 8)
        return violation(qp->card, false, "a bind's key is not one of its window's");
    char *start = reach(region, region->value, info->addr, info->length, needs);
    if (!start || !info->length)
        return violation(qp->card, false, "a bind exceeds its region's range or rights, or is empty");
    window->value = request->wr.bind_mw.rkey;
    window->rights = rights;
    window->start = start;
    window->address = rights & IBV_ACCESS_ZERO_BASED ? 0 : info->addr;
    window->len = info->length;
    window->region = region;
    window->qp = qp;
    qp->bound_windows++;
    region->bound_windows++;
    qp->card->counts.binds++;
    return true;
}

bool invalidate_window(struct qp *qp, uint32_t value) {
    struct key *key = find_key((struct pd *)qp->ibv.pd, value);
    if (!key || key->value != value || key->qp != qp) return false;
    unbind(key);
    qp->card->counts.invalidations++;
    return true;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    LOCKED;
    struct pd *pd = zeroed(1, sizeof *pd);
    pd->ibv.context = context;
    pd->protection = pd;
    context_of(context)->users++;
    return &pd->ibv;
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
                                          struct ibv_parent_domain_init_attr *attr) {
    if (!attr->pd || attr->comp_mask) return fail_with(EINVAL);
    struct pd *pd = (struct pd *)ibv_alloc_pd(context);
    LOCKED;
    pd->protection = (struct pd *)attr->pd;
    pd->protection->users++;
    pd->td = (struct td *)attr->td;
    if (pd->td) pd->td->users++;
    return &pd->ibv;
}

int ibv_dealloc_pd(struct ibv_pd *ibv) {
    LOCKED;
    struct pd *pd = (struct pd *)ibv;
    if (pd->users) return violation(card_of(ibv->context), EBUSY, "freed a domain that is in use");
    if (pd->protection != pd) pd->protection->users--;
    if (pd->td) pd->td->users--;
    context_of(ibv->context)->users--;
    free(pd);
    return 0;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr) {
    LOCKED;
    if (attr->comp_mask) return fail_with(EINVAL);
    struct td *td = zeroed(1, sizeof *td);
    td->ibv.context = context;
    context_of(context)->users++;
    return &td->ibv;
}

static int dealloc_td(struct ibv_td *td) {
    LOCKED;
    if (((struct td *)td)->users)
        return violation(card_of(td->context), EBUSY, "freed a thread domain that is in use");
    context_of(td->context)->users--;
    free(td);
    return 0;
}

void offer_memory_calls(struct context *context) {
    if (context->card->model.has_windows) {
        context->verbs.context.ops.alloc_mw = alloc_mw;
        context->verbs.context.ops.dealloc_mw = dealloc_mw;
    }
    if (context->card->model.has_thread_domains) {
        context->verbs.alloc_td = alloc_td;
        context->verbs.dealloc_td = dealloc_td;
        context->verbs.alloc_parent_domain = alloc_parent_domain;
    }
}

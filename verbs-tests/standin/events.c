/* Asynchronous events and completion channels. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "objects.h"

struct event {
    struct event *next;
    /* A queue, a queue pair, or a port's number. */
    void *object;
    uint32_t type;
};

void open_events(struct events *events) {
    events->fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
    if (events->fd < 0) abort();
}

void push_event(struct events *events, void *object, uint32_t type) {
    struct event **link = &events->first;
    while (*link) link = &(*link)->next;
    *link = zeroed(1, sizeof **link);
    **link = (struct event){.object = object, .type = type};
    eventfd_write(events->fd, 1);
}

static struct event unlink_event(struct event **link) {
    struct event event = **link;
    free(*link);
    *link = event.next;
    return event;
}

/* The kernel drops the unread events of an object that is destroyed. */
void forget_events(struct events *events, void *object) {
    eventfd_t one;
    for (struct event **link = &events->first; *link;) {
        if ((*link)->object == object) {
            unlink_event(link);
            eventfd_read(events->fd, &one);
        } else {
            link = &(*link)->next;
        }
    }
}

void close_events(struct events *events) {
    while (events->first) unlink_event(&events->first);
    close(events->fd);
}

void raise_event(struct ibv_context *context, void *object, uint32_t type) {
    push_event(&context_of(context)->events, object, type);
}

enum subject { OF_QP, OF_CQ, OF_SRQ, OF_DEVICE };

static enum subject subject_of(uint32_t type) {
    switch (type) {
    case IBV_EVENT_QP_FATAL ... IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED: return OF_QP;
    case IBV_EVENT_CQ_ERR: return OF_CQ;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED: return OF_SRQ;
    default: return OF_DEVICE;
    }
}

static void count_unacknowledged(struct ibv_async_event *event, int change) {
    switch (subject_of(event->event_type)) {
    case OF_QP: ((struct qp *)event->element.qp)->unacknowledged += change; break;
    case OF_CQ: ((struct cq *)event->element.cq)->unacknowledged += change; break;
    case OF_SRQ: ((struct srq *)event->element.srq)->unacknowledged += change; break;
    case OF_DEVICE: break;
    }
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *out) {
    eventfd_t one;
    if (eventfd_read(context->async_fd, &one)) return -1;
    LOCKED;
    struct event event = unlink_event(&context_of(context)->events.first);
    memset(out, POISON, sizeof *out);
    out->event_type = event.type;
    if (subject_of(event.type) == OF_DEVICE) out->element.port_num = (uintptr_t)event.object;
    else out->element.qp = event.object;
    count_unacknowledged(out, 1);
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event) {
    LOCKED;
    count_unacknowledged(event, -1);
}

/* Raises the event on every object of the card that can have it, and does the damage it names. */
void standin_raise(struct card *card, uint32_t type, uint8_t port) {
    LOCKED;
    enum subject subject = subject_of(type);
    if (type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR)
        card->ports[port - 1].is_up = type == IBV_EVENT_PORT_ACTIVE;
    if (type == IBV_EVENT_DEVICE_FATAL) card->has_lost_qps = true;
    if (subject == OF_DEVICE) {
        for (struct context *context = card->contexts; context; context = context->next)
            push_event(&context->events, (void *)(uintptr_t)port, type);
        return;
    }
    for (struct qp *qp = card->host->fabric->qps; qp; qp = qp->next) {
        void *objects[] = {[OF_QP] = qp, [OF_CQ] = qp->ibv.send_cq, [OF_SRQ] = qp->ibv.srq};
        if (qp->card != card || !objects[subject]) continue;
        raise_event(qp->ibv.context, objects[subject], type);
        if (subject == OF_CQ) ((struct cq *)qp->ibv.send_cq)->is_broken = true;
        if (type <= IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_SRQ_ERR) enter_error_state(qp);
    }
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    LOCKED;
    struct channel *channel = zeroed(1, sizeof *channel);
    open_events(&channel->events);
    channel->ibv = (struct ibv_comp_channel){.context = context, .fd = channel->events.fd};
    context_of(context)->users++;
    return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv) {
    LOCKED;
    if (ibv->refcnt)
        return violation(card_of(ibv->context), EBUSY, "destroyed a channel that is in use");
    context_of(ibv->context)->users--;
    close_events(&((struct channel *)ibv)->events);
    free(ibv);
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **out, void **cq_context) {
    eventfd_t one;
    if (eventfd_read(channel->fd, &one)) return -1;
    LOCKED;
    struct cq *cq = unlink_event(&((struct channel *)channel)->events.first).object;
    cq->unacknowledged++;
    *out = &cq->ibv;
    *cq_context = cq->ibv.cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {
    LOCKED;
    ((struct cq *)cq)->unacknowledged -= count;
}

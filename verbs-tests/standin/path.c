/* Which port and queue pair a packet reaches. */
#include "objects.h"

enum { SUBNET_PREFIX_BYTES = 8, FULL_MEMBER = 0x8000 };

const struct gid *gid_at(struct card *card, uint8_t port, uint32_t index) {
    static const uint8_t empty[16];
    if (index >= MAX_GIDS) return NULL;
    const struct gid *gid = &card->ports[port - 1].gids[index];
    return memcmp(gid->raw, empty, sizeof empty) ? gid : NULL;
}

int check_address(struct card *card, const struct ibv_ah_attr *address) {
    if (address->port_num < 1 || address->port_num > card->port_count)
        return violation(card, EINVAL, "an address names port %d", address->port_num);
    struct port *port = &card->ports[address->port_num - 1];
    if (!address->is_global && (port->is_ethernet || port->needs_grh))
        return violation(card, EINVAL, "an address lacks the route header that the port requires");
    if (address->sl > 15) return violation(card, EINVAL, "service level %d", address->sl);
    /* No violation: a GID can vanish after it was read. */
    if (address->is_global && !gid_at(card, address->port_num, address->grh.sgid_index))
        return ENODATA;
    return 0;
}

static bool reaches(struct card *card, const struct ibv_ah_attr *address, struct card *other,
                    uint8_t number) {
    struct port *from = &card->ports[address->port_num - 1], *to = &other->ports[number - 1];
    const struct gid *source =
        gid_at(card, address->port_num, address->is_global ? address->grh.sgid_index : 0);
    if (!source || !from->is_up || !to->is_up || from->is_ethernet != to->is_ethernet) return false;
    if (from != to && (from->is_cut || to->is_cut)) return false;
    for (int index = 0; index < MAX_GIDS; index++) {
        const struct gid *gid = gid_at(other, number, index);
        if (!gid || gid->network != source->network) continue;
        if (address->is_global && memcmp(gid->raw, address->grh.dgid.raw, 16)) continue;
        if (from->is_ethernet) {
            if (gid->is_roce_v1 == source->is_roce_v1) return true;
        } else if (!memcmp(gid->raw, source->raw, SUBNET_PREFIX_BYTES)) {
            return address->dlid == to->lid;
        } else {
            return address->is_global && address->grh.hop_limit > 1 && to->router_lid &&
                   address->dlid == to->router_lid;
        }
    }
    return false;
}

/* Whether the kernel would find the neighbour. InfiniBand has no such lookup. */
bool resolves(struct card *card, const struct ibv_ah_attr *address) {
    if (!card->ports[address->port_num - 1].is_ethernet) return true;
    for (struct card *other = card->host->fabric->cards; other; other = other->next)
        for (uint8_t number = 1; number <= other->port_count; number++)
            if (reaches(card, address, other, number)) return true;
    return false;
}

static uint16_t pkey_of(struct qp *qp) {
    return qp->card->ports[qp->attr.port_num - 1].pkeys[qp->attr.pkey_index];
}

static bool sends_to(struct qp *from, struct qp *to) {
    return from->attr.dest_qp_num == to->ibv.qp_num &&
           reaches(from->card, &from->attr.ah_attr, to->card, to->attr.port_num);
}

/* The queue pair that answers this one's requests. NULL if they go unanswered. */
struct qp *responder_of(struct qp *qp) {
    struct qp *peer = qp->card->host->fabric->qps;
    while (peer && peer->ibv.qp_num != qp->attr.dest_qp_num) peer = peer->next;
    if (!peer || peer->card->has_lost_qps || qp->card->has_lost_qps) return NULL;
    if (peer->attr.qp_state != IBV_QPS_RTR && peer->attr.qp_state != IBV_QPS_RTS) return NULL;
    if (!sends_to(qp, peer) || !sends_to(peer, qp)) return NULL;
    uint16_t ours = pkey_of(qp), theirs = pkey_of(peer);
    if ((ours ^ theirs) & ~FULL_MEMBER || !((ours | theirs) & FULL_MEMBER)) return NULL;
    if (qp->attr.sq_psn != peer->attr.rq_psn)
        violation(qp->card, 0, "the two ends disagree on the first packet's number");
    if (qp->attr.path_mtu != peer->attr.path_mtu)
        violation(qp->card, 0, "the two ends disagree on the MTU");
    if (qp->attr.max_rd_atomic > peer->attr.max_dest_rd_atomic)
        violation(qp->card, 0, "more reads may be open than the responder allows");
    return peer;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *address) {
    LOCKED;
    int error = check_address(card_of(pd->context), address);
    if (error) return fail_with(error);
    if (!resolves(card_of(pd->context), address)) return fail_with(ETIMEDOUT);
    struct ibv_ah *ah = zeroed(1, sizeof *ah);
    *ah = (struct ibv_ah){.context = pd->context, .pd = pd};
    ((struct pd *)pd)->users++;
    return ah;
}

int ibv_destroy_ah(struct ibv_ah *ah) {
    LOCKED;
    ((struct pd *)ah->pd)->users--;
    free(ah);
    return 0;
}

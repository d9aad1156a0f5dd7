/* Listing, opening and querying devices. */
#include <endian.h>

#include "objects.h"

#undef ibv_query_port

struct ibv_device **ibv_get_device_list(int *count) {
    LOCKED;
    struct host *host = current_host();
    int all = 0, found = 0;
    for (struct card *card = host->fabric->cards; card; card = card->next) all++;
    struct ibv_device **list = zeroed(all + 1, sizeof *list);
    for (struct card *card = host->fabric->cards; card; card = card->next)
        if (card->host == host) list[found++] = &card->ibv;
    if (count) *count = found;
    return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

__be64 ibv_get_device_guid(struct ibv_device *device) { return htobe64((uintptr_t)device); }

int ibv_fork_init(void) { return 0; }

enum ibv_fork_status ibv_is_fork_initialized(void) { return IBV_FORK_UNNEEDED; }

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
    LOCKED;
    struct card *card = card_of(context);
    struct model *model = &card->model;
    *attr = (struct ibv_device_attr){
        .node_guid = ibv_get_device_guid(&card->ibv),
        .sys_image_guid = ibv_get_device_guid(&card->ibv),
        .max_mr_size = UINT64_MAX,
        .vendor_id = model->vendor_id,
        .max_qp = 1 << 17,
        .max_qp_wr = model->max_qp_wr,
        .device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN,
        .max_sge = MAX_SGE,
        .max_sge_rd = MAX_SGE,
        .max_cq = 1 << 24,
        .max_cqe = model->max_cqe,
        .max_mr = 1 << 24,
        .max_pd = 1 << 23,
        .max_qp_rd_atom = MAX_READ_DEPTH,
        .max_qp_init_rd_atom = MAX_READ_DEPTH,
        .atomic_cap = model->has_atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
        .max_pkeys = MAX_PKEYS,
        .phys_port_cnt = card->port_count,
    };
    if (model->has_windows) {
        attr->device_cap_flags |= IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                                  IBV_DEVICE_MEM_MGT_EXTENSIONS;
        attr->max_mw = 1 << 24;
    }
    if (model->has_srq) {
        attr->max_srq = 1 << 23;
        attr->max_srq_wr = model->max_srq_wr;
        attr->max_srq_sge = MAX_SGE;
    }
    return 0;
}

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr,
                      size_t size) {
    LOCKED;
    struct card *card = card_of(context);
    if (number < 1 || number > card->port_count) return EINVAL;
    struct port *port = &card->ports[number - 1];
    struct ibv_port_attr all = {
        .state = port->is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = __builtin_ctz(port->mtu_bytes / 128),
        .gid_tbl_len = MAX_GIDS,
        .max_msg_sz = card->model.max_message_bytes,
        .pkey_tbl_len = port->is_ethernet ? 1 : MAX_PKEYS,
        .lid = port->lid,
        .active_width = 2,
        .active_speed = 32,
        .phys_state = port->is_up ? 5 : 3,
        .link_layer = port->is_ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
        .flags = port->is_ethernet || port->needs_grh ? IBV_QPF_GRH_REQUIRED : 0,
    };
    memset(attr, 0, size);
    memcpy(attr, &all, size < sizeof all ? size : sizeof all);
    return 0;
}

/* The exported call knows only the older, shorter struct. */
int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *attr) {
    return query_port(context, number, (void *)attr, offsetof(struct ibv_port_attr, port_cap_flags2));
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
    LOCKED;
    struct card *card = card_of(context);
    if (port < 1 || port > card->port_count || index < 0 || index >= MAX_GIDS)
        return errno = EINVAL, -1;
    memcpy(gid->raw, card->ports[port - 1].gids[index].raw, sizeof gid->raw);
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey) {
    LOCKED;
    struct card *card = card_of(context);
    if (port < 1 || port > card->port_count || index < 0 || index >= MAX_PKEYS)
        return errno = EINVAL, -1;
    *pkey = htobe16(card->ports[port - 1].pkeys[index]);
    return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    LOCKED;
    struct card *card = (struct card *)device;
    int error = refusal(card, CALL_OPEN);
    if (error) return fail_with(error);
    struct context *context = zeroed(1, sizeof *context);
    context->card = card;
    context->next = card->contexts;
    card->contexts = context;
    open_events(&context->events);
    context->verbs.sz = sizeof context->verbs;
    context->verbs.query_port = query_port;
    struct ibv_context *ibv = &context->verbs.context;
    ibv->device = device;
    ibv->cmd_fd = -1;
    ibv->async_fd = context->events.fd;
    ibv->num_comp_vectors = 1;
    ibv->abi_compat = __VERBS_ABI_IS_EXTENDED;
    offer_memory_calls(context);
    offer_completion_calls(context);
    offer_receive_calls(context);
    offer_queue_pair_calls(context);
    offer_post_calls(context);
    return ibv;
}

int ibv_close_device(struct ibv_context *ibv) {
    LOCKED;
    struct context *context = context_of(ibv), **link = &context->card->contexts;
    if (context->users) return violation(context->card, -1, "closed a device that is in use");
    while (*link != context) link = &(*link)->next;
    *link = context->next;
    close_events(&context->events);
    free(context);
    return 0;
}

/* rdma_cm up to the point of connecting: channels, ids, events, binding and resolution. */
#include <arpa/inet.h>

#include "cm.h"

enum {
    FIRST_EPHEMERAL_PORT = 32768,
    EPHEMERAL_PORTS = 28000,
    DEFAULT_ACK_TIMEOUT = 19
};

struct cm_channel {
    struct rdma_event_channel rdma;
    struct event_queue events;
};

struct cm_event {
    struct rdma_cm_event rdma;
    uint8_t private_data[256];
};

static struct event_queue *queue_of(const struct cm_id *id)
{
    return &((struct cm_channel *) id->rdma.channel)->events;
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
    model_start();
    LOCKED;
    if (0 == model.device_count) {
        return fail_with(ENODEV);
    }
    struct cm_channel *channel = object_create(OBJECT_CM_CHANNEL, sizeof(*channel), NULL, 0);
    if (NULL == channel) {
        return NULL;
    }
    if (!event_queue_open(&channel->events)) {
        object_destroy(channel);
        return NULL;
    }
    channel->rdma.fd = channel->events.fd;
    /* As the real library does, this opens the devices for itself. */
    for (unsigned i = 0; i < model.device_count; i++) {
        if (NULL == model.devices[i].cm_context) {
            model.devices[i].cm_context = context_open(&model.devices[i], true);
        }
    }
    return &channel->rdma;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
    LOCKED;
    /* Ids that the program left keep the channel, and are reported with it at exit. */
    if (0 == object_of(channel)->users) {
        event_queue_close(&((struct cm_channel *) channel)->events);
        object_destroy(channel);
    }
}

void cm_init_id(struct cm_id *id, struct rdma_event_channel *channel, void *context)
{
    id->rdma = (struct rdma_cm_id){
        .channel = channel, .context = context, .ps = RDMA_PS_TCP, .qp_type = IBV_QPT_RC};
    id->own.process = model.process;
    id->own.id = object_of(id)->handle;
    id->own.psn = (id->own.id * 7919 + model.process) & 0xffffff;
    id->own.ack_timeout = DEFAULT_ACK_TIMEOUT;
    object_of(channel)->users++;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
                   enum rdma_port_space ps)
{
    if (NULL == channel || RDMA_PS_TCP != ps) {
        return cm_result(EOPNOTSUPP);
    }
    LOCKED;
    struct cm_id *self = object_create(OBJECT_CM_ID, sizeof(*self), NULL, 0);
    if (NULL == self) {
        return -1;
    }
    cm_init_id(self, channel, context);
    *id = &self->rdma;
    return 0;
}

static void destroy_id(struct cm_id *id)
{
    object_of(id->rdma.channel)->users--;
    object_destroy(id);
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
    LOCKED;
    struct cm_id *self = (struct cm_id *) id;
    cm_abandon(self);
    events_forget(queue_of(self), self);
    /* Requests that the program never saw end with their listener. */
    for (struct cm_id *child = object_first(OBJECT_CM_ID), *next; NULL != child; child = next) {
        next = object_next(child);
        if (self == child->unseen_child_of) {
            cm_abandon(child);
            events_forget(queue_of(child), child);
            destroy_id(child);
        }
    }
    destroy_id(self);
    return 0;
}

static void raise_event(struct cm_id *id, struct cm_id *listener, enum rdma_cm_event_type type,
                        int status, const struct cm_message *message)
{
    struct cm_event event = {
        .rdma = {.id = &id->rdma, .listen_id = (void *) listener, .event = type, .status = status}};
    if (NULL != message) {
        /* Read depths are reported from the receiver's side. */
        event.rdma.param.conn = message->param;
        event.rdma.param.conn.responder_resources = message->param.initiator_depth;
        event.rdma.param.conn.initiator_depth = message->param.responder_resources;
        memcpy(event.private_data, message->private_data, sizeof(event.private_data));
    }
    trace("cm id %u: event %d, status %d", id->own.id, type, status);
    event_push(queue_of(id), NULL == listener ? id : listener, &event, sizeof(event));
}

void cm_raise(struct cm_id *id, enum rdma_cm_event_type type, int status,
              const struct cm_message *message)
{
    raise_event(id, NULL, type, status, message);
}

void cm_raise_request(struct cm_id *id, struct cm_id *listener)
{
    id->unseen_child_of = listener;
    raise_event(id, listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0, &id->peer);
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    struct cm_event taken;
    if (!event_pop(&((struct cm_channel *) channel)->events, &taken, sizeof(taken))) {
        return -1;
    }
    LOCKED;
    struct cm_event *copy = allocate(sizeof(*copy));
    *copy = taken;
    struct rdma_conn_param *param = &copy->rdma.param.conn;
    param->private_data = 0 == param->private_data_len ? NULL : copy->private_data;
    ((struct cm_id *) copy->rdma.id)->unseen_child_of = NULL;
    *event = &copy->rdma;
    return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
    LOCKED;
    object_acknowledge(NULL == event->listen_id ? event->id : event->listen_id, 1);
    free(event);
    return 0;
}

/* The wildcard of either family becomes the zero GID. */
union ibv_gid cm_gid(const void *address)
{
    const struct sockaddr_in *ipv4 = address;
    union ibv_gid gid = {0};
    if (AF_INET6 == ipv4->sin_family) {
        memcpy(gid.raw, &((const struct sockaddr_in6 *) address)->sin6_addr, sizeof(gid.raw));
    } else if (INADDR_ANY != ipv4->sin_addr.s_addr) {
        gid.raw[10] = gid.raw[11] = 0xff;
        memcpy(&gid.raw[12], &ipv4->sin_addr, sizeof(ipv4->sin_addr));
    }
    return gid;
}

static bool is_wildcard(const union ibv_gid *gid)
{
    return 0 == gid->global.subnet_prefix && 0 == gid->global.interface_id;
}

static bool serves(const struct address *entry, const union ibv_gid *address, bool exact)
{
    return entry->valid && !entry->foreign
           && (exact ? 0 == memcmp(entry->gid.raw, address->raw, sizeof(address->raw))
                     : address_is_on_link(entry, address));
}

/* Ties the id to the port that has `address`, or else is on its link. v2 GIDs come first. */
static int attach(struct cm_id *id, const union ibv_gid *address, bool exact)
{
    for (int v1 = 0; v1 <= 1; v1++) {
        for (unsigned i = 0; i < model.device_count * MAX_PORTS; i++) {
            struct ibv_context *context = model.devices[i / MAX_PORTS].cm_context;
            const struct port *port = port_of(context, i % MAX_PORTS + 1);
            for (unsigned j = 0; NULL != port && j < port->gid_count; j++) {
                bool ib = KIND_IB == port->kind;
                const struct address *entry = ib ? &port->ipoib : &port->gids[j];
                if (v1 == entry->v1 && serves(entry, address, exact)) {
                    id->rdma.verbs = context;
                    id->rdma.port_num = port->number;
                    id->rdma.route.addr.addr.ibaddr.sgid = port->gids[j].gid;
                    id->rdma.route.addr.addr.ibaddr.pkey = htons(port->ipoib_pkey);
                    id->port = port;
                    id->source = entry;
                    id->ah = (struct ibv_ah_attr){.grh = {.sgid_index = j, .hop_limit = 64},
                                                  .is_global = !ib || port->grh,
                                                  .port_num = port->number};
                    return 0;
                }
            }
        }
    }
    return EADDRNOTAVAIL;
}

/* On InfiniBand, the LID and the service level are the subnet administrator's answer. */
void cm_find_peer(struct cm_id *id, const union ibv_gid *ip)
{
    id->ah.grh.dgid = *ip;
    if (KIND_IB != id->port->kind) {
        id->peer_port = path_resolve(id->port, &id->ah);
    } else if (NULL != (id->peer_port = path_resolve_ipoib(id->port, ip))) {
        const struct port *peer = id->peer_port;
        id->ah.dlid = peer->lid;
        id->ah.sl = MAX(ffs((int) (id->port->sls & peer->sls)), 1) - 1;
        id->ah.is_global |= peer->grh || peer->extended_lid;
        id->ah.grh.dgid = peer->gids[peer->extended_lid].gid;
    }
    id->rdma.route.addr.addr.ibaddr.dgid = id->ah.grh.dgid;
}

/* On Ethernet the kernel goes by the interface's MTU, and knows nothing of the peer's. */
static enum ibv_mtu path_mtu(const struct cm_id *id)
{
    enum ibv_mtu own = 0 != id->source->mtu ? id->source->mtu : id->port->mtu;
    return KIND_IB == id->port->kind ? MIN(own, id->peer_port->mtu) : own;
}

int cm_attach(struct cm_id *id, const union ibv_gid *address)
{
    return attach(id, address, true);
}

static int bind_to(struct cm_id *id, const union ibv_gid *gid, in_port_t port)
{
    if (!is_wildcard(gid) && 0 != cm_attach(id, gid)) {
        return EADDRNOTAVAIL;
    }
    if (0 == port) {
        port = htons(FIRST_EPHEMERAL_PORT + fabric->port_counter++ % EPHEMERAL_PORTS);
    }
    id->rdma.route.addr.src_sin6 = socket_address(gid, port);
    id->state = CM_BOUND;
    return 0;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
    LOCKED;
    struct cm_id *self = (struct cm_id *) id;
    if (AF_INET != addr->sa_family && AF_INET6 != addr->sa_family) {
        return cm_result(EAFNOSUPPORT);
    }
    union ibv_gid gid = cm_gid(addr);
    return cm_result(CM_IDLE != self->state
                         ? EINVAL
                         : bind_to(self, &gid, ((struct sockaddr_in *) addr)->sin_port));
}

bool cm_fault(const struct cm_id *id, const char *step)
{
    return NULL != fault_fires(FAULT_CM_FAIL, step, adapter_of(id->rdma.verbs), id->rdma.port_num);
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
                      int timeout_ms)
{
    struct cm_id *self = (struct cm_id *) id;
    if (NULL != src_addr && 0 != src_addr->sa_family && CM_IDLE == self->state
        && 0 != rdma_bind_addr(id, src_addr)) {
        return -1;
    }
    LOCKED;
    if (self->state > CM_BOUND || 0 != self->deadline
        || (NULL != self->port && dst_addr->sa_family != id->route.addr.src_addr.sa_family)) {
        return cm_result(EINVAL);
    }
    union ibv_gid destination = cm_gid(dst_addr);
    if (NULL == self->port) {
        if (0 != attach(self, &destination, false)) {
            return cm_result(ENETUNREACH);
        }
        bind_to(self, &self->source->gid, id->route.addr.src_sin.sin_port);
    }
    id->route.addr.dst_sin6
        = socket_address(&destination, ((struct sockaddr_in *) dst_addr)->sin_port);
    cm_find_peer(self, &destination);
    if (cm_fault(self, "addr") || NULL == self->peer_port) {
        cm_time_out(self, RDMA_CM_EVENT_ADDR_ERROR, timeout_ms);
    } else {
        self->state = CM_ADDRESS_RESOLVED;
        cm_raise(self, RDMA_CM_EVENT_ADDR_RESOLVED, 0, NULL);
    }
    return 0;
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
    LOCKED;
    struct cm_id *self = (struct cm_id *) id;
    if (CM_ADDRESS_RESOLVED != self->state || 0 != self->deadline) {
        return cm_result(EINVAL);
    }
    if (cm_fault(self, "route")) {
        cm_time_out(self, RDMA_CM_EVENT_ROUTE_ERROR, timeout_ms);
        return 0;
    }
    self->own.mtu = path_mtu(self);
    if (KIND_IWARP != self->port->kind) {
        self->path = (struct ibv_sa_path_rec){.dgid = self->ah.grh.dgid,
                                              .sgid = id->route.addr.addr.ibaddr.sgid,
                                              .traffic_class = self->own.tos,
                                              .dlid = htons(self->ah.dlid),
                                              .sl = self->ah.sl,
                                              .pkey = id->route.addr.addr.ibaddr.pkey,
                                              .mtu = self->own.mtu};
        id->route.path_rec = &self->path;
        id->route.num_paths = 1;
    }
    self->state = CM_ROUTE_RESOLVED;
    cm_raise(self, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, NULL);
    return 0;
}

int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
    LOCKED;
    struct cm_id *self = (struct cm_id *) id;
    if (RDMA_OPTION_ID != level || optname > RDMA_OPTION_ID_ACK_TIMEOUT) {
        return cm_result(ENOSYS);
    }
    bool byte = RDMA_OPTION_ID_TOS == optname || RDMA_OPTION_ID_ACK_TIMEOUT == optname;
    if (optlen != (byte ? 1 : sizeof(int))) {
        return cm_result(EINVAL);
    }
    if (byte) {
        *(RDMA_OPTION_ID_TOS == optname ? &self->own.tos : &self->own.ack_timeout)
            = *(uint8_t *) optval;
    }
    return 0;
}

__be16 rdma_get_src_port(struct rdma_cm_id *id)
{
    return id->route.addr.src_sin.sin_port;
}

__be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
    return id->route.addr.dst_sin.sin_port;
}

/* The handshake as rdma_cm's private data. The queue pairs stay ours, on our own device context,
 * so that every setting applies here as it does with UD. */
#include "btl_ib/connect/btl_ib_accept.h"
#include "btl_ib/connect/btl_ib_async.h"
#include "btl_ib/connect/btl_ib_connect_thread.h"
#include "btl_ib/connect/btl_ib_initiate.h"

#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>

enum {
    BACKLOG = 1024,
    RESOLVE_MS = 2000,
    RNR_FOREVER = 7,
    NO_LISTENER = 8
};

typedef union {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
    struct sockaddr_storage room;
} socket_address_t;

/* An event, copied so that it can be acknowledged before its id is destroyed. */
typedef struct {
    enum rdma_cm_event_type type;
    int status;
    struct rdma_cm_id *id;
    bool has_handshake;
    mca_btl_ib_handshake_t handshake;
} event_t;

static socket_address_t socket_address(const uint8_t ip[16], uint16_t port, unsigned ifindex)
{
    socket_address_t address = {.room = {0}};
    if (mca_btl_ib_is_ipv4(ip)) {
        address.ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&address.ipv4.sin_addr, ip + 12, 4);
    } else {
        address.ipv6
            = (struct sockaddr_in6){.sin6_family = AF_INET6,
                                    .sin6_port = htons(port),
                                    .sin6_scope_id = mca_btl_ib_is_link_local(ip) ? ifindex : 0};
        memcpy(&address.ipv6.sin6_addr, ip, 16);
    }
    return address;
}

typedef struct {
    struct rdma_event_channel *channel;
    struct rdma_cm_id *id; /* NULL if the address cannot be bound */
} listening_t;

/* At the published port, or at any if there is none yet. */
static int start_listening(mca_btl_ib_listener_t *listener, mca_btl_ib_cause_t *cause)
{
    listening_t *listening = listener->state;
    if (0 != rdma_create_id(listening->channel, &listening->id, NULL, RDMA_PS_TCP)) {
        listening->id = NULL;
        return mca_btl_ib_failed(cause, "rdma_create_id", errno);
    }
    mca_btl_ib_local_address_t *address = listener->address;
    socket_address_t local
        = socket_address(address->wire.gid, address->wire.listener, address->ifindex);
    if (0 != rdma_bind_addr(listening->id, &local.any)) {
        return mca_btl_ib_failed(cause, "rdma_bind_addr", errno);
    }
    if (0 != rdma_listen(listening->id, BACKLOG)) {
        return mca_btl_ib_failed(cause, "rdma_listen", errno);
    }
    address->wire.listener = ntohs(rdma_get_src_port(listening->id));
    return 0;
}

static int cm_open(mca_btl_ib_listener_t *listener, mca_btl_ib_cause_t *cause)
{
    listening_t *listening = listener->state = calloc(1, sizeof(*listening));
    if (NULL == listening || NULL == (listening->channel = rdma_create_event_channel())) {
        return mca_btl_ib_failed(cause, "rdma_create_event_channel (is rdma_ucm loaded?)", errno);
    }
    listener->fd = listening->channel->fd;
    (void) fcntl(listener->fd, F_SETFL, O_NONBLOCK);
    return start_listening(listener, cause);
}

static void cm_close(mca_btl_ib_listener_t *listener)
{
    listening_t *listening = listener->state;
    if (NULL != listening && NULL != listening->id) {
        rdma_destroy_id(listening->id);
    }
    if (NULL != listening && NULL != listening->channel) {
        rdma_destroy_event_channel(listening->channel);
    }
    free(listening);
}

/* A bond has failed over and taken another hardware address. The kernel leaves each id on the port
 * that it had, so the listener is made anew and the connections are dropped. If the address now
 * belongs to another port, it is lost until the bond fails back. */
static void on_address_change(mca_btl_ib_listener_t *listener)
{
    listening_t *listening = listener->state;
    const mca_btl_ib_port_t *port = mca_btl_ib_port_of(listener->address);
    mca_btl_ib_cause_t ignored;
    rdma_destroy_id(listening->id);
    bool is_here = 0 == start_listening(listener, &ignored) && NULL != listening->id->verbs
                   && port->number == listening->id->port_num
                   && 0
                          == strcmp(ibv_get_device_name(listening->id->verbs->device),
                                    ibv_get_device_name(port->device->context->device));
    if (!port->device->has_failed) {
        mca_btl_ib_change_address(listener->address, "the bond has failed over", !is_here);
    }
}

static int cm_request(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t *cause)
{
    const listening_t *listening = mca_btl_ib_listener_of(connection)->state;
    if (0 != rdma_create_id(listening->channel, &connection->cm_id, connection, RDMA_PS_TCP)) {
        connection->cm_id = NULL;
        return mca_btl_ib_failed(cause, "rdma_create_id", errno);
    }
    /* The kernel derives a VLAN's priority from this. */
    uint8_t traffic_class = mca_btl_ib_settings.traffic_class;
    if (BTL_IB_AUTO != mca_btl_ib_settings.traffic_class
        && 0
               != rdma_set_option(connection->cm_id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS,
                                  &traffic_class, sizeof(traffic_class))) {
        return mca_btl_ib_failed(cause, "rdma_set_option", errno);
    }
    const mca_btl_ib_local_address_t *ours = connection->qp.address;
    const mca_btl_ib_address_t theirs
        = mca_btl_ib_address_of(connection->peer, connection->path.remote);
    socket_address_t from = socket_address(ours->wire.gid, 0, ours->ifindex);
    socket_address_t to = socket_address(theirs.gid, theirs.listener, ours->ifindex);
    if (0 != rdma_resolve_addr(connection->cm_id, &from.any, &to.any, RESOLVE_MS)) {
        return mca_btl_ib_failed(cause, "rdma_resolve_addr", errno);
    }
    return 0;
}

static struct rdma_conn_param parameters_of(const mca_btl_ib_connection_t *connection)
{
    return (struct rdma_conn_param){.private_data = &connection->sent,
                                    .private_data_len = sizeof(connection->sent),
                                    .responder_resources = connection->sent.read_depth,
                                    .initiator_depth = connection->sent.read_depth,
                                    .retry_count = mca_btl_ib_settings.retry_count,
                                    .rnr_retry_count = RNR_FOREVER,
                                    .srq = NULL != connection->qp.verbs->srq,
                                    .qp_num = connection->qp.verbs->qp_num};
}

static int cm_connect(mca_btl_ib_connection_t *connection)
{
    struct rdma_conn_param parameters = parameters_of(connection);
    return rdma_connect(connection->cm_id, &parameters);
}

static int start_connect(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t *cause)
{
    bool iwarp = BTL_IB_IWARP == connection->qp.address->wire.fabric;
    /* A shortage of threads must not count against the path, and few calls block. */
    if (!(iwarp && mca_btl_ib_connect_thread_start(connection)) && 0 != cm_connect(connection)) {
        return mca_btl_ib_failed(cause, "rdma_connect", errno);
    }
    connection->connect_is_out = iwarp;
    return 0;
}

/* What rdma_cm would set on the way to `state`. Returns the mask, or -1. */
static int attributes_for(struct rdma_cm_id *id, enum ibv_qp_state state, struct ibv_qp_attr *attr,
                          mca_btl_ib_cause_t *cause)
{
    int mask = 0;
    *attr = (struct ibv_qp_attr){.qp_state = state};
    return 0 == rdma_init_qp_attr(id, attr, &mask)
               ? mask
               : mca_btl_ib_failed(cause, "rdma_init_qp_attr", errno);
}

/* The kernel suggests no access for an iWARP id until it has a connection, made or pending. */
static bool cm_is_out(mca_btl_ib_connection_t *connection)
{
    struct ibv_qp_attr attr;
    mca_btl_ib_cause_t ignored;
    return attributes_for(connection->cm_id, IBV_QPS_INIT, &attr, &ignored) >= 0
           && 0 != attr.qp_access_flags;
}

/* The kernel finishes an iWARP queue pair itself; the accepting end takes it to RTR first. */
static int connect_iwarp_qp(mca_btl_ib_connection_t *connection, struct rdma_cm_id *id,
                            mca_btl_ib_cause_t *cause)
{
    if (connection->initiator) {
        return 0;
    }
    struct ibv_qp_attr attr;
    int mask = attributes_for(id, IBV_QPS_RTR, &attr, cause);
    if (mask < 0) {
        return -1;
    }
    int error = ibv_modify_qp(connection->qp.verbs, &attr, mask);
    return 0 == error ? 0 : mca_btl_ib_failed(cause, "ibv_modify_qp to RTR", error);
}

static int cm_connect_qp(mca_btl_ib_connection_t *connection, const mca_btl_ib_handshake_t *heard,
                         mca_btl_ib_request_t *incoming, mca_btl_ib_cause_t *cause)
{
    struct rdma_cm_id *id = NULL != incoming ? incoming->cm_id : connection->cm_id;
    int fabric = connection->qp.address->wire.fabric;
    if (BTL_IB_IWARP == fabric) {
        return connect_iwarp_qp(connection, id, cause);
    }
    struct ibv_qp_attr init;
    struct ibv_qp_attr ready;
    if (attributes_for(id, IBV_QPS_INIT, &init, cause) < 0
        || attributes_for(id, IBV_QPS_RTR, &ready, cause) < 0) {
        return -1;
    }
    mca_btl_ib_qp_terms_t terms = mca_btl_ib_connection_terms(connection, heard);
    terms.route = ready.ah_attr;
    if (BTL_IB_ROCE == fabric) {
        terms.route.grh.sgid_index = connection->qp.address->gid_index;
    } else {
        terms.pkey_index = init.pkey_index; /* IPoIB's interface fixes the partition */
    }
    /* The subnet manager knows the whole path. On RoCE, a VLAN or a container's interface may carry
     * less than its port. Both ends get the initiator's value. */
    terms.mtu = ready.path_mtu < terms.mtu ? ready.path_mtu : terms.mtu;
    mca_btl_ib_route_override(&terms.route);
    if (0 != mca_btl_ib_qp_connect(&connection->qp, &terms, cause)) {
        return -1;
    }
    return NULL != incoming || 0 == rdma_establish(id)
               ? 0
               : mca_btl_ib_failed(cause, "rdma_establish", errno);
}

static int cm_reply(mca_btl_ib_request_t *incoming, mca_btl_ib_connection_t *connection,
                    const mca_btl_ib_handshake_t *reply, mca_btl_ib_cause_t *cause)
{
    if (NULL == connection) {
        (void) rdma_reject(incoming->cm_id, reply, sizeof(*reply)); /* or else destroying it does */
        return 0;
    }
    struct rdma_conn_param parameters = parameters_of(connection);
    if (0 != rdma_accept(incoming->cm_id, &parameters)) {
        return mca_btl_ib_failed(cause, "rdma_accept", errno);
    }
    connection->cm_id = incoming->cm_id;
    connection->cm_id->context = connection;
    incoming->cm_id = NULL;
    return 0;
}

static void cm_disconnect(mca_btl_ib_connection_t *connection)
{
    if (NULL != connection->cm_id) {
        rdma_destroy_id(
            connection->cm_id); /* tells the peer, and discards the id's unread events */
        connection->cm_id = NULL;
    }
}

static void on_connect_request(mca_btl_ib_listener_t *listener, const event_t *event)
{
    mca_btl_ib_request_t incoming
        = {.listener = listener, .handshake = event->handshake, .cm_id = event->id};
    if (event->has_handshake) {
        mca_btl_ib_on_request(&incoming);
    } else {
        mca_btl_ib_explain("turned away a connection request that is no handshake");
    }
    if (NULL != incoming.cm_id) {
        rdma_destroy_id(incoming.cm_id); /* rejects it, if that has not been done */
    }
}

static mca_btl_ib_cause_t cause_of(const event_t *event)
{
    int error = event->status < 0 ? -event->status : 0;
    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
        return (mca_btl_ib_cause_t){"the peer's address cannot be resolved", error};
    case RDMA_CM_EVENT_REJECTED:
        return (mca_btl_ib_cause_t){NO_LISTENER == event->status || ECONNREFUSED == error
                                        ? "nothing listens at the peer's address"
                                        : "the connection was rejected",
                                    0};
    case RDMA_CM_EVENT_DISCONNECTED:
        return (mca_btl_ib_cause_t){"the connection was closed", 0};
    default:
        return (mca_btl_ib_cause_t){rdma_event_str(event->type), error};
    }
}

/* Only an iWARP connection needs its id. Elsewhere an id that outlived the handshake would have to
 * be destroyed in the middle of a fault, and that sends a datagram through the failed port and
 * waits for it. On Soft-RoCE it leaves the port deaf to rdma_cm for good. So the accepting end
 * lets go once the handshake is complete, and the other end when it hears of that. */
static bool ends_handshake(const mca_btl_ib_connection_t *connection, const event_t *event)
{
    return connection->established && BTL_IB_IWARP != connection->qp.address->wire.fabric
           && (connection->initiator ? RDMA_CM_EVENT_DISCONNECTED : RDMA_CM_EVENT_ESTABLISHED)
                  == event->type;
}

static void on_connection_event(mca_btl_ib_connection_t *connection, const event_t *event)
{
    if (RDMA_CM_EVENT_ADDR_CHANGE == event->type || RDMA_CM_EVENT_TIMEWAIT_EXIT == event->type) {
        return; /* the listener gets the first too, and deals with all connections */
    }
    /* Any other event follows from the call, which is then about to return. */
    mca_btl_ib_connect_thread_join(connection, RDMA_CM_EVENT_DEVICE_REMOVAL == event->type);
    if (!mca_btl_ib_connection_connect_ended(connection)) {
        return;
    }
    if (ends_handshake(connection, event)) {
        cm_disconnect(connection);
        return;
    }
    mca_btl_ib_cause_t cause = cause_of(event);
    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (0 == rdma_resolve_route(event->id, RESOLVE_MS)) {
            return;
        }
        mca_btl_ib_failed(&cause, "rdma_resolve_route", errno);
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        if (0 == start_connect(connection, &cause)) {
            return;
        }
        break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE: /* InfiniBand and RoCE */
    case RDMA_CM_EVENT_ESTABLISHED:      /* iWARP */
    case RDMA_CM_EVENT_REJECTED:
        if (event->has_handshake && connection == mca_btl_ib_awaiting(&event->handshake)) {
            mca_btl_ib_on_reply(connection, &event->handshake);
            return;
        }
        if (RDMA_CM_EVENT_ESTABLISHED == event->type && BTL_IB_CONNECTING != connection->state) {
            return;
        }
        break;
    default:
        break;
    }
    mca_btl_ib_on_error(connection, cause);
}

static void cm_poll(mca_btl_ib_listener_t *listener)
{
    const listening_t *listening = listener->state;
    struct rdma_cm_event *raw;
    while (0 == rdma_get_cm_event(listening->channel, &raw)) {
        event_t event = {.type = raw->event, .status = raw->status, .id = raw->id};
        event.has_handshake = mca_btl_ib_handshake_read(
            raw->param.conn.private_data, raw->param.conn.private_data_len, &event.handshake);
        rdma_ack_cm_event(raw);
        if (RDMA_CM_EVENT_CONNECT_REQUEST == event.type) {
            on_connect_request(listener, &event);
        } else if (listening->id != event.id) {
            on_connection_event(event.id->context, &event);
        } else if (RDMA_CM_EVENT_ADDR_CHANGE == event.type) {
            on_address_change(listener);
        }
    }
}

const mca_btl_ib_method_t mca_btl_ib_method_rdmacm = {
    .open = cm_open,
    .close = cm_close,
    .poll = cm_poll,
    .request = cm_request,
    .connect_qp = cm_connect_qp,
    .reply = cm_reply,
    .disconnect = cm_disconnect,
    .connect = cm_connect,
    .is_out = cm_is_out,
};

/* rdma_cm connections, for queue pairs that the program makes and moves itself. */
#include "cm.h"

#include <poll.h>

enum {
    CONNECT_DATA = 56,
    ACCEPT_DATA = 196,
    REJECT_DATA = 148,
    NO_LISTENER = 8,
    REJECTED_BY_PEER = 28,
    UNANSWERED_MILLISECONDS = 10000,
    REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};

/* How soon a connection notices that the peer's kernel closed it after a crash. */
#define PEER_CHECK (100 * MILLISECOND)

static bool is_iwarp(const struct cm_id *id)
{
    return KIND_IWARP == id->port->kind;
}

void cm_time_out(struct cm_id *id, enum rdma_cm_event_type type, uint64_t milliseconds)
{
    id->timeout_event = type;
    id->deadline = now() + milliseconds * MILLISECOND / model.speedup;
    process_wake(model.self);
}

static bool tell_peer(struct cm_id *id, enum rdma_cm_event_type event, int status)
{
    if (NULL == id->peer_port || !port_is_up(id->port) || !port_is_up(id->peer_port)) {
        return false;
    }
    struct mail mail = {.type = MAIL_CM, .handle = id->peer.id, .cm = id->own};
    mail.cm.event = event;
    mail.cm.status = status;
    mail_send(id->peer.process, &mail);
    return true;
}

/* InfiniBand's messages have a fixed size, so the peer sees the data padded. */
static int set_private_data(struct cm_id *id, const void *data, uint8_t length, uint8_t limit)
{
    if (!is_iwarp(id) && length > limit) {
        return EINVAL;
    }
    memset(id->own.private_data, 0, sizeof(id->own.private_data));
    if (0 != length) {
        memcpy(id->own.private_data, data, length);
    }
    id->own.param.private_data_len = is_iwarp(id) ? length : limit;
    return 0;
}

static int set_parameters(struct cm_id *id, const struct rdma_conn_param *given, uint8_t limit)
{
    uint8_t max_reads = adapter_of(id->rdma.verbs)->max_rd_atom;
    if (NULL == given || (is_iwarp(id) && NULL == qp_find(given->qp_num))) {
        return EINVAL;
    }
    struct rdma_conn_param *param = &id->own.param;
    *param = *given;
    if (RDMA_MAX_RESP_RES == param->responder_resources) {
        param->responder_resources = max_reads;
    }
    if (RDMA_MAX_INIT_DEPTH == param->initiator_depth) {
        param->initiator_depth = max_reads;
    }
    if (param->responder_resources > max_reads || param->initiator_depth > max_reads) {
        return EINVAL;
    }
    param->retry_count = MIN(param->retry_count, 7);
    param->rnr_retry_count = MIN(param->rnr_retry_count, 7);
    return set_private_data(id, given->private_data, given->private_data_len, limit);
}

/* A wildcard listens for every address of its host. The caller holds fabric->lock. */
static struct listener *find_listener(const char *host, const union ibv_gid *address, uint16_t port)
{
    static const union ibv_gid wildcard;
    for (struct listener *entry = fabric->listeners; entry < fabric->listeners + MAX_LISTENERS;
         entry++) {
        const struct process *owner = &fabric->processes[entry->process];
        if (0 != entry->id && port == entry->port && 0 == strcmp(owner->host, host)
            && process_is_alive(owner)
            && (0 == memcmp(entry->address.raw, address->raw, sizeof(wildcard))
                || 0 == memcmp(entry->address.raw, wildcard.raw, sizeof(wildcard)))) {
            return entry;
        }
    }
    return NULL;
}

int rdma_listen(struct rdma_cm_id *id, __attribute__((unused)) int backlog)
{
    LOCKED;
    struct cm_id *self = (struct cm_id *) id;
    if (CM_BOUND != self->state) {
        return cm_result(EINVAL);
    }
    struct listener wanted
        = {model.process, self->own.id, cm_gid(&id->route.addr.src_addr), rdma_get_src_port(id)};
    shared_lock(&fabric->lock);
    bool taken = NULL != find_listener(model.host, &wanted.address, wanted.port);
    for (int i = 0; i < MAX_LISTENERS && !taken && NULL == self->listener; i++) {
        if (0 == fabric->listeners[i].id) {
            self->listener = &fabric->listeners[i];
            *self->listener = wanted;
            self->state = CM_LISTENING;
        }
    }
    shared_unlock(&fabric->lock);
    return cm_result(NULL == self->listener ? EADDRINUSE : 0);
}

static int rejection(const struct cm_id *id, int reason)
{
    return is_iwarp(id) ? -ECONNREFUSED : reason;
}

static const char *host_of(const struct port *port)
{
    return fabric
        ->adapters[((const char *) port - (char *) fabric->adapters) / sizeof(struct adapter)]
        .host;
}

static int send_request(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    LOCKED;
    struct cm_id *self = (struct cm_id *) id;
    if (CM_ROUTE_RESOLVED != self->state || 0 != set_parameters(self, conn_param, CONNECT_DATA)) {
        return cm_result(EINVAL);
    }
    self->state = CM_CONNECTING;
    self->own.source = id->route.addr.src_sin6;
    self->own.destination = id->route.addr.dst_sin6;
    union ibv_gid destination = cm_gid(&id->route.addr.dst_addr);
    shared_lock(&fabric->lock);
    const struct listener *listener
        = find_listener(host_of(self->peer_port), &destination, rdma_get_dst_port(id));
    if (NULL != listener) {
        self->peer = (struct cm_message){.process = listener->process, .id = listener->id};
    }
    shared_unlock(&fabric->lock);
    if (cm_fault(self, "connect") || !port_is_up(self->port) || !port_is_up(self->peer_port)) {
        self->peer_port = NULL;
        cm_time_out(self, RDMA_CM_EVENT_UNREACHABLE, UNANSWERED_MILLISECONDS);
    } else if (NULL == listener) {
        self->state = CM_FAILED;
        cm_raise(self, RDMA_CM_EVENT_REJECTED, rejection(self, NO_LISTENER), NULL);
    } else {
        tell_peer(self, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
        process_wake(model.self);
    }
    return 0;
}

static const struct effect *stall_of(const struct rdma_cm_id *id)
{
    LOCKED;
    return NULL == id->verbs
               ? NULL
               : fault_fires(FAULT_CM_STALL, "connect", adapter_of(id->verbs), id->port_num);
}

/* Cancellation acts between the naps, because ThreadSanitizer fails if it acts inside poll. */
static void wait_out(const struct effect *stall, int cancellable)
{
    enum {
        NAP = 20
    };
    for (int left = (int) (stall->duration / MILLISECOND); left > 0; left -= NAP) {
        (void) poll(NULL, 0, left < NAP ? left : NAP);
        pthread_setcancelstate(cancellable, NULL);
        pthread_testcancel();
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    }
}

/* A thread can be cancelled while it waits for TCP, or else only once the work is done. */
int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    int cancellable;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
    const struct effect *stall = stall_of(id);
    if (NULL != stall && FATE_LATE != stall->fate) {
        wait_out(stall, cancellable);
        pthread_setcancelstate(cancellable, NULL);
        return cm_result(ETIMEDOUT);
    }
    if (NULL != stall) {
        wait_out(stall, PTHREAD_CANCEL_DISABLE);
    }
    int result = send_request(id, conn_param);
    pthread_setcancelstate(cancellable, NULL);
    pthread_testcancel();
    return result;
}

/* The attributes of every step at once. The connector's path and retry count bind both ends. */
static struct ibv_qp_attr connection_attributes(const struct cm_id *id)
{
    const struct cm_message *connector = id->accepting ? &id->peer : &id->own;
    bool accepted = id->accepting && CM_REQUESTED != id->state;
    struct ibv_qp_attr attr = {
        .path_mtu = is_iwarp(id) ? IBV_MTU_1024 : connector->mtu,
        .rq_psn = id->peer.psn,
        .sq_psn = id->own.psn,
        .dest_qp_num = id->peer.param.qp_num,
        .ah_attr = id->ah,
        .max_rd_atomic
        = accepted ? id->own.param.initiator_depth : id->peer.param.responder_resources,
        .max_dest_rd_atomic
        = accepted ? id->own.param.responder_resources : id->peer.param.initiator_depth,
        .pkey_index
        = KIND_IB == id->port->kind ? port_find_pkey(id->port, id->port->ipoib_pkey) : 0,
        .port_num = id->rdma.port_num,
        .timeout = connector->ack_timeout,
        .retry_cnt = is_iwarp(id) ? 7 : connector->param.retry_count,
        .rnr_retry = id->peer.param.rnr_retry_count,
    };
    attr.ah_attr.grh.traffic_class = connector->tos;
    if (id->state >= CM_CONNECTING && is_iwarp(id)) {
        attr.qp_access_flags = REMOTE_ACCESS | IBV_ACCESS_REMOTE_ATOMIC;
    } else if (id->state >= CM_CONNECTING) {
        attr.qp_access_flags = 0 == attr.max_dest_rd_atomic
                                   ? IBV_ACCESS_REMOTE_WRITE
                                   : REMOTE_ACCESS | IBV_ACCESS_REMOTE_ATOMIC;
    }
    return attr;
}

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
    LOCKED;
    const struct cm_id *self = (struct cm_id *) id;
    enum ibv_qp_state state = qp_attr->qp_state;
    if (NULL == self->port || state < IBV_QPS_INIT || state > IBV_QPS_RTS
        || (!is_iwarp(self) && IBV_QPS_INIT != state
            && (self->state < CM_RESPONDED || self->state > CM_CONNECTED))) {
        return cm_result(EINVAL);
    }
    *qp_attr = connection_attributes(self);
    qp_attr->qp_state = state;
    if (is_iwarp(self)) {
        *qp_attr_mask = IBV_QPS_RTS == state ? 0 : IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT;
    } else if (IBV_QPS_INIT == state) {
        *qp_attr_mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    } else {
        *qp_attr_mask = IBV_QP_STATE | (IBV_QPS_RTR == state ? RC_RTR : RC_RTS);
    }
    return 0;
}

static void establish(struct cm_id *id, const struct cm_message *message)
{
    id->state = CM_CONNECTED;
    id->deadline = 0;
    cm_raise(id, RDMA_CM_EVENT_ESTABLISHED, 0, message);
}

/* On iWARP the kernel itself takes the queue pair to RTS. */
static void establish_iwarp(struct cm_id *id)
{
    struct qp *qp = qp_find(id->own.param.qp_num);
    struct ibv_qp_attr attr = connection_attributes(id);
    establish(id, id->accepting ? NULL : &id->peer);
    if (NULL != qp) {
        qp_connect_iwarp(qp, &attr, id->accepting);
    }
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    LOCKED;
    struct cm_id *self = (struct cm_id *) id;
    if (CM_REQUESTED != self->state || 0 != set_parameters(self, conn_param, ACCEPT_DATA)) {
        return cm_result(EINVAL);
    }
    self->state = CM_ACCEPTED;
    if (is_iwarp(self)) {
        establish_iwarp(self);
    }
    tell_peer(self, RDMA_CM_EVENT_CONNECT_RESPONSE, 0);
    return 0;
}

int rdma_establish(struct rdma_cm_id *id)
{
    LOCKED;
    struct cm_id *self = (struct cm_id *) id;
    if (CM_RESPONDED != self->state) {
        return cm_result(EINVAL);
    }
    self->state = CM_CONNECTED;
    tell_peer(self, RDMA_CM_EVENT_ESTABLISHED, 0);
    return 0;
}

int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
    LOCKED;
    struct cm_id *self = (struct cm_id *) id;
    if (IBV_EVENT_COMM_EST != event || CM_ACCEPTED != self->state) {
        return cm_result(CM_CONNECTED == self->state ? EISCONN : EINVAL);
    }
    establish(self, NULL);
    return 0;
}

static int reject(struct cm_id *id, const void *data, uint8_t length)
{
    if (id->state < CM_CONNECTING || id->state > CM_ACCEPTED
        || 0 != set_private_data(id, data, length, REJECT_DATA)) {
        return EINVAL;
    }
    id->state = CM_FAILED;
    id->deadline = 0;
    tell_peer(id, RDMA_CM_EVENT_REJECTED, rejection(id, REJECTED_BY_PEER));
    return 0;
}

int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
    LOCKED;
    return cm_result(reject((struct cm_id *) id, private_data, private_data_len));
}

/* On RoCE the program's own queue pair stays as it is; on iWARP it ends with the connection. */
static void close_connection(struct cm_id *id)
{
    id->state = CM_DISCONNECTED;
    id->deadline = 0;
    struct qp *qp = is_iwarp(id) ? qp_find(id->own.param.qp_num) : NULL;
    if (NULL != qp && 0 != qp->route.dest_qpn) {
        wire_end_stream(qp->ibv.qp_num, true);
        qp_fail(qp);
    }
    cm_raise(id, RDMA_CM_EVENT_DISCONNECTED, 0, NULL);
}

static void disconnect(struct cm_id *id)
{
    close_connection(id);
    tell_peer(id, RDMA_CM_EVENT_DISCONNECTED, 0);
}

int rdma_disconnect(struct rdma_cm_id *id)
{
    LOCKED;
    struct cm_id *self = (struct cm_id *) id;
    if (CM_CONNECTED == self->state) {
        disconnect(self);
    }
    return cm_result(CM_DISCONNECTED == self->state ? 0 : EINVAL);
}

void cm_qp_closed(uint32_t qpn)
{
    FOR_EACH(struct cm_id, id, OBJECT_CM_ID)
    {
        if (CM_CONNECTED == id->state && qpn == id->own.param.qp_num) {
            id->state = CM_DISCONNECTED;
            cm_raise(id, RDMA_CM_EVENT_DISCONNECTED, 0, NULL);
            tell_peer(id, RDMA_CM_EVENT_DISCONNECTED, 0);
        }
    }
}

/* What destroying an id tells the peer. */
void cm_abandon(struct cm_id *id)
{
    if (CM_CONNECTING == id->state && is_iwarp(id)) {
        trace("destroy_id would wait for the answer to its connect");
    }
    if (NULL != id->listener) {
        shared_lock(&fabric->lock);
        id->listener->id = 0;
        shared_unlock(&fabric->lock);
    } else if (CM_CONNECTED == id->state) {
        disconnect(id);
    } else {
        reject(id, NULL, 0);
    }
    id->state = CM_FAILED;
    id->deadline = 0;
}

static void receive_request(struct cm_id *listener, const struct cm_message *request)
{
    struct cm_id *id = object_new(OBJECT_CM_ID, sizeof(*id));
    union ibv_gid local = cm_gid(&request->destination);
    cm_init_id(id, listener->rdma.channel, listener->rdma.context);
    if (0 != cm_attach(id, &local)) {
        give_up("the ranks of %s disagree on its addresses", model.host);
    }
    id->state = CM_REQUESTED;
    id->accepting = true;
    id->peer = *request;
    id->rdma.route.addr.src_sin6 = request->destination;
    id->rdma.route.addr.dst_sin6 = request->source;
    union ibv_gid remote = cm_gid(&request->source);
    cm_find_peer(id, &remote);
    cm_raise_request(id, listener);
}

/* A connector that gives up early knows only the listener, so it is found by its own name. */
static struct cm_id *addressee(uint32_t handle, const struct cm_message *message)
{
    struct cm_id *id = object_find(OBJECT_CM_ID, handle);
    if (NULL != id && NULL == id->listener) {
        return id;
    }
    FOR_EACH(struct cm_id, child, OBJECT_CM_ID)
    {
        if (child->accepting && message->process == child->peer.process
            && message->id == child->peer.id) {
            return child;
        }
    }
    return id;
}

/* The answer when nobody waits for a request or a reply any more. */
static void bounce(const struct cm_message *message)
{
    struct mail mail = {.type = MAIL_CM, .handle = message->id};
    mail.cm.event = RDMA_CM_EVENT_REJECTED;
    mail.cm.status = NO_LISTENER;
    mail_send(message->process, &mail);
}

void cm_receive(uint32_t handle, const struct cm_message *message)
{
    struct cm_id *id = addressee(handle, message);
    enum cm_state state = NULL == id ? CM_FAILED : id->state;
    enum rdma_cm_event_type event = message->event;
    if (RDMA_CM_EVENT_CONNECT_REQUEST == event && CM_LISTENING == state) {
        receive_request(id, message);
    } else if (RDMA_CM_EVENT_CONNECT_RESPONSE == event && CM_CONNECTING == state) {
        id->peer = *message;
        id->deadline = 0;
        if (is_iwarp(id)) {
            establish_iwarp(id);
        } else {
            id->state = CM_RESPONDED;
            cm_raise(id, event, 0, message);
        }
    } else if (RDMA_CM_EVENT_CONNECT_REQUEST == event || RDMA_CM_EVENT_CONNECT_RESPONSE == event) {
        bounce(message);
    } else if (RDMA_CM_EVENT_ESTABLISHED == event && CM_ACCEPTED == state) {
        establish(id, NULL);
    } else if (RDMA_CM_EVENT_REJECTED == event && state >= CM_CONNECTING && state <= CM_ACCEPTED) {
        id->state = CM_FAILED;
        id->deadline = 0;
        cm_raise(id, event, rejection(id, message->status), message);
    } else if (RDMA_CM_EVENT_ESTABLISHED != event && state >= CM_RESPONDED
               && state <= CM_CONNECTED) {
        close_connection(id);
    }
}

static uint64_t watch_peer(struct cm_id *id)
{
    if (id->state < CM_CONNECTING || id->state > CM_CONNECTED || 0 != id->deadline) {
        return NEVER;
    }
    bool reachable = NULL != id->peer_port && port_is_up(id->port) && port_is_up(id->peer_port);
    if (reachable && !process_is_alive(&fabric->processes[id->peer.process])) {
        cm_receive(id->own.id, &(struct cm_message){.event = RDMA_CM_EVENT_REJECTED,
                                                    .status = REJECTED_BY_PEER});
    } else if (!reachable && (CM_CONNECTING == id->state || CM_ACCEPTED == id->state)) {
        cm_time_out(id, RDMA_CM_EVENT_UNREACHABLE, UNANSWERED_MILLISECONDS);
    }
    return now() + PEER_CHECK;
}

uint64_t cm_run_timers(void)
{
    uint64_t next = NEVER;
    FOR_EACH(struct cm_id, id, OBJECT_CM_ID)
    {
        uint64_t check = watch_peer(id);
        if (0 != id->deadline && now() >= id->deadline) {
            id->deadline = 0;
            id->state = id->state >= CM_CONNECTING ? CM_FAILED : id->state;
            cm_raise(id, id->timeout_event, -ETIMEDOUT, NULL);
        }
        next = MIN(next, 0 != id->deadline ? id->deadline : check);
    }
    return next;
}

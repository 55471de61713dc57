/* The responder's side of a packet. The sender runs it, so the target may be asleep. */
#include "model.h"

static struct process *owner_of(const struct responder *responder)
{
    return &fabric->processes[responder->process];
}

static struct adapter *adapter_at(const struct responder *responder)
{
    return &fabric->adapters[responder->back.adapter];
}

static void land_earlier_writes(const struct responder *responder)
{
    if (model.faulty) {
        held_write_land(owner_of(responder), responder->device);
    }
}

static int lost(const struct route *route, const char *why)
{
    trace("a packet from QP %#x to QP %#x is lost: %s", route->source_qpn, route->dest_qpn, why);
    return PACKET_LOST;
}

static void tell_owner(const struct responder *responder, int type, enum ibv_event_type event)
{
    mail_send(responder->process,
              &(struct mail){.type = type, .handle = responder->qpn, .event = event});
}

/* An invalid request fails the queue pairs at both ends. */
static int refuse(struct responder *responder, enum ibv_wc_status status, const char *why)
{
    trace("QP %#x refuses a request: %s", responder->qpn, why);
    responder->state = IBV_QPS_ERR;
    tell_owner(responder, MAIL_QP_EVENT,
               IBV_WC_REM_ACCESS_ERR == status ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
    return status;
}

static const char *connection_obstacle(struct route *route, const struct responder *responder)
{
    const struct route *back = &responder->back;
    if (route->source_qpn != back->dest_qpn) {
        return "the peer is connected to another QP";
    }
    if (route->stale || back->stale) {
        return "a bond has failed over";
    }
    const char *obstacle = path_obstacle(route, back);
    if (NULL != obstacle) {
        return obstacle;
    }
    if (NULL != (obstacle = path_obstacle(back, route))) {
        trace("acknowledgements cannot return: %s", obstacle);
        return "the peer's address for this QP is wrong";
    }
    if (route->mtu != back->mtu) {
        broken_rule("mtu", "QP %#x has a path MTU of %d and its peer one of %d", route->source_qpn,
                    128 << route->mtu, 128 << back->mtu);
    }
    route->checked_epoch = responder->epoch;
    return NULL;
}

static const char *obstacle_to(struct route *route, const struct responder *responder,
                               const struct packet *packet)
{
    const struct port *to = route_port(&responder->back);
    if (!port_is_up(route_port(route)) || !port_is_up(to)) {
        return "a port is down";
    }
    if (route->type != responder->back.type) {
        return "the QPs are of different types";
    }
    if (IBV_QPT_UD == route->type) {
        if (packet->length > 128U << to->mtu) {
            return "it exceeds the peer's MTU";
        }
        return packet->key != responder->qkey ? "the qkeys differ"
                                              : path_obstacle(route, &responder->back);
    }
    bool is_checked = route->checked_epoch == responder->epoch
                      && !(model.faulty && (to->has_changed || route_port(route)->has_changed));
    const char *obstacle = is_checked ? NULL : connection_obstacle(route, responder);
    if (NULL == obstacle && KIND_IWARP != to->kind && route->psn != responder->expected_psn) {
        return "the PSN is not the expected one";
    }
    return obstacle;
}

static uint64_t receive_capacity(const struct responder *responder, const struct receive *receive)
{
    const struct receive_ring *ring = shared_at(responder->receives);
    uint64_t capacity = 0;
    for (const struct ibv_sge *sge = receive->sges; sge < receive->sges + receive->sge_count;
         sge++) {
        const char *why;
        if (0 != sge->length
            && NULL
                   == region_find(owner_of(responder), ring->pd, sge->lkey, sge->addr, sge->length,
                                  IBV_ACCESS_LOCAL_WRITE, &why)) {
            broken_rule("local-key", "a message met a receive on %s with lkey %#x: %s",
                        owner_of(responder)->host, sge->lkey, why);
        }
        capacity += sge->length;
    }
    return capacity;
}

static void consume_receive(const struct responder *responder)
{
    struct receive_ring *ring = shared_at(responder->receives);
    ring->consumed++;
    if (0 != ring->limit && NULL == receive_peek(ring, ring->limit - 1)) {
        ring->limit = 0;
        mail_send(responder->process, &(struct mail){.type = MAIL_SRQ_LIMIT, .handle = ring->srq});
    }
}

/* Puts a send's payload where the receiver will find it. Called with the CQ's producer lock. */
static bool place_message(const struct route *route, const struct responder *responder,
                          const struct receive *receive, const struct packet *packet,
                          struct completion *completion)
{
    uint8_t grh[GRH_SIZE];
    uint32_t header = completion->byte_len - packet->length;
    if (0 != header) {
        path_write_grh(route, packet->length, grh);
    }
    if (0 == completion->byte_len) {
        return true;
    }
    char *staged = NULL;
    if (completion->byte_len <= MIN(SMALL_TRANSFER, receive->sges[0].length)) {
        staged = cq_stage(shared_at(responder->cq), completion, completion->byte_len);
    }
    if (NULL == staged) {
        return remote_scatter(owner_of(responder), receive, 0 != header ? grh : NULL, packet);
    }
    if (0 != header) {
        memcpy(staged, grh, GRH_SIZE);
    }
    packet_gather(packet, staged + header);
    return true;
}

static int complete_receive(const struct route *route, struct responder *responder,
                            const struct receive *receive, const struct packet *packet)
{
    bool datagram = IBV_QPT_UD == route->type, send = packet->opcode >= IBV_WR_SEND;
    struct completion completion = {
        .opcode = send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
        .flags = (IBV_WR_SEND != packet->opcode ? IBV_WC_WITH_IMM : 0)
                 | (datagram && route->ah.is_global ? IBV_WC_GRH : 0),
        .sl = route->ah.sl,
        .wr_id = receive->wr_id,
        .qp = responder->qp,
        .target = receive->sges[0].addr,
        .byte_len = packet->length + (datagram ? GRH_SIZE : 0),
        .immediate = packet->immediate,
        .qp_num = responder->qpn,
        .src_qp = route->source_qpn,
        .slid = route_port(route)->lid,
    };
    land_earlier_writes(responder);
    int outcome = IBV_WC_SUCCESS;
    if (send && completion.byte_len > receive_capacity(responder, receive)) {
        completion.status = IBV_WC_LOC_LEN_ERR;
        outcome = refuse(responder, IBV_WC_REM_INV_REQ_ERR, "the receive buffer is too small");
    }
    struct completion_ring *cq = shared_at(responder->cq);
    shared_lock(&cq->producer_lock);
    if (send && IBV_WC_SUCCESS == outcome
        && !place_message(route, responder, receive, packet, &completion)) {
        outcome = PACKET_LOST;
    } else {
        consume_receive(responder);
        cq_push_locked(cq, &completion, packet->solicited);
    }
    shared_unlock(&cq->producer_lock);
    return outcome;
}

static int access_memory(struct responder *responder, const struct packet *packet)
{
    struct adapter *adapter = adapter_at(responder);
    unsigned access = IBV_ACCESS_REMOTE_WRITE;
    if (packet_fetches(packet)) {
        access = IBV_WR_RDMA_READ == packet->opcode ? IBV_ACCESS_REMOTE_READ
                                                    : IBV_ACCESS_REMOTE_ATOMIC;
        if (0 == responder->max_reads
            || (IBV_ACCESS_REMOTE_ATOMIC == access && !adapter->atomics)) {
            return refuse(responder, IBV_WC_REM_INV_REQ_ERR, "it serves no such operation");
        }
    }
    if (0 == (responder->access & access)) {
        return refuse(responder, IBV_WC_REM_ACCESS_ERR, "the QP lacks an access flag");
    }
    if (0 == packet->length) {
        return IBV_WC_SUCCESS;
    }
    const char *why;
    struct remote remote = {owner_of(responder), NULL, packet->remote_address};
    remote.region = region_find(remote.process, responder->pd, lkey_of_rkey(packet->key),
                                remote.address, packet->length, access, &why);
    if (NULL == remote.region) {
        return refuse(responder, IBV_WC_REM_ACCESS_ERR, why);
    }
    bool alive;
    if (IBV_ACCESS_REMOTE_WRITE == access
        && 0 != (remote.region->access & IBV_ACCESS_RELAXED_ORDERING)) {
        return relaxed_write(&remote, responder->device, packet) ? IBV_WC_SUCCESS : PACKET_LOST;
    }
    land_earlier_writes(responder);
    if (IBV_ACCESS_REMOTE_WRITE == access) {
        alive = remote_write(&remote, packet, adapter->in_order);
    } else if (IBV_ACCESS_REMOTE_READ == access) {
        alive = remote_read(&remote, packet);
    } else {
        alive = remote_atomic(&remote, packet, adapter);
    }
    return alive ? IBV_WC_SUCCESS : PACKET_LOST;
}

static int serve(const struct route *route, struct responder *responder,
                 const struct packet *packet)
{
    const struct adapter *adapter = adapter_at(responder);
    if (packet->length > adapter->max_msg_sz) {
        broken_rule("message-size", "%u bytes to %s on %s, which carries %u", packet->length,
                    adapter->name, adapter->host, adapter->max_msg_sz);
    }
    if (IBV_WR_RDMA_WRITE == packet->opcode || packet_fetches(packet)) {
        return access_memory(responder, packet);
    }
    const struct receive *receive = receive_peek(shared_at(responder->receives), 0);
    if (NULL == receive && IBV_QPT_UD == route->type) {
        return lost(route, "no receive is posted");
    }
    if (NULL == receive && !adapter->rnr) {
        broken_rule("no-receive", "a send found no receive at %s on %s, which has no RNR retry",
                    adapter->name, adapter->host);
    }
    if (NULL == receive) {
        return PACKET_NO_RECEIVE;
    }
    int outcome = packet->opcode < IBV_WR_SEND ? access_memory(responder, packet) : IBV_WC_SUCCESS;
    return IBV_WC_SUCCESS == outcome ? complete_receive(route, responder, receive, packet)
                                     : outcome;
}

static int receive_packet(struct route *route, struct responder *responder,
                          const struct packet *packet)
{
    if (responder->state < IBV_QPS_RTR) {
        lost(route, "the peer is not yet in RTR");
        return IBV_QPS_INIT == responder->state ? PACKET_TOO_EARLY : PACKET_LOST;
    }
    const char *obstacle = IBV_QPS_ERR == responder->state ? "the peer is in error"
                                                           : obstacle_to(route, responder, packet);
    if (NULL != obstacle) {
        return lost(route, obstacle);
    }
    if (!responder->heard) {
        responder->heard = true;
        responder->must_listen = false;
        if (IBV_QPS_RTR == responder->state && IBV_QPT_RC == route->type) {
            tell_owner(responder, MAIL_QP_EVENT, IBV_EVENT_COMM_EST);
        }
    }
    int outcome = serve(route, responder, packet);
    if (IBV_WC_SUCCESS == outcome) {
        route->psn = responder->expected_psn = (route->psn + 1) & PSN_MASK;
    }
    return outcome;
}

/* Returns the lock that it took, or NULL if the destination is gone. */
static pthread_mutex_t *lock_destination(const struct route *route)
{
    const struct responder *responder = &fabric->responders[route->dest_qpn % MAX_QPS];
    if (0 == route->dest_qpn || route->dest_qpn != responder->qpn) {
        return NULL;
    }
    pthread_mutex_t *lock = &owner_of(responder)->inbound[responder->device].lock;
    shared_lock(lock);
    if (route->dest_qpn != responder->qpn || !process_is_alive(owner_of(responder))) {
        shared_unlock(lock);
        return NULL;
    }
    return lock;
}

int deliver(struct route *route, const struct packet *packet)
{
    pthread_mutex_t *lock = lock_destination(route);
    if (NULL == lock) {
        return lost(route, "no such QP, or its process is gone");
    }
    int outcome = receive_packet(route, &fabric->responders[route->dest_qpn % MAX_QPS], packet);
    shared_unlock(lock);
    return outcome;
}

/* Ends the far side of an iWARP connection, if word can reach it. */
void responder_close(const struct route *route)
{
    struct responder *responder = &fabric->responders[route->dest_qpn % MAX_QPS];
    pthread_mutex_t *lock = lock_destination(route);
    if (NULL == lock) {
        return;
    }
    if (IBV_QPS_RTS == responder->state && route->source_qpn == responder->back.dest_qpn
        && port_is_up(route_port(route)) && port_is_up(route_port(&responder->back))) {
        responder->state = IBV_QPS_ERR;
        tell_owner(responder, MAIL_QP_CLOSED, IBV_EVENT_QP_FATAL);
    }
    shared_unlock(lock);
}

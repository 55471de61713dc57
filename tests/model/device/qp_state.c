/* The states of a queue pair, and the attributes that each step takes. */
#include "model.h"

enum {
    PLACE = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
    RC_LIVE = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER,
    UD_LIVE = IBV_QP_CUR_STATE | IBV_QP_QKEY,
};

static const struct {
    enum ibv_qp_type type;
    enum ibv_qp_state from, to;
    int required, optional;
} steps[] = {
    {IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, PLACE | IBV_QP_ACCESS_FLAGS, 0},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_INIT, 0, PLACE | IBV_QP_ACCESS_FLAGS},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR, RC_RTR, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS, RC_RTS, RC_LIVE},
    {IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, RC_LIVE},
    {IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, PLACE | IBV_QP_QKEY, 0},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_INIT, 0, PLACE | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, UD_LIVE},
    {IBV_QPT_UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, UD_LIVE},
};

static bool is_iwarp(const struct qp *qp)
{
    return KIND_IWARP == adapter_of(qp->ibv.context)->kind;
}

static bool step_is_valid(const struct qp *qp, enum ibv_qp_state from, enum ibv_qp_state to,
                          int mask)
{
    mask &= ~IBV_QP_STATE;
    if (IBV_QPS_RESET == to || IBV_QPS_ERR == to) {
        return 0 == mask;
    }
    /* Only rdma_cm can connect an iWARP queue pair. */
    if (is_iwarp(qp)) {
        return from <= to && to <= IBV_QPS_RTR && 0 == (mask & ~(PLACE | IBV_QP_ACCESS_FLAGS));
    }
    for (size_t i = 0; i < COUNT(steps); i++) {
        if (qp->ibv.qp_type == steps[i].type && from == steps[i].from && to == steps[i].to) {
            return steps[i].required == (mask & ~steps[i].optional);
        }
    }
    return false;
}

static struct ibv_qp_attr merge(struct ibv_qp_attr attr, const struct ibv_qp_attr *given, int mask)
{
#define TAKE(bit, field) attr.field = 0 != (mask & IBV_QP_##bit) ? given->field : attr.field
    TAKE(ACCESS_FLAGS, qp_access_flags), TAKE(PKEY_INDEX, pkey_index), TAKE(PORT, port_num);
    TAKE(QKEY, qkey), TAKE(AV, ah_attr), TAKE(PATH_MTU, path_mtu), TAKE(DEST_QPN, dest_qp_num);
    TAKE(RQ_PSN, rq_psn), TAKE(SQ_PSN, sq_psn), TAKE(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
    TAKE(MAX_QP_RD_ATOMIC, max_rd_atomic), TAKE(MIN_RNR_TIMER, min_rnr_timer);
    TAKE(TIMEOUT, timeout), TAKE(RETRY_CNT, retry_cnt), TAKE(RNR_RETRY, rnr_retry);
#undef TAKE
    return attr;
}

static int check_values(const struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    const struct port *port = port_of(qp->ibv.context, MAX(attr->port_num, is_iwarp(qp)));
    uint32_t max_reads = adapter_of(qp->ibv.context)->max_rd_atom;
    if (NULL == port || attr->pkey_index >= port->pkey_count || attr->max_rd_atomic > max_reads
        || attr->max_dest_rd_atomic > max_reads || attr->timeout > 31 || attr->min_rnr_timer > 31
        || attr->retry_cnt > 7 || attr->rnr_retry > 7) {
        return EINVAL;
    }
    if (0 != (attr->qkey & 0x80000000)) {
        return EPERM;
    }
    if (0 == (mask & IBV_QP_AV)) {
        return 0;
    }
    if (attr->ah_attr.port_num != attr->port_num || attr->path_mtu < IBV_MTU_256) {
        return EINVAL;
    }
    if (attr->path_mtu > port->mtu) {
        broken_rule("mtu", "QP %#x has a path MTU of %d on a port whose active MTU is %d",
                    qp->ibv.qp_num, 128 << attr->path_mtu, 128 << port->mtu);
    }
    int error = path_validate(qp->ibv.context, &attr->ah_attr);
    enum ibv_mtu carried
        = 0 == error && attr->ah_attr.is_global ? port->gids[attr->ah_attr.grh.sgid_index].mtu : 0;
    if (0 != carried && attr->path_mtu > carried) {
        broken_rule("mtu", "QP %#x has a path MTU of %d on an interface that carries %d",
                    qp->ibv.qp_num, 128 << attr->path_mtu, 128 << carried);
    }
    return error;
}

/* Shows the QP's attributes to senders. */
static void publish(struct qp *qp, enum ibv_qp_state state)
{
    const struct ibv_qp_attr *attr = &qp->attr;
    struct responder *responder = qp->responder;
    qp->route.port = MAX(1, attr->port_num);
    qp->route.pkey_index = attr->pkey_index;
    qp->route.ah = attr->ah_attr;
    qp->route.mtu = attr->path_mtu;
    qp->route.dest_qpn = attr->dest_qp_num;
    qp->route.checked_epoch = 0;
    shared_lock(inbound_lock(qp->ibv.context));
    if (responder->state < IBV_QPS_RTR) {
        responder->expected_psn = attr->rq_psn & PSN_MASK;
        responder->heard = false;
    }
    /* A peer may have failed the QP since the caller looked. */
    if (IBV_QPS_ERR != responder->state || IBV_QPS_RESET == state) {
        responder->state = state;
    }
    responder->epoch++;
    responder->back = qp->route;
    responder->access = attr->qp_access_flags;
    responder->qkey = attr->qkey;
    responder->max_reads = attr->max_dest_rd_atomic;
    responder->rnr_timer = attr->min_rnr_timer;
    shared_unlock(inbound_lock(qp->ibv.context));
}

/* On iWARP a queue pair takes its TCP connection, and so its peer, with it. */
static void hang_up(struct qp *qp)
{
    if (is_iwarp(qp) && 0 != qp->route.dest_qpn) {
        wire_end_stream(qp->ibv.qp_num, false);
        responder_close(&qp->route);
        cm_qp_closed(qp->ibv.qp_num);
    }
}

/* Enters the error state if need be, and flushes whatever is queued. */
void qp_fail(struct qp *qp)
{
    bool first = !qp->failed;
    qp->failed = true;
    if (first) {
        trace("QP %#x is in error", qp->ibv.qp_num);
        publish(qp, IBV_QPS_ERR);
        hang_up(qp);
    }
    send_queue_flush(qp);
    receive_queue_drain(qp, true);
    if (first && NULL != qp->ibv.srq && adapter_of(qp->ibv.context)->last_wqe) {
        async_event(qp->ibv.context, IBV_EVENT_QP_LAST_WQE_REACHED, qp);
    }
}

static void reset(struct qp *qp)
{
    if (!qp->failed) {
        hang_up(qp);
    }
    qp->attr = (struct ibv_qp_attr){.cap = qp->attr.cap};
    publish(qp, IBV_QPS_RESET);
    cq_forget_qp(qp->ibv.send_cq, qp);
    cq_forget_qp(qp->ibv.recv_cq, qp);
    receive_queue_drain(qp, false);
    qp->executed = qp->freed = qp->posted;
    qp->retry_at = qp->unheard_until = qp->timeouts = qp->rnr_waits = 0;
    qp->failed = false;
}

static void trace_connection(const struct qp *qp)
{
    const struct ibv_qp_attr *attr = &qp->attr;
    const struct ibv_ah_attr *ah = &attr->ah_attr;
    trace("connect_qp qp=%#x device=%s port=%u peer=%#x mtu=%d pkey=%#x dlid=%u sl=%u grh=%u "
          "gid_index=%u traffic_class=%u timeout=%u retry_count=%u rnr_retry=%u reads=%u",
          qp->ibv.qp_num, qp->ibv.context->device->name, qp->route.port, attr->dest_qp_num,
          128 << attr->path_mtu, route_port(&qp->route)->pkeys[attr->pkey_index], ah->dlid, ah->sl,
          ah->is_global, ah->grh.sgid_index, ah->grh.traffic_class, attr->timeout, attr->retry_cnt,
          attr->rnr_retry, attr->max_rd_atomic);
}

int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    enum ibv_qp_state from = qp->responder->state;
    enum ibv_qp_state to = 0 != (mask & IBV_QP_STATE) ? attr->qp_state : from;
    if (is_iwarp(qp) && 0 == mask) {
        return 0;
    }
    if (!step_is_valid(qp, from, to, mask)) {
        trace("QP %#x cannot go from state %d to %d with mask %#x", qp->ibv.qp_num, from, to, mask);
        return EINVAL;
    }
    if (IBV_QPS_RESET == to) {
        reset(qp);
    } else if (IBV_QPS_ERR == to) {
        qp_fail(qp);
    } else {
        struct ibv_qp_attr merged = merge(qp->attr, attr, mask);
        int error = check_values(qp, &merged, mask);
        if (0 != error) {
            trace("QP %#x refuses its attributes for state %d: %s", qp->ibv.qp_num, to,
                  strerror(error));
            return error;
        }
        qp->attr = merged;
        publish(qp, to);
    }
    if (0 != (mask & IBV_QP_SQ_PSN) && IBV_QPT_RC == qp->ibv.qp_type) {
        qp->route.psn = attr->sq_psn & PSN_MASK;
        trace_connection(qp);
    }
    qp->ibv.state = to;
    return 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    LOCKED;
    int error
        = adapter_of(qp->context)->failed ? EIO : qp_modify((struct qp *) qp, attr, attr_mask);
    return 0 == error ? 0 : (errno = error);
}

void qp_connect_iwarp(struct qp *qp, const struct ibv_qp_attr *attr, bool accepting)
{
    qp->attr = merge(qp->attr, attr, PLACE | IBV_QP_ACCESS_FLAGS | RC_RTR | RC_RTS);
    qp->responder->must_listen = qp->has_accepted = accepting;
    publish(qp, IBV_QPS_RTS);
    trace_connection(qp);
    if (qp->failed) {
        hang_up(qp);
    }
}

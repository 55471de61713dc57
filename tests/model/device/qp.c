/* Creating, querying and destroying queue pairs. */
#include "model.h"

struct qp *qp_find(uint32_t qpn)
{
    const struct responder *responder = &fabric->responders[qpn % MAX_QPS];
    return 0 != qpn && qpn == responder->qpn && model.process == responder->process ? responder->qp
                                                                                    : NULL;
}

static int check_request(const struct device *device, const struct ibv_qp_init_attr *init)
{
    const struct adapter *adapter = device->adapter;
    const struct ibv_qp_cap *cap = &init->cap;
    if (!(IBV_QPT_RC == init->qp_type && adapter->rc)
        && !(IBV_QPT_UD == init->qp_type && adapter->ud)) {
        return EOPNOTSUPP;
    }
    bool takes_any_inline = adapter->inline_clamped || adapter->inline_ignored;
    if (NULL == init->send_cq || NULL == init->recv_cq || cap->max_send_wr > adapter->max_qp_wr
        || cap->max_send_sge > adapter->max_sge
        || (cap->max_inline_data > adapter->max_inline && !takes_any_inline)
        || (NULL == init->srq
            && (cap->max_recv_wr > adapter->max_qp_wr || cap->max_recv_sge > adapter->max_sge))) {
        return EINVAL;
    }
    return device->qps >= adapter->max_qp ? ENOMEM : 0;
}

/* Numbers have 24 bits, and are not reused soon. */
static void claim_responder(struct qp *qp)
{
    shared_lock(&fabric->lock);
    uint32_t qpn = 0;
    for (unsigned tried = 0; 0 == qpn || 0 != qp->responder->qpn; tried++) {
        if (tried > MAX_QPS) {
            give_up("a fabric has %d queue pairs at most", MAX_QPS);
        }
        qpn = MAX_QPS + fabric->qpn_counter++ % (0xffffff - MAX_QPS);
        qp->responder = &fabric->responders[qpn % MAX_QPS];
    }
    struct responder *responder = qp->responder;
    responder->state = IBV_QPS_RESET;
    responder->must_listen = false;
    responder->process = model.process;
    responder->device = device_of(qp->ibv.context)->index;
    responder->pd = qp->ibv.pd->handle;
    responder->receives = shared_offset(qp->receives->ring);
    responder->cq = shared_offset(((struct cq *) qp->ibv.recv_cq)->ring);
    responder->qp = qp;
    responder->qpn = qp->ibv.qp_num = qpn;
    shared_unlock(&fabric->lock);
}

static void count_users(const struct ibv_qp *qp, int change)
{
    object_of(qp->pd)->users += change;
    object_of(qp->send_cq)->users += change;
    object_of(qp->recv_cq)->users += change;
    if (NULL != qp->srq) {
        object_of(qp->srq)->users += change;
    }
    device_of(qp->context)->qps += change;
    model.counts.qps += change;
    model.counts.qps_peak = MAX(model.counts.qps_peak, model.counts.qps);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    take_time("qp", pd->context, 0);
    LOCKED;
    const struct adapter *adapter = adapter_of(pd->context);
    int error = check_request(device_of(pd->context), qp_init_attr);
    if (0 != error) {
        return fail_with(error);
    }
    struct ibv_qp_cap *cap = &qp_init_attr->cap;
    struct srq *srq = (struct srq *) qp_init_attr->srq;
    cap->max_send_sge = MAX(1, cap->max_send_sge);
    cap->max_recv_sge = NULL == srq ? MAX(1, cap->max_recv_sge) : 0;
    cap->max_recv_wr = NULL == srq ? cap->max_recv_wr : 0;
    struct qp *qp
        = object_create(OBJECT_QP, sizeof(*qp), pd->context, qp_bytes(adapter, qp_init_attr));
    if (NULL == qp) {
        return NULL;
    }
    cap->max_inline_data = inline_granted(adapter, qp_init_attr);
    qp->ibv = (struct ibv_qp){.context = pd->context,
                              .qp_context = qp_init_attr->qp_context,
                              .pd = pd,
                              .send_cq = qp_init_attr->send_cq,
                              .recv_cq = qp_init_attr->recv_cq,
                              .srq = qp_init_attr->srq,
                              .handle = object_of(qp)->handle,
                              .qp_type = qp_init_attr->qp_type};
    qp->attr.cap = *cap;
    qp->signal_all = qp_init_attr->sq_sig_all;
    /* On iWARP a write's completion can free its own place and that of an unfinished read. */
    bool iwarp = KIND_IWARP == adapter->kind;
    qp->request_mask = power_of_two(cap->max_send_wr + 2 * iwarp) - 1;
    qp->requests = allocate((qp->request_mask + 1) * sizeof(struct request));
    qp->inline_flag = adapter->inline_ignored ? 0 : IBV_SEND_INLINE;
    qp->inline_data = allocate(
        0 == qp->inline_flag ? 0 : (size_t) (qp->request_mask + 1) * cap->max_inline_data);
    qp->receives = NULL == srq ? &qp->own_receives : &srq->queue;
    if (NULL == srq) {
        receive_queue_init(qp->receives, pd, cap->max_recv_wr, cap->max_recv_sge);
    }
    claim_responder(qp);
    qp->route = (struct route){.adapter = adapter - fabric->adapters,
                               .port = 1,
                               .source_qpn = qp->ibv.qp_num,
                               .type = qp->ibv.qp_type};
    count_users(&qp->ibv, 1);
    bool rc = IBV_QPT_RC == qp->ibv.qp_type;
    ++*(rc ? &model.counts.rc_qps : &model.counts.ud_qps);
    trace("create_qp qp=%#x device=%s type=%s send_depth=%u receive_depth=%u inline=%u srq=%d",
          qp->ibv.qp_num, pd->context->device->name, rc ? "rc" : "ud", cap->max_send_wr,
          cap->max_recv_wr, cap->max_inline_data, NULL != srq);
    return &qp->ibv;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    LOCKED;
    struct qp *self = (struct qp *) qp;
    trace("destroy_qp qp=%#x", qp->qp_num);
    wire_end_stream(qp->qp_num, true);
    qp_modify(self, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
    events_forget(&((struct context *) qp->context)->events, qp);
    shared_lock(inbound_lock(qp->context));
    self->responder->qpn = 0;
    shared_unlock(inbound_lock(qp->context));
    if (NULL == qp->srq) {
        receive_queue_release(self->receives);
    }
    count_users(qp, -1);
    free(self->requests);
    free(self->inline_data);
    object_destroy(qp);
    return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, __attribute__((unused)) int attr_mask,
                 struct ibv_qp_init_attr *init_attr)
{
    LOCKED;
    const struct qp *self = (struct qp *) qp;
    *attr = self->attr;
    qp->state = attr->qp_state = attr->cur_qp_state = self->responder->state;
    *init_attr = (struct ibv_qp_init_attr){qp->qp_context, qp->send_cq, qp->recv_cq,     qp->srq,
                                           attr->cap,      qp->qp_type, self->signal_all};
    return 0;
}

EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
    return 0 == flags && IBV_WR_RDMA_WRITE == op && adapter_of(qp->context)->in_order
           && IBV_QPS_RTS == ((struct qp *) qp)->responder->state;
}

/* The real library would take our objects for its own in these calls. */
struct ibv_qp_ex *ibv_qp_to_qp_ex(__attribute__((unused)) struct ibv_qp *qp)
{
    return fail_with(EOPNOTSUPP);
}

int ibv_attach_mcast(__attribute__((unused)) struct ibv_qp *qp,
                     __attribute__((unused)) const union ibv_gid *gid,
                     __attribute__((unused)) uint16_t lid)
{
    return errno = EOPNOTSUPP;
}

/* Receive queues, of one QP or shared. */
#include "model.h"

void receive_queue_init(struct receive_queue *queue, const struct ibv_pd *pd, uint32_t depth,
                        uint32_t max_sge)
{
    *queue = (struct receive_queue){
        .depth = depth, .max_sge = max_sge, .mask = power_of_two(depth) - 1};
    queue->entries = shared_alloc((queue->mask + 1) * sizeof(struct receive));
    queue->ring = shared_alloc(sizeof(*queue->ring));
    *queue->ring = (struct receive_ring){
        .entries = shared_offset(queue->entries), .mask = queue->mask, .pd = pd->handle};
}

void receive_queue_release(struct receive_queue *queue)
{
    shared_free(queue->entries, (queue->mask + 1) * sizeof(struct receive));
    shared_free(queue->ring, sizeof(*queue->ring));
}

struct receive *receive_peek(const struct receive_ring *ring, uint32_t ahead)
{
    uint32_t position = ring->consumed + ahead;
    struct receive *receive = (struct receive *) shared_at(ring->entries) + (position & ring->mask);
    return position + 1 == receive->sequence ? receive : NULL;
}

/* Empties the QP's own queue, which no sender can reach any more. An SRQ keeps its receives. */
void receive_queue_drain(struct qp *qp, bool complete)
{
    struct receive_queue *queue = qp->receives;
    for (const struct receive *receive;
         NULL == qp->ibv.srq && NULL != (receive = receive_peek(queue->ring, 0));) {
        if (complete) {
            cq_push(qp->ibv.recv_cq, &(struct completion){.status = IBV_WC_WR_FLUSH_ERR,
                                                          .opcode = IBV_WC_RECV,
                                                          .wr_id = receive->wr_id,
                                                          .qp = qp,
                                                          .qp_num = qp->ibv.qp_num});
        } else {
            queue->freed++;
        }
        queue->ring->consumed++;
    }
}

/* An adapter looks at the keys only when a message arrives. */
static void post(struct receive_queue *queue, const struct ibv_recv_wr *wr)
{
    for (; NULL != wr; wr = wr->next) {
        if (queue->posted - queue->freed >= queue->depth) {
            broken_rule("receive-queue-full",
                        "the queue has %u receives whose completions were not polled",
                        queue->depth);
        }
        if ((uint32_t) wr->num_sge > queue->max_sge) {
            broken_rule("sge-count", "a receive has %d SGEs; the queue takes %u", wr->num_sge,
                        queue->max_sge);
        }
        struct receive *receive = &queue->entries[queue->posted & queue->mask];
        receive->wr_id = wr->wr_id;
        receive->sge_count = wr->num_sge;
        for (int i = 0; i < wr->num_sge; i++) {
            receive->sges[i] = wr->sg_list[i];
        }
        atomic_store_explicit(&receive->sequence, ++queue->posted, memory_order_release);
    }
}

int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    LOCKED;
    struct qp *self = (struct qp *) qp;
    int state = self->responder->state;
    if (NULL != qp->srq || IBV_QPS_RESET == state) {
        broken_rule("qp-state", "a receive was posted to QP %#x, which %s", qp->qp_num,
                    NULL != qp->srq ? "has an SRQ" : "is in RESET");
    }
    if (IBV_QPS_ERR == state && !adapter_of(qp->context)->post_in_error) {
        *bad = wr;
        return refusal(qp->context);
    }
    post(self->receives, wr);
    if (IBV_QPS_ERR == state) {
        qp_fail(self);
    }
    return 0;
}

int post_srq_receive(struct ibv_srq *srq, struct ibv_recv_wr *wr,
                     __attribute__((unused)) struct ibv_recv_wr **bad)
{
    LOCKED;
    post(&((struct srq *) srq)->queue, wr);
    return 0;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    LOCKED;
    const struct adapter *adapter = adapter_of(pd->context);
    struct ibv_srq_attr *attr = &srq_init_attr->attr;
    if (!adapter->srq) {
        return fail_with(EOPNOTSUPP);
    }
    if (attr->max_wr < 1 || attr->max_wr > adapter->max_srq_wr
        || attr->max_sge > adapter->max_sge) {
        return fail_with(EINVAL);
    }
    attr->max_sge = MAX(1, attr->max_sge);
    size_t pinned = srq_bytes(adapter, attr);
    struct srq *srq = object_create(OBJECT_SRQ, sizeof(*srq), pd->context, pinned);
    if (NULL == srq) {
        return NULL;
    }
    srq->ibv = (struct ibv_srq){.context = pd->context,
                                .srq_context = srq_init_attr->srq_context,
                                .pd = pd,
                                .handle = object_of(srq)->handle};
    receive_queue_init(&srq->queue, pd, attr->max_wr, attr->max_sge);
    srq->queue.ring->srq = srq->ibv.handle;
    object_of(pd)->users++;
    return &srq->ibv;
}

/* Only the limit can change: no profile resizes an SRQ. */
int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
    const struct receive_queue *queue = &((struct srq *) srq)->queue;
    if (IBV_SRQ_LIMIT != srq_attr_mask || srq_attr->srq_limit > queue->depth) {
        return errno = EINVAL;
    }
    shared_lock(inbound_lock(srq->context));
    queue->ring->limit = srq_attr->srq_limit;
    shared_unlock(inbound_lock(srq->context));
    return 0;
}

int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
    const struct receive_queue *queue = &((struct srq *) srq)->queue;
    *srq_attr = (struct ibv_srq_attr){queue->depth, queue->max_sge, queue->ring->limit};
    return 0;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
    LOCKED;
    if (0 != object_of(srq)->users) {
        return errno = EBUSY;
    }
    events_forget(&((struct context *) srq->context)->events, srq);
    receive_queue_release(&((struct srq *) srq)->queue);
    object_of(srq->pd)->users--;
    object_destroy(srq);
    return 0;
}

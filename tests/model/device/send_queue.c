/* The requester: works through a send queue, with retries, faults and completions. */
#include "model.h"

enum {
    ENDLESS_RNR_RETRY = 7,
    IWARP_BUFFER = 256 * 1024, /* larger requests complete on arrival */
    IWARP_DELAY = 100 * 1000,  /* nanoseconds from local completion to arrival */
};

static const char *op_name(const struct packet *packet)
{
    static const char *const names[]
        = {"write", "write", "send", "send", "read", "atomic", "atomic"};
    return names[packet->opcode];
}

static const struct effect *fault(const struct qp *qp, enum fault_kind kind,
                                  const struct packet *packet)
{
    return model.faulty
               ? fault_fires(kind, op_name(packet), adapter_of(qp->ibv.context), qp->route.port)
               : NULL;
}

static void finish(struct request *request, enum ibv_wc_status status)
{
    request->done = true;
    request->status = status;
}

void send_datagram(struct qp *qp, struct request *request, const struct ibv_send_wr *wr)
{
    struct packet *packet = &request->packet;
    struct route route = qp->route;
    route.ah = ((const struct ah *) wr->wr.ud.ah)->attr;
    route.dest_qpn = wr->wr.ud.remote_qpn;
    if (qp->ibv.pd != wr->wr.ud.ah->pd || route.port != route.ah.port_num) {
        broken_rule("address-handle", "QP %#x was given the handle of another PD or port",
                    qp->ibv.qp_num);
    }
    packet->key = 0 != (wr->wr.ud.remote_qkey & 0x80000000) ? qp->attr.qkey : wr->wr.ud.remote_qkey;
    finish(request, IBV_WC_SUCCESS);
    fault(qp, FAULT_PORT_DOWN, packet);
    if (IBV_QPS_ERR == qp->responder->state || NULL != fault(qp, FAULT_UD_DROP, packet)) {
        return;
    }
    if (NULL != fault(qp, FAULT_UD_DOUBLE, packet)) {
        deliver(&route, packet);
    }
    const struct effect *late = fault(qp, FAULT_UD_LATE, packet);
    if (NULL != late) {
        wire_send(&route, packet, late->duration);
    } else {
        deliver(&route, packet);
    }
}

void send_queue_wait(struct qp *qp, uint64_t until)
{
    qp->retry_at = until;
    adapter_schedule(until);
}

static void inject_faults(struct qp *qp, struct request *request)
{
    struct packet *packet = &request->packet;
    fault(qp, FAULT_PORT_DOWN, packet);
    const struct effect *slow
        = packet->opcode < IBV_WR_SEND ? fault(qp, FAULT_WRITE_LATE, packet) : NULL;
    packet->pause = NULL == slow ? 0 : slow->duration;
    const struct effect *held
        = packet->opcode < IBV_WR_SEND ? fault(qp, FAULT_WRITE_HELD, packet) : NULL;
    packet->hold = NULL == held ? 0 : held->duration;
    const struct effect *unheard
        = 0 == qp->executed && request == request_at(qp, 0) && !qp->has_accepted
              ? fault(qp, FAULT_UNHEARD, packet)
              : NULL;
    if (NULL != unheard) {
        qp->unheard_until = now() + unheard->duration;
    }
    const struct effect *failure = fault(qp, FAULT_QP_FAIL, packet);
    if (NULL == failure) {
        return;
    }
    if (FATE_LOST != failure->fate) {
        wire_end_stream(qp->ibv.qp_num, true);
    }
    if (FATE_LATE == failure->fate && !packet_fetches(packet)) {
        wire_send(&qp->route, packet, failure->duration);
    } else if (FATE_LOST != failure->fate) {
        deliver(&qp->route, packet);
    }
    finish(request, failure->status);
}

static void check_read_depth(const struct qp *qp)
{
    const struct responder *peer = &fabric->responders[qp->route.dest_qpn % MAX_QPS];
    if (0 == qp->attr.max_rd_atomic) {
        broken_rule("read-depth", "QP %#x reads, but its max_rd_atomic is 0", qp->ibv.qp_num);
    }
    if (IBV_QPS_RTR > peer->state || IBV_QPS_RTS < peer->state || qp->route.dest_qpn != peer->qpn
        || qp->attr.max_rd_atomic <= peer->max_reads) {
        return;
    }
    unsigned reads = 0;
    for (uint64_t i = qp->freed; i < qp->posted; i++) {
        reads += packet_fetches(&request_at(qp, i)->packet);
    }
    if (reads > peer->max_reads && 0 != peer->max_reads) {
        broken_rule("read-depth", "QP %#x has %u reads in flight; the responder takes %u",
                    qp->ibv.qp_num, MIN(reads, qp->attr.max_rd_atomic), peer->max_reads);
    }
}

static int transmit(struct qp *qp, const struct request *request)
{
    const struct packet *packet = &request->packet;
    if (packet_fetches(packet)) {
        check_read_depth(qp);
    }
    if (KIND_IWARP == route_port(&qp->route)->kind && !model.fast) {
        if (!packet_fetches(packet) && packet->length <= IWARP_BUFFER) {
            wire_stream(qp, request, IWARP_DELAY);
            return IBV_WC_SUCCESS;
        }
        if (!wire_end_stream(qp->ibv.qp_num, true)) {
            return IBV_WC_RETRY_EXC_ERR;
        }
    }
    return deliver(&qp->route, packet);
}

/* The specification's table: 0.01 ms for code 1, alternately times 1.5 and 4/3, and 0 is 32. */
static uint64_t rnr_delay(const struct qp *qp)
{
    unsigned code = fabric->responders[qp->route.dest_qpn % MAX_QPS].rnr_timer;
    code = 0 == code ? 32 : code;
    return 1 == code ? 10000 : (uint64_t) (0 == code % 2 ? 10000 : 15000) << (code / 2);
}

/* A requester does not wait for an answer, so all that follows a refused request goes again too. */
static void count_retry(const struct qp *qp)
{
    model.counts.rnr_waits++;
    for (uint64_t i = qp->executed; i != qp->posted; i++) {
        const struct packet *packet = &request_at(qp, i)->packet;
        model.counts.rnr_bytes += packet_fetches(packet) ? 0 : packet->length;
    }
}

/* Tries a request once. Returns how long to wait, if it is not done. */
static uint64_t attempt(struct qp *qp, struct request *request)
{
    if (!model.fast || request->started) {
        request_check_buffers(qp, request);
    }
    if (!request->started && model.faulty) {
        inject_faults(qp, request);
    }
    request->started = true;
    if (request->done) {
        return 0;
    }
    if (model.faulty && adapter_of(qp->ibv.context)->failed) {
        return 1000 * MILLISECOND; /* nothing is left to report a failure */
    }
    if (0 != qp->unheard_until) {
        return MILLISECOND;
    }
    int outcome = transmit(qp, request);
    if (outcome >= 0) {
        qp->timeouts = qp->rnr_waits = 0;
        finish(request, outcome);
        return 0;
    }
    if (PACKET_NO_RECEIVE == outcome) {
        count_retry(qp);
        if (ENDLESS_RNR_RETRY != qp->attr.rnr_retry && qp->rnr_waits++ >= qp->attr.rnr_retry) {
            finish(request, IBV_WC_RNR_RETRY_EXC_ERR);
        }
        return rnr_delay(qp);
    }
    if (0 == qp->attr.timeout) {
        return 100 * MILLISECOND;
    }
    if (qp->timeouts++ > qp->attr.retry_cnt) {
        finish(request, IBV_WC_RETRY_EXC_ERR);
    }
    /* A peer that is still connecting runs in real time, so it gets the real timeout. */
    return (UINT64_C(4096) << qp->attr.timeout) / (PACKET_LOST == outcome ? model.speedup : 1);
}

static void report(struct qp *qp, uint64_t position, enum ibv_wc_status status)
{
    static const enum ibv_wc_opcode opcodes[]
        = {IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_SEND,     IBV_WC_SEND,
           IBV_WC_RDMA_READ,  IBV_WC_COMP_SWAP,  IBV_WC_FETCH_ADD};
    struct request *request = request_at(qp, position);
    if (!request->reported && (request->signalled || IBV_WC_SUCCESS != status)) {
        request->reported = true;
        cq_push(qp->ibv.send_cq, &(struct completion){.status = status,
                                                      .opcode = opcodes[request->packet.opcode],
                                                      .wr_id = request->wr_id,
                                                      .qp = qp,
                                                      .target = position + 1,
                                                      .byte_len = request->packet.length,
                                                      .qp_num = qp->ibv.qp_num});
    }
}

/* Lets an unfenced write pass the read before it, as an adapter may. Soft-iWARP even completes it
 * first; then this returns true, and the read has to wait. */
static bool overtake(struct qp *qp, const struct request *read)
{
    struct request *next = request_at(qp, qp->executed + 1);
    if (model.fast || IBV_WR_RDMA_READ != read->packet.opcode || read->started
        || qp->executed + 1 == qp->posted || IBV_WR_RDMA_WRITE != next->packet.opcode
        || next->fenced || next->started) {
        return false;
    }
    attempt(qp, next);
    if (KIND_IWARP != route_port(&qp->route)->kind || !next->done
        || IBV_WC_SUCCESS != next->status) {
        return false;
    }
    report(qp, qp->executed + 1, IBV_WC_SUCCESS);
    return true;
}

void send_queue_flush(struct qp *qp)
{
    qp->retry_at = 0;
    while (qp->executed != qp->posted) {
        report(qp, qp->executed++, IBV_WC_WR_FLUSH_ERR);
    }
}

void send_queue_run(struct qp *qp)
{
    qp->retry_at = 0;
    while (qp->executed != qp->posted) {
        struct request *request = request_at(qp, qp->executed);
        if (IBV_QPS_ERR == qp->responder->state) {
            qp_fail(qp);
            return;
        }
        if (!request->done) {
            uint64_t delay = overtake(qp, request) ? IWARP_DELAY : attempt(qp, request);
            if (!request->done) {
                send_queue_wait(qp, now() + delay);
                return;
            }
        }
        report(qp, qp->executed++, request->status);
        if (IBV_WC_SUCCESS != request->status) {
            trace("QP %#x: a %s ended with status %d", qp->ibv.qp_num, op_name(&request->packet),
                  request->status);
            qp_fail(qp);
        }
    }
}

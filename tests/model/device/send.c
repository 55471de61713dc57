/* Posting to a send queue, and the rules that a request must keep. */
#include "model.h"

/* How much of each end of a buffer is watched for early reuse. */
#define CHECKED_BYTES 128

struct request *request_at(const struct qp *qp, uint64_t position)
{
    return &qp->requests[position & qp->request_mask];
}

bool packet_fetches(const struct packet *packet)
{
    return packet->opcode >= IBV_WR_RDMA_READ;
}

static uint64_t checksum(const struct packet *packet)
{
    uint64_t hash = 1;
    for (const struct ibv_sge *sge = packet->sges; sge < packet->sges + packet->sge_count; sge++) {
        uint32_t length = MIN(sge->length, CHECKED_BYTES);
        hash = hash_bytes(hash, pointer(sge->addr), length);
        hash = hash_bytes(hash, pointer(sge->addr + sge->length - length), length);
    }
    return hash;
}

static uint32_t check_keys(const struct qp *qp, const struct packet *packet)
{
    unsigned access = packet_fetches(packet) ? IBV_ACCESS_LOCAL_WRITE : 0;
    if (0 != access && KIND_IWARP == adapter_of(qp->ibv.context)->kind) {
        access |= IBV_ACCESS_REMOTE_WRITE;
    }
    return sges_check(qp->ibv.pd, packet->sges, packet->sge_count, access);
}

/* For a request that the adapter reaches some time after it was posted. */
void request_check_buffers(const struct qp *qp, const struct request *request)
{
    if (request->is_inline) {
        return;
    }
    check_keys(qp, &request->packet);
    if (0 != request->checksum && request->checksum != checksum(&request->packet)) {
        broken_rule("buffer-reused", "the buffer at %p changed before its request completed",
                    pointer(request->packet.sges[0].addr));
    }
}

static void check_opcode(const struct qp *qp, const struct ibv_send_wr *wr)
{
    const struct adapter *adapter = adapter_of(qp->ibv.context);
    bool rc = IBV_QPT_RC == qp->ibv.qp_type, supported = false;
    switch (wr->opcode) {
    case IBV_WR_SEND:
        return;
    case IBV_WR_SEND_WITH_IMM:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        supported = adapter->immediate && (rc || IBV_WR_SEND_WITH_IMM == wr->opcode);
        break;
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_READ:
        supported = rc;
        break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        supported = rc && adapter->atomics;
        break;
    default:
        break;
    }
    if (!supported) {
        broken_rule("opcode", "QP %#x of %s has no opcode %d", qp->ibv.qp_num, adapter->name,
                    wr->opcode);
    }
}

static void check_request(const struct qp *qp, const struct ibv_send_wr *wr)
{
    const struct ibv_qp_cap *cap = &qp->attr.cap;
    if (qp->posted - qp->freed >= cap->max_send_wr) {
        broken_rule("send-queue-full", "QP %#x has %u requests that no polled completion has freed",
                    qp->ibv.qp_num, cap->max_send_wr);
    }
    check_opcode(qp, wr);
    uint32_t max_sge = cap->max_send_sge;
    if (IBV_WR_RDMA_READ == wr->opcode) {
        max_sge = MIN(max_sge, adapter_of(qp->ibv.context)->max_sge_rd);
    }
    if ((uint32_t) wr->num_sge > max_sge) {
        broken_rule("sge-count", "a request has %d SGEs; QP %#x takes %u for its opcode",
                    wr->num_sge, qp->ibv.qp_num, max_sge);
    }
}

static void take_inline(struct qp *qp, struct packet *packet)
{
    uint32_t limit = qp->attr.cap.max_inline_data;
    uint64_t length = 0;
    for (int i = 0; i < packet->sge_count; i++) {
        length += packet->sges[i].length;
    }
    if (length > limit || packet_fetches(packet)) {
        broken_rule("inline",
                    "QP %#x takes %u bytes inline, for sends and writes; not %llu for "
                    "opcode %d",
                    qp->ibv.qp_num, limit, (unsigned long long) length, packet->opcode);
    }
    char *copy = qp->inline_data + (qp->posted & qp->request_mask) * limit;
    packet_gather(packet, copy);
    packet->sges[0] = (struct ibv_sge){.addr = (uintptr_t) copy, .length = length};
    packet->sge_count = 1;
    packet->length = length;
}

static void fill_packet(struct packet *packet, const struct ibv_send_wr *wr)
{
    bool atomic = wr->opcode > IBV_WR_RDMA_READ;
    packet->opcode = wr->opcode;
    packet->immediate = wr->imm_data;
    packet->key = atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey;
    packet->remote_address = wr->wr.rdma.remote_addr;
    packet->compare_add = wr->wr.atomic.compare_add;
    packet->swap = wr->wr.atomic.swap;
    packet->pause = packet->hold = 0;
    packet->solicited = 0 != (wr->send_flags & IBV_SEND_SOLICITED);
    packet->sge_count = wr->num_sge;
    for (int i = 0; i < wr->num_sge; i++) {
        packet->sges[i] = wr->sg_list[i];
    }
}

static void check_length(const struct qp *qp, const struct packet *packet)
{
    uint32_t limit = IBV_QPT_UD == qp->ibv.qp_type ? 128U << route_port(&qp->route)->mtu
                                                   : adapter_of(qp->ibv.context)->max_msg_sz;
    if (packet->length > limit) {
        broken_rule("message-size", "%u bytes on QP %#x, which carries %u", packet->length,
                    qp->ibv.qp_num, limit);
    }
    if (packet->opcode > IBV_WR_RDMA_READ
        && (8 != packet->length || 1 != packet->sge_count || 0 != packet->remote_address % 8)) {
        broken_rule("atomic", "an atomic needs one buffer of 8 bytes and an aligned target");
    }
}

static void count(const struct packet *packet)
{
    uint64_t *counts[]
        = {&model.counts.writes, &model.counts.writes,  &model.counts.sends,  &model.counts.sends,
           &model.counts.reads,  &model.counts.atomics, &model.counts.atomics};
    ++*counts[packet->opcode];
    model.counts.work_requests++;
    model.counts.bytes += packet->length;
}

static void enqueue(struct qp *qp, const struct ibv_send_wr *wr)
{
    check_request(qp, wr);
    struct request *request = request_at(qp, qp->posted);
    struct packet *packet = &request->packet;
    fill_packet(packet, wr);
    request->wr_id = wr->wr_id;
    request->signalled = qp->signal_all || 0 != (wr->send_flags & IBV_SEND_SIGNALED);
    request->fenced = 0 != (wr->send_flags & IBV_SEND_FENCE);
    request->is_inline = 0 != (wr->send_flags & qp->inline_flag);
    request->started = request->done = request->reported = false;
    if (request->is_inline) {
        take_inline(qp, packet);
    } else {
        packet->length = check_keys(qp, packet);
    }
    check_length(qp, packet);
    count(packet);
    qp->posted++;
    request->checksum = 0;
    if (IBV_QPT_UD == qp->ibv.qp_type) {
        send_datagram(qp, request, wr);
    } else if (!request->is_inline && !model.fast) {
        /* An adapter fetches the buffer later, which shows up a program that reuses it early. */
        request->checksum = packet_fetches(packet) ? 0 : checksum(packet);
        if (0 == qp->retry_at) {
            send_queue_wait(qp, 1);
        }
    }
}

int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    LOCKED;
    struct qp *self = (struct qp *) qp;
    int state = self->responder->state;
    if (IBV_QPS_ERR == state && !adapter_of(qp->context)->post_in_error) {
        *bad = wr;
        return refusal(qp->context);
    }
    if (state < IBV_QPS_RTS) {
        broken_rule("qp-state", "a send was posted to QP %#x before RTS", qp->qp_num);
    }
    if (self->responder->must_listen && IBV_QPS_ERR != state) {
        broken_rule("iwarp-first-message", "the accepting side, QP %#x, sent first", qp->qp_num);
    }
    model.counts.doorbells++;
    if (0 != self->unheard_until && now() > self->unheard_until) {
        self->unheard_until = 0;
    }
    for (; NULL != wr; wr = wr->next) {
        enqueue(self, wr);
    }
    if (0 == self->retry_at || IBV_QPS_ERR == state) {
        send_queue_run(self);
    }
    return 0;
}

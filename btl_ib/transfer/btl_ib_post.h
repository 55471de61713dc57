/* From a frag to a work request, and back to its pool: the core of every send. */
#ifndef MCA_BTL_IB_POST_H
#define MCA_BTL_IB_POST_H

#include "btl_ib/transfer/btl_ib_endpoint.h"

/* Packets not known to have arrived. Enough to fill a link; beyond it messages wait, and are
 * packed together when room returns. Only a reply may go past it. */
enum {
    BTL_IB_IN_FLIGHT = 16
};

/* Headers and short payloads, without the call. */
BTL_IB_INLINE void mca_btl_ib_copy(char *to, const char *from, size_t size)
{
    if (OPAL_LIKELY(size - 8 <= 8)) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else {
        memcpy(to, from, size);
    }
}

BTL_IB_INLINE bool mca_btl_ib_has_room(const mca_btl_ib_endpoint_t *endpoint)
{
    return (endpoint->next_seq - endpoint->delivered < BTL_IB_IN_FLIGHT || endpoint->reply_waits)
           && endpoint->next_seq - endpoint->acked < BTL_IB_WINDOW && endpoint->queue_room > 0
           && mca_btl_ib_credits_allow_message(&endpoint->credits);
}

/* Past twice the budget a peer still gets two, so that sleeping peers cannot stop the others. */
BTL_IB_INLINE mca_btl_ib_frag_t *mca_btl_ib_take_carrier(const mca_btl_ib_endpoint_t *endpoint,
                                                         size_t length)
{
    mca_btl_ib_pool_t *pool = mca_btl_ib_pool_for(mca_btl_ib_pinned, length);
    if (OPAL_UNLIKELY(pool->in_use >= 2 * pool->budget)
        && endpoint->next_seq - endpoint->acked >= 2) {
        return NULL;
    }
    return mca_btl_ib_frag_take(pool);
}

BTL_IB_INLINE void mca_btl_ib_acknowledge_in(mca_btl_ib_endpoint_t *endpoint,
                                             mca_btl_ib_header_t *header)
{
    endpoint->ack_told = endpoint->expected;
    endpoint->ack_urged = false;
    header->ack = (uint16_t) endpoint->expected;
    header->reposted = mca_btl_ib_credits_tell(&endpoint->credits);
}

/* Takes a place in the send queue. A signalled request's wr_id says how many places it frees, and
 * how many packets (`through`) have then been delivered. Buffers need no completion: they are
 * kept until the peer acknowledges them. */
BTL_IB_INLINE void mca_btl_ib_take_place(mca_btl_ib_endpoint_t *endpoint,
                                         mca_btl_ib_request_t *request, uint32_t through,
                                         bool signal)
{
    --endpoint->queue_room;
    ++endpoint->pipe->port->traffic.work_requests;
    request->wr.wr_id = BTL_IB_WORK_SEND;
    request->wr.next = NULL;
    request->wr.sg_list = &request->sge;
    request->wr.num_sge = 1;
    if (++endpoint->unsignalled >= endpoint->signal_every || signal) {
        request->wr.wr_id
            |= (uint64_t) through << 32 | (uint32_t) endpoint->unsignalled << BTL_IB_WORK_KIND_BITS;
        request->wr.send_flags |= IBV_SEND_SIGNALED;
        endpoint->unsignalled = 0;
    }
}

BTL_IB_INLINE void mca_btl_ib_describe_source(const mca_btl_ib_endpoint_t *endpoint,
                                              const mca_btl_ib_frag_t *frag, uint32_t size,
                                              mca_btl_ib_request_t *request)
{
    request->wr.send_flags = size <= endpoint->max_inline ? IBV_SEND_INLINE : 0;
    request->sge.addr = (uintptr_t) mca_btl_ib_frag_header(frag);
    request->sge.length = size;
    request->sge.lkey = mca_btl_ib_frag_registration(frag)->lkeys[endpoint->pipe->device->index];
}

BTL_IB_INLINE void mca_btl_ib_describe_send(mca_btl_ib_endpoint_t *endpoint,
                                            const mca_btl_ib_frag_t *frag,
                                            mca_btl_ib_request_t *request)
{
    ++endpoint->credits.spent;
    request->wr.opcode = IBV_WR_SEND;
    mca_btl_ib_describe_source(endpoint, frag, frag->length, request);
}

BTL_IB_INLINE uint64_t mca_btl_ib_ring_place(const mca_btl_ib_endpoint_t *endpoint, uint32_t seq,
                                             size_t size)
{
    return endpoint->ring_address + (uint64_t) (seq % BTL_IB_WINDOW * endpoint->ring_slot_size)
           - size;
}

BTL_IB_INLINE void mca_btl_ib_describe_ring_write(const mca_btl_ib_endpoint_t *endpoint,
                                                  const mca_btl_ib_frag_t *frag, uint32_t seq,
                                                  mca_btl_ib_request_t *request)
{
    char *packet = (char *) mca_btl_ib_frag_header(frag);
    size_t size = mca_btl_ib_ring_record_seal(packet, (mca_btl_ib_stamp_t){frag->length, seq},
                                              endpoint->ring_checked);
    request->wr.opcode = IBV_WR_RDMA_WRITE;
    request->wr.wr.rdma.remote_addr = mca_btl_ib_ring_place(endpoint, seq, size);
    request->wr.wr.rdma.rkey = endpoint->ring_rkey;
    mca_btl_ib_describe_source(endpoint, frag, size, request);
}

/* Numbers and retains a pinned frag whose length, tag and flags are set. Needs room. */
BTL_IB_INLINE void mca_btl_ib_commit(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_frag_t *frag,
                                     mca_btl_ib_request_t *request)
{
    mca_btl_ib_header_t *header = mca_btl_ib_frag_header(frag);
    uint32_t seq = frag->seq = endpoint->next_seq++;
    header->seq = (uint16_t) seq;
    if (OPAL_UNLIKELY(frag->pool->in_use > frag->pool->budget)) {
        header->flags |= BTL_IB_ACK_NOW;
    }
    mca_btl_ib_acknowledge_in(endpoint, header);
    mca_btl_ib_frag_push(&endpoint->retained, frag);
    if (frag->length <= endpoint->ring_limit) {
        mca_btl_ib_describe_ring_write(endpoint, frag, seq, request);
    } else {
        mca_btl_ib_describe_send(endpoint, frag, request);
    }
    /* The request that uses up the room is always among those signalled. */
    mca_btl_ib_take_place(endpoint, request, seq + 1,
                          0 == (seq + 1 - endpoint->delivered) % (BTL_IB_IN_FLIGHT / 2));
}

/* A refusal loses nothing: the packets are retained, and go again on the next link. */
BTL_IB_INLINE void mca_btl_ib_post(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_request_t *request)
{
    struct ibv_send_wr *refused;
    int error = ibv_post_send(endpoint->qp, &request->wr, &refused);
    if (OPAL_UNLIKELY(0 != error)) {
        mca_btl_ib_pipe_fail(endpoint->pipe, "ibv_post_send", error);
    }
}

BTL_IB_INLINE void mca_btl_ib_release_through(mca_btl_ib_endpoint_t *endpoint, uint32_t acked)
{
    while (NULL != endpoint->retained.head
           && (int32_t) (endpoint->retained.head->seq - acked) < 0) {
        mca_btl_ib_frag_release(mca_btl_ib_frag_pop(&endpoint->retained));
    }
    endpoint->acked = acked;
    if ((int32_t) (acked - endpoint->delivered) > 0) {
        endpoint->delivered = acked;
    }
}

BTL_IB_INLINE bool mca_btl_ib_ack_is_due(const mca_btl_ib_endpoint_t *endpoint)
{
    return endpoint->ack_urged || endpoint->expected - endpoint->ack_told >= endpoint->ack_every
           || mca_btl_ib_credits_owed(&endpoint->credits);
}

#endif

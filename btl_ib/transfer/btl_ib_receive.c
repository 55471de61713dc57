/* Packets in, by either route: checked, put in order and handed up. */
#include "btl_ib/transfer/btl_ib_post.h"

static mca_btl_ib_transfer_t *const transfer = &mca_btl_ib_transfer;

static void on_control(mca_btl_ib_endpoint_t *endpoint, const char *message, size_t length)
{
    mca_btl_ib_control_t control;
    if (sizeof(control) != length) {
        mca_btl_ib_fatal_packet(endpoint, "a control message of the wrong size");
        return;
    }
    memcpy(&control, message, sizeof(control));
    if (control.kind <= BTL_IB_RING_RETURN) {
        mca_btl_ib_ring_on_control(endpoint, &control);
    } else {
        mca_btl_ib_atomic_on_control(endpoint, &control);
    }
}

BTL_IB_INLINE void deliver(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_traffic_t *traffic,
                           uint8_t tag, char *message, size_t length)
{
    ++traffic->receive_messages;
    traffic->receive_bytes += length;
    if (OPAL_UNLIKELY(transfer->closing)) {
        return;
    }
    if (OPAL_UNLIKELY(BTL_IB_TAG_CONTROL == tag)) {
        on_control(endpoint, message, length);
    } else if (OPAL_UNLIKELY(NULL == mca_btl_base_active_message_trigger[tag].cbfunc)) {
        mca_btl_ib_fatal_packet(endpoint, "a tag that nothing receives");
    } else if (OPAL_LIKELY(!opal_using_threads())) {
        mca_btl_ib_dispatch(transfer->upper.module, endpoint, tag, message, length);
    } else {
        BTL_IB_UNLOCK();
        mca_btl_ib_dispatch(transfer->upper.module, endpoint, tag, message, length);
        BTL_IB_LOCK();
    }
}

static void deliver_parts(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_traffic_t *traffic, char *at,
                          const char *end)
{
    while (at != end) {
        mca_btl_ib_part_t part;
        char *message = mca_btl_ib_part_read(&at, end, &part);
        if (NULL == message) {
            mca_btl_ib_fatal_packet(endpoint, "a message that overruns its packet");
            return;
        }
        deliver(endpoint, traffic, part.tag, message, part.length);
    }
}

BTL_IB_INLINE void hear_ack(mca_btl_ib_endpoint_t *endpoint, uint16_t ack)
{
    /* A ring packet can overtake a bare one, so an old figure is no fault. */
    int16_t gain = (int16_t) (ack - (uint16_t) endpoint->acked);
    if (gain <= 0) {
        return;
    }
    uint32_t acked = endpoint->acked + gain;
    if (OPAL_UNLIKELY((uint32_t) gain > endpoint->next_seq - endpoint->acked)) {
        mca_btl_ib_fatal_packet(endpoint, "an acknowledgement of what was never sent");
    } else if (OPAL_LIKELY(!endpoint->replaying)) {
        mca_btl_ib_release_through(endpoint, acked);
    } else if ((int32_t) (acked - endpoint->acked_in_replay) > 0) {
        endpoint->acked_in_replay = acked;
    }
}

BTL_IB_INLINE void hear(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_pipe_t *pipe,
                        const mca_btl_ib_header_t *header)
{
    hear_ack(endpoint, header->ack);
    if (0 != endpoint->credits.depth && pipe == endpoint->pipe
        && !mca_btl_ib_credits_hear(&endpoint->credits, header->reposted)) {
        mca_btl_ib_fatal_packet(endpoint, "credit for what was never sent");
    }
    if (OPAL_UNLIKELY(header->flags & BTL_IB_ACK_NOW)) {
        endpoint->ack_urged = true;
    }
}

BTL_IB_INLINE void deliver_packet(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_traffic_t *traffic,
                                  mca_btl_ib_header_t *header, size_t length)
{
    char *body = (char *) (header + 1);
    ++endpoint->expected;
    mca_btl_ib_add_chore(endpoint);
    if (OPAL_UNLIKELY(header->flags & BTL_IB_PACKED)) {
        deliver_parts(endpoint, traffic, body, (char *) header + length);
    } else {
        deliver(endpoint, traffic, header->tag, body, length - sizeof(*header));
    }
}

/* After the callbacks, so that a reply which they sent has carried the acknowledgement. */
BTL_IB_INLINE void respond(mca_btl_ib_endpoint_t *endpoint)
{
    if (OPAL_UNLIKELY(!endpoint->clear || mca_btl_ib_ack_is_due(endpoint))) {
        mca_btl_ib_flush(endpoint);
    }
}

bool mca_btl_ib_receive_from_ring(mca_btl_ib_endpoint_t *endpoint)
{
    /* A copy, since a reply from the callback lets the peer write this slot again. */
    mca_btl_ib_record_copy_t copy;
    void *packet = mca_btl_ib_ring_record_open(
        mca_btl_ib_ring_slot_end(endpoint, endpoint->expected), endpoint->own_ring_checked, &copy);
    if (OPAL_UNLIKELY(NULL == packet)) {
        if (!endpoint->own_ring_checked) {
            mca_btl_ib_fatal_packet(endpoint, "a ring record of impossible length");
        }
        return false;
    }
    const mca_btl_ib_pipe_t *pipe = endpoint->ring_pipe;
    mca_btl_ib_traffic_t *traffic = &pipe->port->traffic;
    traffic->copied_bytes += copy.stamp.length;
    hear(endpoint, pipe, packet);
    deliver_packet(endpoint, traffic, packet, copy.stamp.length);
    respond(endpoint);
    return true;
}

bool mca_btl_ib_receive_is_next(mca_btl_ib_pipe_t *pipe, const struct ibv_wc *completion)
{
    mca_btl_ib_endpoint_t *endpoint = pipe->endpoint;
    const mca_btl_ib_header_t *header
        = (void *) mca_btl_ib_receives_buffer(pipe->receives, completion->wr_id);
    /* A receive's completion makes the writes before it visible. */
    return completion->byte_len < sizeof(*header) || (header->flags & BTL_IB_BARE)
           || (int16_t) (header->seq - (uint16_t) endpoint->expected) <= 0
           || !mca_btl_ib_ring_has_packet(endpoint) || !mca_btl_ib_receive_from_ring(endpoint);
}

BTL_IB_INLINE void recycle_shared(mca_btl_ib_receives_t *receives, uint64_t wr_id,
                                  const char *buffer)
{
    if (mca_btl_ib_receives_recycle(receives, wr_id, buffer)) {
        int error = mca_btl_ib_receives_post(receives);
        if (OPAL_UNLIKELY(0 != error)) {
            mca_btl_ib_fatal(NULL, NULL, "cannot receive",
                             (mca_btl_ib_cause_t){"ibv_post_srq_recv", error}, BTL_IB_CURE_ADAPTER);
        }
    }
    /* So many in one burst that the queue has been dry, or nearly. */
    if (OPAL_UNLIKELY(++transfer->burst >= receives->count - receives->count / 4)) {
        transfer->burst = 0;
        mca_btl_ib_fabric.totals.receive_shortages += 1;
        mca_btl_ib_receives_grow(receives, transfer->message_pipes);
    }
}

void mca_btl_ib_recycle_shared(mca_btl_ib_receives_t *receives, uint64_t wr_id)
{
    recycle_shared(receives, wr_id, mca_btl_ib_receives_buffer(receives, wr_id));
}

static void recycle_own(mca_btl_ib_pipe_t *pipe, uint64_t wr_id, const char *buffer)
{
    if (pipe == pipe->endpoint->pipe
        && mca_btl_ib_receives_recycle(pipe->receives, wr_id, buffer)) {
        pipe->endpoint->credits.reposted += pipe->receives->unposted;
        int error = mca_btl_ib_receives_post(pipe->receives);
        if (OPAL_UNLIKELY(0 != error)) {
            mca_btl_ib_pipe_fail(pipe, "ibv_post_recv", error);
        }
    }
}

BTL_IB_INLINE void on_packet(mca_btl_ib_pipe_t *pipe, mca_btl_ib_header_t *header, size_t length)
{
    mca_btl_ib_endpoint_t *endpoint = pipe->endpoint;
    hear(endpoint, pipe, header);
    if (OPAL_UNLIKELY(header->flags & BTL_IB_BARE)) {
        return;
    }
    int16_t ahead = (int16_t) (header->seq - (uint16_t) endpoint->expected);
    if (OPAL_UNLIKELY(0 != ahead)) {
        /* Behind is a replay of what we have. Ahead, what it overtook was lost with its link. */
        if (ahead < 0) {
            endpoint->ack_urged = true;
        } else if (pipe == endpoint->pipe) {
            mca_btl_ib_fatal_packet(endpoint, "a gap in the packet numbers");
        }
        return;
    }
    if (NULL != endpoint->ring) {
        /* Or the slot's old number would pass for new once the count wraps round. */
        atomic_store_explicit(mca_btl_ib_ring_seq(endpoint, endpoint->expected), endpoint->expected,
                              memory_order_relaxed);
    }
    ++pipe->readers;
    deliver_packet(endpoint, &pipe->port->traffic, header, length);
    --pipe->readers;
    if (NULL == endpoint->ring && length < BTL_IB_LONG_SLOT) {
        mca_btl_ib_ring_consider(endpoint);
    }
}

void mca_btl_ib_on_receive(mca_btl_ib_pipe_t *pipe, uint64_t wr_id, uint32_t length)
{
    mca_btl_ib_endpoint_t *endpoint = pipe->endpoint;
    char *buffer = mca_btl_ib_receives_buffer(pipe->receives, wr_id);
    if (OPAL_LIKELY(length >= sizeof(mca_btl_ib_header_t))) {
        on_packet(pipe, (void *) buffer, length);
    } else if (0 != length) {
        mca_btl_ib_fatal_packet(endpoint, "a packet shorter than its header");
    } else if (pipe == endpoint->pipe) {
        mca_btl_ib_messages_open(endpoint); /* the greeting */
    }
    if (OPAL_LIKELY(NULL != pipe->receives->srq)) {
        recycle_shared(pipe->receives, wr_id, buffer);
    } else {
        recycle_own(pipe, wr_id, buffer);
    }
    respond(endpoint);
}

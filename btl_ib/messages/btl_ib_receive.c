#include "btl_ib/messages/btl_ib_receive.h"

#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/messages/btl_ib_deliver.h"
#include "btl_ib/messages/btl_ib_endpoint.h"
#include "btl_ib/connect/btl_ib_events.h"

unsigned mca_btl_ib_receive_burst;

BTL_IB_INLINE void take_ack(mca_btl_ib_endpoint_t *endpoint, uint16_t ack)
{
    /* A ring packet can overtake a pure ACK, so an old figure is no fault. */
    int16_t gain = (int16_t) (ack - (uint16_t) endpoint->sequence.acked);
    if (gain <= 0) {
        return;
    }
    uint32_t acked = endpoint->sequence.acked + gain;
    if (OPAL_UNLIKELY((uint32_t) gain > mca_btl_ib_unacknowledged(&endpoint->sequence))) {
        mca_btl_ib_reject(endpoint, "an acknowledgement of what was never sent");
    } else {
        mca_btl_ib_take_ack(endpoint, acked);
    }
}

BTL_IB_INLINE void take_header(mca_btl_ib_endpoint_t *endpoint,
                               const mca_btl_ib_connection_t *connection,
                               const mca_btl_ib_header_t *header)
{
    take_ack(endpoint, header->ack);
    if (0 != endpoint->credits.depth && connection == endpoint->sender.connection
        && !mca_btl_ib_credits_hear(&endpoint->credits, header->reposted)) {
        mca_btl_ib_reject(endpoint, "credit for what was never sent");
    }
}

BTL_IB_INLINE void deliver_packet(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_traffic_t *traffic,
                                  mca_btl_ib_header_t *header, size_t length)
{
    char *body = (char *) (header + 1);
    ++endpoint->sequence.expected;
    mca_btl_ib_start_timers(endpoint);
    if (OPAL_UNLIKELY(0 != header->flags)) {
        endpoint->sequence.ack_urged |= 0 != (header->flags & BTL_IB_ACK_NOW);
        if (header->flags & BTL_IB_PACKED) {
            mca_btl_ib_deliver_packed(endpoint, traffic, body, (char *) header + length);
            return;
        }
    }
    mca_btl_ib_deliver(endpoint, traffic, header->tag, body, length - sizeof(*header));
}

/* After the handlers, so that a reply which they sent has carried the ACK. */
BTL_IB_INLINE void respond(mca_btl_ib_endpoint_t *endpoint)
{
    if (OPAL_UNLIKELY(!endpoint->sender.clear || mca_btl_ib_ack_is_due(endpoint))) {
        mca_btl_ib_flush(endpoint);
    }
}

bool mca_btl_ib_receive_from_ring(mca_btl_ib_endpoint_t *endpoint)
{
    /* A copy, since a reply from the handler lets the peer write this slot again. */
    mca_btl_ib_record_copy_t copy;
    const mca_btl_ib_ring_t *ring = &endpoint->connected->ring;
    const char *end = mca_btl_ib_ring_slot_end(ring, endpoint->sequence.expected);
    /* Two calls, so that the sizes are constants in each. */
    void *packet = ring->checked ? mca_btl_ib_ring_record_open(end, true, &copy)
                                 : mca_btl_ib_ring_record_open(end, false, &copy);
    if (OPAL_UNLIKELY(NULL == packet)) {
        if (!ring->checked) {
            mca_btl_ib_reject(endpoint, "a ring record of impossible length");
        }
        return false;
    }
    mca_btl_ib_traffic_t *traffic = &ring->connection->port->traffic;
    traffic->copied_bytes += copy.stamp.length;
    take_header(endpoint, ring->connection, packet);
    deliver_packet(endpoint, traffic, packet, copy.stamp.length);
    respond(endpoint);
    return true;
}

bool mca_btl_ib_receive_is_next(mca_btl_ib_connection_t *connection,
                                const struct ibv_wc *completion)
{
    mca_btl_ib_endpoint_t *endpoint = connection->endpoint;
    uint32_t expected = endpoint->sequence.expected;
    const mca_btl_ib_header_t *header
        = (void *) mca_btl_ib_receives_buffer(connection->qp.receives, completion->wr_id);
    if (completion->byte_len < sizeof(*header)) {
        return true;
    }
    /* A receive's completion makes the writes before it visible. A wake-up asks for their ACK. */
    bool follows_writes = header->flags & BTL_IB_PURE_ACK
                              ? header->flags & BTL_IB_WAKE
                              : (int16_t) (header->seq - (uint16_t) expected) > 0;
    return !follows_writes || !mca_btl_ib_ring_has_packet(&endpoint->connected->ring, expected)
           || !mca_btl_ib_receive_from_ring(endpoint);
}

BTL_IB_INLINE void recycle_shared(mca_btl_ib_receives_t *receives, uint64_t wr_id,
                                  const char *buffer)
{
    if (mca_btl_ib_receives_recycle(receives, wr_id, buffer)) {
        int error = mca_btl_ib_receives_post(receives);
        if (OPAL_UNLIKELY(0 != error)) {
            mca_btl_ib_fault(NULL, NULL, "cannot receive",
                             (mca_btl_ib_cause_t){"ibv_post_srq_recv", error}, BTL_IB_CURE_ADAPTER);
        }
    }
    /* So many in one burst that the queue has been empty, or nearly. */
    if (OPAL_UNLIKELY(++mca_btl_ib_receive_burst >= receives->count - receives->count / 4)) {
        mca_btl_ib_receive_burst = 0;
        mca_btl_ib_fabric.totals.receive_shortages += 1;
        mca_btl_ib_receives_grow(receives);
    }
}

void mca_btl_ib_recycle_shared(mca_btl_ib_receives_t *receives, uint64_t wr_id)
{
    recycle_shared(receives, wr_id, mca_btl_ib_receives_buffer(receives, wr_id));
}

static void urge_ack(mca_btl_ib_endpoint_t *endpoint)
{
    endpoint->sequence.ack_urged = true;
    mca_btl_ib_start_timers(endpoint);
}

/* The peer cannot send another wake-up until it has the credits for this one and all before it. So
 * they go back at once, even those of packets whose handlers are still running. */
static void recycle_own(mca_btl_ib_connection_t *connection, uint64_t wr_id, const char *buffer,
                        bool wake)
{
    mca_btl_ib_endpoint_t *endpoint = connection->endpoint;
    mca_btl_ib_receives_t *receives = connection->qp.receives;
    if (connection != endpoint->sender.connection) {
        return;
    }
    wake |= endpoint->credits.owes_wake;
    if (OPAL_UNLIKELY(wake)) {
        endpoint->credits.owes_wake = connection->readers > 0;
        urge_ack(endpoint);
    }
    if (mca_btl_ib_receives_recycle(receives, wr_id, buffer) || wake) {
        endpoint->credits.reposted += receives->unposted;
        int error = mca_btl_ib_receives_post(receives);
        if (OPAL_UNLIKELY(0 != error)) {
            mca_btl_ib_sender_fail(endpoint, (mca_btl_ib_cause_t){"ibv_post_recv", error}, false);
        }
    }
}

/* Overwrites the slot's old number, which would look new after the count wraps. */
BTL_IB_INLINE void pass_ring_slot(mca_btl_ib_endpoint_t *endpoint)
{
    uint32_t expected = endpoint->sequence.expected;
    if (NULL != endpoint->connected->ring.first_end) {
        atomic_store_explicit(mca_btl_ib_ring_stamp(&endpoint->connected->ring, expected), expected,
                              memory_order_relaxed);
    }
}

void mca_btl_ib_receive_packet(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_traffic_t *traffic,
                               void *packet, size_t length)
{
    pass_ring_slot(endpoint);
    deliver_packet(endpoint, traffic, packet, length);
}

BTL_IB_INLINE void on_packet(mca_btl_ib_connection_t *connection, mca_btl_ib_header_t *header,
                             size_t length)
{
    mca_btl_ib_endpoint_t *endpoint = connection->endpoint;
    uint32_t expected = endpoint->sequence.expected;
    take_header(endpoint, connection, header);
    if (OPAL_UNLIKELY(header->flags & BTL_IB_PURE_ACK)) {
        if (header->flags & BTL_IB_ACK_NOW) {
            urge_ack(endpoint);
        }
        if (header->flags & BTL_IB_FIN) {
            connection->closing.fin_heard = true;
            endpoint->peer->is_parting |= 0 != (header->flags & BTL_IB_GOODBYE);
            mca_btl_ib_announce_peer(endpoint->peer);
        }
        return;
    }
    int16_t ahead = (int16_t) (header->seq - (uint16_t) expected);
    if (OPAL_UNLIKELY(0 != ahead)) {
        /* One that is behind is a replay of what we have. One that is ahead has overtaken a packet
         * that was lost with its connection. */
        if (ahead < 0) {
            urge_ack(endpoint);
        } else if (connection == endpoint->sender.connection) {
            mca_btl_ib_reject(endpoint, "a gap in the packet numbers");
        }
        return;
    }
    pass_ring_slot(endpoint);
    ++connection->readers;
    deliver_packet(endpoint, &connection->port->traffic, header, length);
    --connection->readers;
    if (NULL == endpoint->connected->ring.first_end && length < BTL_IB_LONG_SLOT) {
        mca_btl_ib_ring_consider(endpoint);
    }
}

void mca_btl_ib_on_receive(mca_btl_ib_connection_t *connection, uint64_t wr_id, uint32_t length)
{
    mca_btl_ib_receives_t *receives = connection->qp.receives;
    char *buffer = mca_btl_ib_receives_buffer(receives, wr_id);
    mca_btl_ib_header_t *header = (void *) buffer;
    /* The ready-to-use packet is the only empty one. */
    if (OPAL_LIKELY(length >= sizeof(*header))) {
        on_packet(connection, header, length);
    } else if (0 != length) {
        mca_btl_ib_reject(connection->endpoint, "a packet shorter than its header");
    }
    if (OPAL_LIKELY(NULL != receives->srq)) {
        recycle_shared(receives, wr_id, buffer);
    } else {
        recycle_own(connection, wr_id, buffer,
                    sizeof(*header) == length && (header->flags & BTL_IB_WAKE));
    }
    respond(connection->endpoint);
}

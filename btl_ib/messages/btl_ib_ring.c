#include "btl_ib/messages/btl_ib_ring.h"

#include "btl_ib/messages/btl_ib_deliver.h"
#include "btl_ib/messages/btl_ib_endpoint.h"

enum {
    PACKETS_TO_EARN = 16,
    EPOCH_PACKETS = 4096, /* from peers without a ring, between reviews of those with one */
    LEAST_INLINE = 48,    /* a short record; a write that the adapter must fetch gains little */
};

mca_btl_ib_rings_t mca_btl_ib_rings;
static mca_btl_ib_rings_t *const rings = &mca_btl_ib_rings;
static uint32_t ringless_packets;

/* The same at both ends. Offers are replayed like any message, and an old connection's is void. */
static uint32_t id_of(const mca_btl_ib_connection_t *connection, bool our_ring)
{
    return connection->sent.attempt << 1 | (connection->initiator == our_ring);
}

static void tell(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_control_t control)
{
    mca_btl_ib_send_control(endpoint, BTL_IB_TAG_RING, &control);
}

BTL_IB_COLD static void offer(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_connection_t *connection = endpoint->sender.connection;
    if (!mca_btl_ib_may_pin((uint64_t) BTL_IB_SEND_WINDOW * BTL_IB_SHORT_SLOT)) {
        return;
    }
    bool checked = !mca_btl_ib_may_pin((uint64_t) BTL_IB_SEND_WINDOW * BTL_IB_LONG_SLOT)
                   || !mca_btl_ib_qp_places_in_order(&connection->qp);
    size_t slot_size = mca_btl_ib_ring_slot_size(checked);
    mca_btl_ib_cause_t ignored; /* sends still work */
    connection->ring
        = mca_btl_ib_pin_new(connection->port->device, BTL_IB_SEND_WINDOW * slot_size,
                             IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, &ignored);
    if (NULL == connection->ring) {
        return;
    }
    mca_btl_ib_ring_t *ring = &endpoint->connected->ring;
    uint32_t expected = endpoint->sequence.expected;
    ring->first_end = (char *) connection->ring->addr + slot_size;
    ring->slot_size = slot_size;
    ring->connection = connection;
    ring->checked = checked;
    ring->recalled = false;
    ring->review_mark = expected - EPOCH_PACKETS; /* safe from the next review */
    for (uint32_t slot = 0; slot < BTL_IB_SEND_WINDOW; ++slot) {
        *mca_btl_ib_ring_stamp(ring, slot) = expected - 1;
    }
    rings->endpoints[rings->count++] = endpoint;
    mca_btl_ib_explain("polling a ring for rank %u, %s", endpoint->peer->name.vpid,
                       checked ? "with checksums" : "filled in order");
    tell(endpoint, (mca_btl_ib_control_t){.kind = BTL_IB_RING_OFFER,
                                          .checked = checked,
                                          .id = id_of(connection, true),
                                          .address = (uintptr_t) ring->first_end,
                                          .rkeys = {connection->ring->rkey}});
}

/* Recalls the quietest ring if the challenger has been several times as busy. */
BTL_IB_COLD static void review(const mca_btl_ib_endpoint_t *challenger)
{
    mca_btl_ib_endpoint_t *quietest = NULL;
    uint32_t fewest = challenger->connected->ring.packets / 4;
    for (int i = 0; i < rings->count; ++i) {
        mca_btl_ib_endpoint_t *holder = rings->endpoints[i];
        uint32_t packets = holder->sequence.expected - holder->connected->ring.review_mark;
        holder->connected->ring.review_mark = holder->sequence.expected;
        if (packets < fewest && !holder->connected->ring.recalled
            && holder->connected->ring.connection == holder->sender.connection) {
            fewest = packets;
            quietest = holder;
        }
    }
    if (NULL != quietest) {
        quietest->connected->ring.recalled = true;
        tell(quietest,
             (mca_btl_ib_control_t){.kind = BTL_IB_RING_RECALL,
                                    .id = id_of(quietest->connected->ring.connection, true)});
    }
}

void mca_btl_ib_ring_consider(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_ring_t *ring = &endpoint->connected->ring;
    uint32_t epoch = ringless_packets++ / EPOCH_PACKETS;
    ring->packets = epoch == ring->epoch ? ring->packets + 1 : 1;
    ring->epoch = epoch;
    if (NULL == endpoint->sender.qp || endpoint->sender.max_inline < LEAST_INLINE
        || mca_btl_ib_is_closing(endpoint) || (mca_btl_ib_delivery.diverted & BTL_IB_CLOSING)) {
        return;
    }
    if (rings->count < mca_btl_ib_settings.max_rings) {
        if (0 == ring->packets % PACKETS_TO_EARN) {
            offer(endpoint);
        }
    } else if (0 == ringless_packets % EPOCH_PACKETS) {
        review(endpoint);
    }
}

void mca_btl_ib_ring_stop_polling(mca_btl_ib_endpoint_t *endpoint)
{
    for (int i = 0; i < rings->count; ++i) {
        if (endpoint == rings->endpoints[i]) {
            rings->endpoints[i] = rings->endpoints[--rings->count];
            rings->endpoints[rings->count] = NULL;
        }
    }
    endpoint->connected->ring.first_end = NULL;
    endpoint->connected->ring.connection = NULL;
}

void mca_btl_ib_on_ring_message(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message,
                                size_t size)
{
    (void) tag;
    mca_btl_ib_control_t control;
    if (!mca_btl_ib_control_read(from, message, size, &control)) {
        return;
    }
    if (control.kind > BTL_IB_RING_RETURN) {
        mca_btl_ib_reject(from, "a control message of unknown kind");
        return;
    }
    mca_btl_ib_connection_t *connection = from->sender.connection;
    if (NULL == connection || control.id != id_of(connection, BTL_IB_RING_RETURN == control.kind)) {
        return;
    }
    if (BTL_IB_RING_OFFER == control.kind) {
        mca_btl_ib_use_ring(from, &control);
    } else if (BTL_IB_RING_RECALL == control.kind) {
        mca_btl_ib_use_ring(from, NULL);
        tell(from, (mca_btl_ib_control_t){.kind = BTL_IB_RING_RETURN, .id = control.id});
    } else if (connection == from->connected->ring.connection) {
        /* This came as a send, after the last write. */
        mca_btl_ib_explain("took back the ring of rank %u", from->peer->name.vpid);
        mca_btl_ib_ring_stop_polling(from);
        mca_btl_ib_unpin_and_free(connection->ring);
        connection->ring = NULL;
    }
}

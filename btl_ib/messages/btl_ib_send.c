#include "btl_ib/messages/btl_ib_send.h"

#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/messages/btl_ib_endpoint.h"
#include "btl_ib/messages/btl_ib_flow.h"

#include <sys/param.h>

enum {
    ACK_PAGE = 4096
};

void mca_btl_ib_sender_fail(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_cause_t cause,
                            bool blame_path)
{
    endpoint->sender.qp = NULL;
    mca_btl_ib_block(endpoint);
    mca_btl_ib_connection_fail(endpoint->sender.connection, cause, blame_path);
}

/* A refusal loses nothing: the packets are retained, and go again on the next connection. */
BTL_IB_INLINE void post(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_work_t *first)
{
    struct ibv_send_wr *refused;
    int error = ibv_post_send(endpoint->sender.qp, &first->wr, &refused);
    if (OPAL_UNLIKELY(0 != error)) {
        /* Some providers negate the error number. */
        mca_btl_ib_sender_fail(endpoint, (mca_btl_ib_cause_t){"ibv_post_send", abs(error)}, false);
    }
}

void mca_btl_ib_post(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_work_t *first)
{
    post(endpoint, first);
}

/* A record ends where its slot ends. */
BTL_IB_INLINE uint64_t ring_place(const mca_btl_ib_remote_ring_t *ring, uint32_t seq, size_t size)
{
    return ring->address + (uint64_t) (seq % BTL_IB_SEND_WINDOW * ring->slot_size) - size;
}

BTL_IB_INLINE char *message_in_slot(const mca_btl_ib_remote_ring_t *ring, uint32_t seq)
{
    return ring->slots->packets[seq % BTL_IB_SEND_WINDOW] + sizeof(mca_btl_ib_header_t);
}

__attribute__((noinline)) static void commit_buffer(mca_btl_ib_endpoint_t *endpoint, uint8_t tag,
                                                    size_t size);

/* The shortest way out: from an inline slot into the peer's ring. */
void mca_btl_ib_commit(mca_btl_ib_endpoint_t *endpoint, uint8_t tag, size_t size)
{
    if (OPAL_UNLIKELY(size >= endpoint->slot.limit)) {
        commit_buffer(endpoint, tag, size);
        return;
    }
    mca_btl_ib_sender_t *sender = &endpoint->sender;
    mca_btl_ib_remote_ring_t *ring = &endpoint->connected->remote_ring;
    mca_btl_ib_header_t *header = (mca_btl_ib_header_t *) (void *) endpoint->slot.message - 1;
    uint32_t seq = endpoint->sequence.next++, length = sizeof(*header) + size;
    header->seq = (uint16_t) seq;
    header->tag = tag;
    header->flags = 0;
    mca_btl_ib_put_ack(endpoint, header);
    ring->slots->lengths[seq % BTL_IB_SEND_WINDOW] = length;

    ++sender->traffic->send_messages;
    ++sender->traffic->work_requests;
    sender->traffic->send_bytes += size;
    --sender->queue_room;
    ++sender->unsignalled;
    endpoint->slot.message = message_in_slot(ring, seq + 1);
    if (OPAL_UNLIKELY(0 == --ring->inline_left)) {
        endpoint->slot.limit = 0;
    }

    mca_btl_ib_work_t *work = &ring->slots->work;
    size_t record_size = mca_btl_ib_ring_record_seal(
        (char *) header, (mca_btl_ib_stamp_t){length, seq}, ring->checked);
    work->sge.addr = (uintptr_t) header;
    work->sge.length = record_size;
    work->wr.wr.rdma.remote_addr = ring_place(ring, seq, record_size);
    post(endpoint, work);
}

/* Works out once how many packets may go from inline slots. These are never signalled, so they
 * stop short of the next packet that must be. */
BTL_IB_INLINE bool open_slots(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_sender_t *sender = &endpoint->sender;
    mca_btl_ib_remote_ring_t *ring = &endpoint->connected->remote_ring;
    int in_flight = (int) mca_btl_ib_in_flight(&endpoint->sequence);
    int left = BTL_IB_IN_FLIGHT / (in_flight < BTL_IB_IN_FLIGHT / 2 ? 2 : 1) - 1 - in_flight;
    left = MIN(left, BTL_IB_SEND_WINDOW - (int) mca_btl_ib_unacknowledged(&endpoint->sequence));
    left = MIN(left, (int) sender->queue_room);
    left = MIN(left, sender->signal_every - 1 - sender->unsignalled);
    if (left <= 0) {
        return false;
    }
    ring->inline_left = left;
    endpoint->slot.limit = ring->inline_limit - sizeof(mca_btl_ib_header_t) + 1;
    endpoint->slot.message = message_in_slot(ring, endpoint->sequence.next);
    return true;
}

__attribute__((noinline)) static void *reserve_pinned(mca_btl_ib_endpoint_t *endpoint, size_t size)
{
    size_t length = sizeof(mca_btl_ib_header_t) + size;
    if (!mca_btl_ib_has_room(endpoint)
        || (length > BTL_IB_SMALL_BUFFER && size > mca_btl_ib_max_message(endpoint))) {
        return NULL;
    }
    mca_btl_ib_buffer_t *buffer = endpoint->sender.reserved
        = mca_btl_ib_take_for_packet(endpoint, length);
    return NULL != buffer ? buffer->message.data : NULL;
}

/* A first message does not wait for a connection. */
__attribute__((noinline)) static void *reserve_first(mca_btl_ib_endpoint_t *endpoint, size_t size)
{
    return mca_btl_ib_use_datagrams(endpoint) && endpoint->sender.clear
               ? reserve_pinned(endpoint, size)
               : NULL;
}

void *mca_btl_ib_reserve_buffer(mca_btl_ib_endpoint_t *endpoint, size_t size)
{
    if (!endpoint->sender.clear) {
        return OPAL_LIKELY(NULL != endpoint->sender.connection) ? NULL
                                                                : reserve_first(endpoint, size);
    }
    if (sizeof(mca_btl_ib_header_t) + size <= endpoint->connected->remote_ring.inline_limit
        && open_slots(endpoint)) {
        return endpoint->slot.message;
    }
    return reserve_pinned(endpoint, size);
}

bool mca_btl_ib_would_wait(const mca_btl_ib_endpoint_t *endpoint)
{
    return !endpoint->sender.clear || !mca_btl_ib_has_room(endpoint);
}

/* Takes an entry of the send queue. The wr_id of a signalled request says how many it frees,
 * and which packets have then been delivered. Buffers need no completion, since they are kept until
 * the peer acknowledges them. */
BTL_IB_INLINE void take_entry(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_work_t *work,
                              uint32_t through, bool signal)
{
    mca_btl_ib_sender_t *sender = &endpoint->sender;
    endpoint->slot.limit = 0;
    --sender->queue_room;
    ++sender->traffic->work_requests;
    work->wr.wr_id = BTL_IB_WORK_SEND;
    work->wr.next = NULL;
    if (++sender->unsignalled >= sender->signal_every || signal) {
        work->wr.wr_id
            |= (uint64_t) through << 32 | (uint32_t) sender->unsignalled << BTL_IB_WORK_KIND_BITS;
        work->wr.send_flags |= IBV_SEND_SIGNALED;
        sender->unsignalled = 0;
    }
}

BTL_IB_INLINE void describe(const mca_btl_ib_sender_t *sender, const mca_btl_ib_buffer_t *buffer,
                            enum ibv_wr_opcode opcode, uint32_t size, mca_btl_ib_work_t *work)
{
    work->wr.opcode = opcode;
    work->wr.send_flags = size <= sender->max_inline ? IBV_SEND_INLINE : 0;
    work->wr.sg_list = &work->sge;
    work->wr.num_sge = 1;
    work->sge.addr = (uintptr_t) mca_btl_ib_header_of(buffer);
    work->sge.length = size;
    work->sge.lkey = buffer->region->lkeys[sender->connection->device->index];
}

BTL_IB_INLINE void prepare_packet(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_buffer_t *buffer,
                                  mca_btl_ib_work_t *work)
{
    mca_btl_ib_sender_t *sender = &endpoint->sender;
    mca_btl_ib_remote_ring_t *ring = &endpoint->connected->remote_ring;
    mca_btl_ib_header_t *header = mca_btl_ib_header_of(buffer);
    uint32_t seq = buffer->seq = endpoint->sequence.next++;
    header->seq = (uint16_t) seq;
    if (OPAL_UNLIKELY(buffer->pool->in_use > buffer->pool->budget)) {
        header->flags |= BTL_IB_ACK_NOW;
    }
    mca_btl_ib_put_ack(endpoint, header);
    mca_btl_ib_buffer_push(&sender->retained, buffer);
    if (buffer->length <= ring->limit) {
        size_t size = mca_btl_ib_ring_record_seal(
            (char *) header, (mca_btl_ib_stamp_t){buffer->length, seq}, ring->checked);
        describe(sender, buffer, IBV_WR_RDMA_WRITE, size, work);
        work->wr.wr.rdma.remote_addr = ring_place(ring, seq, size);
        work->wr.wr.rdma.rkey = ring->rkey;
    } else {
        ++endpoint->credits.spent;
        describe(sender, buffer, IBV_WR_SEND, buffer->length, work);
    }
    /* Signal every eighth packet in flight, so that a sender at the limit gets a completion. */
    take_entry(endpoint, work, seq + 1,
               0 == mca_btl_ib_in_flight(&endpoint->sequence) % (BTL_IB_IN_FLIGHT / 2));
}

void mca_btl_ib_prepare_packet(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_buffer_t *buffer,
                               mca_btl_ib_work_t *work)
{
    prepare_packet(endpoint, buffer, work);
}

void mca_btl_ib_post_alone(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_buffer_t *buffer)
{
    ++endpoint->sender.traffic->send_messages;
    endpoint->sender.traffic->send_bytes += buffer->length - sizeof(mca_btl_ib_header_t);
    if (OPAL_UNLIKELY(endpoint->sender.by_datagram)) {
        mca_btl_ib_flow_add(endpoint, buffer);
        mca_btl_ib_flow_transmit(endpoint);
        return;
    }
    mca_btl_ib_work_t work;
    prepare_packet(endpoint, buffer, &work);
    post(endpoint, &work);
}

static void commit_buffer(mca_btl_ib_endpoint_t *endpoint, uint8_t tag, size_t size)
{
    mca_btl_ib_buffer_t *buffer = endpoint->sender.reserved;
    buffer->length = sizeof(mca_btl_ib_header_t) + size;
    mca_btl_ib_header_of(buffer)->tag = tag;
    mca_btl_ib_header_of(buffer)->flags = 0;
    mca_btl_ib_post_alone(endpoint, buffer);
}

void mca_btl_ib_post_again(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_buffer_t *buffer)
{
    mca_btl_ib_work_t work;
    mca_btl_ib_put_ack(endpoint, mca_btl_ib_header_of(buffer));
    ++endpoint->credits.spent;
    describe(&endpoint->sender, buffer, IBV_WR_SEND, buffer->length, &work);
    mca_btl_ib_post_unnumbered(endpoint, &work, buffer->seq + 1, true);
}

void mca_btl_ib_post_unnumbered(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_work_t *work,
                                uint32_t through, bool signal)
{
    take_entry(endpoint, work, through, signal);
    post(endpoint, work);
}

void mca_btl_ib_use_ring(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_control_t *offer)
{
    mca_btl_ib_sender_t *sender = &endpoint->sender;
    mca_btl_ib_remote_ring_t *ring = &endpoint->connected->remote_ring;
    endpoint->slot.limit = ring->limit = ring->inline_limit = 0;
    if (NULL == offer) {
        return;
    }
    int trailer = (int) mca_btl_ib_ring_record_size(0, offer->checked);
    ring->checked = offer->checked;
    ring->slot_size = mca_btl_ib_ring_slot_size(offer->checked);
    ring->limit = ring->slot_size - trailer;
    ring->address = offer->address;
    ring->rkey = offer->rkeys[0];
    if (NULL == ring->slots && NULL == (ring->slots = malloc(sizeof(*ring->slots)))) {
        return; /* buffers still work */
    }
    ring->inline_limit = MAX(MIN(sender->max_inline, BTL_IB_SHORT_SLOT) / 8 * 8 - trailer, 0);
    mca_btl_ib_work_t *work = &ring->slots->work;
    *work = (mca_btl_ib_work_t){.wr = {.wr_id = BTL_IB_WORK_SEND,
                                       .sg_list = &work->sge,
                                       .num_sge = 1,
                                       .opcode = IBV_WR_RDMA_WRITE,
                                       .send_flags = IBV_SEND_INLINE,
                                       .wr.rdma.rkey = ring->rkey}};
}

void mca_btl_ib_sender_attach(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_sender_t *sender = &endpoint->sender;
    const mca_btl_ib_qp_t *qp = &connection->qp;
    mca_btl_ib_block(endpoint);
    sender->by_datagram = false;
    sender->connection = connection;
    sender->qp = qp->verbs;
    sender->traffic = &connection->port->traffic;
    sender->max_inline = MIN(qp->max_inline, UINT16_MAX);
    sender->queue_room = sender->queue_depth
        = qp->send_depth - MIN(BTL_IB_ENTRIES_FOR_RDMA, qp->send_depth / 2);
    sender->signal_every = qp->send_depth / 2;
    endpoint->credits = mca_btl_ib_credits_start(qp->own_receives, connection->peer_credits);
    /* The ready-to-use packet has taken a credit and an entry. */
    endpoint->credits.spent = sender->unsignalled = connection->initiator;
    sender->queue_room -= connection->initiator;

    mca_btl_ib_cause_t cause;
    if (sender->max_inline < sizeof(mca_btl_ib_header_t)
        && NULL
               == (connection->acks
                   = mca_btl_ib_pin_new(connection->port->device, ACK_PAGE, 0, &cause))) {
        mca_btl_ib_sender_fail(endpoint, cause, false);
    }
}

void mca_btl_ib_sender_detach(mca_btl_ib_endpoint_t *endpoint)
{
    endpoint->sender.connection = NULL;
    endpoint->sender.qp = NULL;
    mca_btl_ib_block(endpoint);
    mca_btl_ib_use_ring(endpoint, NULL);
}

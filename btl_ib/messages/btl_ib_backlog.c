#include "btl_ib/messages/btl_ib_backlog.h"

#include "btl_ib/base/btl_ib_due.h"
#include "btl_ib/base/btl_ib_watchdog.h"
#include "btl_ib/connect/btl_ib_initiate.h"
#include "btl_ib/messages/btl_ib_ack.h"
#include "btl_ib/messages/btl_ib_endpoint.h"
#include "btl_ib/messages/btl_ib_flow.h"

/* Past this, copying a message again costs more than a work request of its own. One that has yet to
 * be copied into a pinned buffer is packed whatever its size. */
enum {
    LARGEST_PACKED = 1280
};

_Static_assert(sizeof(mca_btl_ib_header_t) + 2 * sizeof(mca_btl_ib_part_t) + BTL_IB_LONGEST_IN_BATCH
                   <= BTL_IB_SMALL_BUFFER,
               "a batch fits a small buffer, with the last part's header and padding");

static size_t backlog_bytes;

size_t mca_btl_ib_backlog_bytes(const mca_btl_ib_endpoint_t *endpoint)
{
    return NULL != endpoint ? endpoint->backlog.bytes : backlog_bytes;
}

static size_t size_of(const mca_btl_ib_buffer_t *buffer)
{
    return buffer->length - sizeof(mca_btl_ib_header_t);
}

/* A batch is a packed packet already. */
static bool is_batch(const mca_btl_ib_buffer_t *buffer)
{
    return mca_btl_ib_header_of(buffer)->flags & BTL_IB_PACKED;
}

/* Its length is counted only now. Whatever takes from the backlog or adds to it comes here first.
 */
BTL_IB_INLINE void close_batch(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_message_t *batch = endpoint->slot.batch;
    if (OPAL_UNLIKELY(NULL != batch)) {
        endpoint->slot.batch = NULL;
        ((mca_btl_ib_buffer_t *) batch)->length += batch->size;
        endpoint->backlog.bytes += batch->size;
        backlog_bytes += batch->size;
    }
}

static void copy_message(char *to, const mca_btl_ib_message_t *message)
{
    mca_btl_ib_copy(to, message->data, message->size);
    mca_btl_ib_copy(to + message->size, message->tail, message->tail_size);
}

/* The completion runs later in this progress call, by when the packet has been posted. */
BTL_IB_INLINE void finish_first(mca_btl_ib_endpoint_t *endpoint, bool failed)
{
    mca_btl_ib_buffer_t *buffer = mca_btl_ib_buffer_pop(&endpoint->backlog.waiting);
    mca_btl_ib_completion_t *completion = &buffer->message.completion;
    backlog_bytes -= buffer->length;
    endpoint->backlog.bytes -= buffer->length;
    if (NULL == completion->done) {
        mca_btl_ib_buffer_release(buffer);
        return;
    }
    completion->failed = failed;
    completion->target = NULL;
    mca_btl_ib_queue_completion(completion);
}

BTL_IB_INLINE void count(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_buffer_t *buffer,
                         size_t copied)
{
    mca_btl_ib_traffic_t *traffic = endpoint->sender.traffic;
    traffic->send_messages += is_batch(buffer) ? buffer->batched : 1;
    traffic->send_bytes += is_batch(buffer) ? buffer->batched_bytes : size_of(buffer);
    traffic->copied_bytes += copied;
}

/* How many waiting messages fit into one packet, and that packet's length. */
static unsigned measure_run(const mca_btl_ib_endpoint_t *endpoint, size_t *length)
{
    size_t most = sizeof(mca_btl_ib_header_t) + mca_btl_ib_max_message(endpoint);
    unsigned messages = 0;
    *length = sizeof(mca_btl_ib_header_t);
    for (const mca_btl_ib_buffer_t *buffer = endpoint->backlog.waiting.head;
         NULL != buffer && (buffer->length <= LARGEST_PACKED || buffer->needs_copy);
         buffer = buffer->next, ++messages) {
        size_t part = is_batch(buffer) ? size_of(buffer) : mca_btl_ib_part_size(size_of(buffer));
        if (*length + part > most) {
            break;
        }
        *length += part;
    }
    return messages;
}

static void pack(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_buffer_t *packet, unsigned messages)
{
    *mca_btl_ib_header_of(packet) = (mca_btl_ib_header_t){.flags = BTL_IB_PACKED};
    for (char *at = packet->message.data; messages > 0; --messages) {
        const mca_btl_ib_buffer_t *buffer = endpoint->backlog.waiting.head;
        char *to = at;
        if (is_batch(buffer)) {
            at += size_of(buffer);
        } else {
            to = mca_btl_ib_part_add(&at, mca_btl_ib_header_of(buffer)->tag, size_of(buffer));
        }
        copy_message(to, &buffer->message);
        count(endpoint, buffer, buffer->message.size);
        finish_first(endpoint, false);
    }
}

/* Makes a packet of the first waiting messages. NULL if there is no pinned buffer for it. */
static mca_btl_ib_buffer_t *next_packet(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_buffer_t *first = endpoint->backlog.waiting.head;
    size_t length = 0;
    unsigned messages = NULL != first->next ? measure_run(endpoint, &length) : 1;
    mca_btl_ib_buffer_t *packet;
    if (messages > 1 && NULL != (packet = mca_btl_ib_take_for_packet(endpoint, length))) {
        packet->length = length;
        pack(endpoint, packet, messages);
        return packet;
    }
    if (!first->needs_copy) {
        packet = first;
        ++first->holders;
    } else if (NULL != (packet = mca_btl_ib_take_for_packet(endpoint, first->length))) {
        packet->length = first->length;
        *mca_btl_ib_header_of(packet) = *mca_btl_ib_header_of(first);
        copy_message(packet->message.data, &first->message);
    } else {
        return NULL;
    }
    count(endpoint, first, first->needs_copy ? first->message.size : 0);
    finish_first(endpoint, false);
    return packet; /* NOLINT(clang-analyzer-unix.Malloc): the hold taken above keeps it */
}

/* One doorbell for all. */
static void post_waiting(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_work_t chain[BTL_IB_SEND_WINDOW];
    int length = 0;
    for (; NULL != endpoint->backlog.waiting.head && mca_btl_ib_has_room(endpoint); ++length) {
        close_batch(endpoint);
        mca_btl_ib_buffer_t *packet = next_packet(endpoint);
        if (NULL == packet) {
            break;
        }
        if (OPAL_UNLIKELY(endpoint->sender.by_datagram)) {
            mca_btl_ib_flow_add(endpoint, packet);
            continue;
        }
        mca_btl_ib_prepare_packet(endpoint, packet, &chain[length]);
        if (length > 0) {
            chain[length - 1].wr.next = &chain[length].wr;
        }
    }
    endpoint->sender.urgent &= NULL != endpoint->backlog.waiting.head;
    if (OPAL_UNLIKELY(endpoint->sender.by_datagram)) {
        mca_btl_ib_flow_transmit(endpoint);
    } else if (length > 0) {
        endpoint->connected->starved_since = 0;
        mca_btl_ib_post(endpoint, chain);
    }
}

static void come_back_later(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_block(endpoint);
    mca_btl_ib_start_timers(endpoint);
    mca_btl_ib_watchdog_start();
}

void mca_btl_ib_flush(mca_btl_ib_endpoint_t *endpoint)
{
    endpoint->sender.corked = false;
    if (!mca_btl_ib_can_send(&endpoint->sender)) {
        return;
    }
    bool is_closing = mca_btl_ib_is_closing(endpoint);
    if (endpoint->connected->replay.active) {
        mca_btl_ib_replay_post(endpoint);
    } else if (OPAL_LIKELY(!is_closing)) {
        post_waiting(endpoint);
    }
    if (mca_btl_ib_ack_is_due(endpoint)) {
        mca_btl_ib_send_ack(endpoint);
    }
    endpoint->sender.clear = mca_btl_ib_can_send(&endpoint->sender)
                             && !endpoint->connected->replay.active && !is_closing
                             && NULL == endpoint->backlog.waiting.head;
    if (!endpoint->sender.clear) {
        come_back_later(endpoint);
    }
}

void mca_btl_ib_cork(mca_btl_ib_endpoint_t *endpoint)
{
    endpoint->sender.corked = true;
    mca_btl_ib_block(endpoint);
    mca_btl_ib_start_timers(endpoint);
}

void mca_btl_ib_on_sent(mca_btl_ib_connection_t *connection, uint64_t wr_id)
{
    mca_btl_ib_endpoint_t *endpoint = connection->endpoint;
    if (connection != endpoint->sender.connection) {
        return;
    }
    uint32_t through = wr_id >> 32;
    endpoint->sender.queue_room += (uint32_t) wr_id >> BTL_IB_WORK_KIND_BITS;
    if (mca_btl_ib_is_after(through, endpoint->sequence.delivered)) {
        endpoint->sequence.delivered = through;
    }
    if (OPAL_UNLIKELY(endpoint->connected->replay.active)
        && 0 == mca_btl_ib_in_flight(&endpoint->sequence)) {
        mca_btl_ib_replay_end(endpoint);
    }
    if (!endpoint->sender.clear || mca_btl_ib_ack_is_due(endpoint)) {
        mca_btl_ib_flush(endpoint);
    }
}

mca_btl_ib_message_t *mca_btl_ib_message_alloc(mca_btl_ib_endpoint_t *endpoint, size_t size)
{
    size_t length = sizeof(mca_btl_ib_header_t) + size;
    bool small = length <= BTL_IB_SMALL_BUFFER;
    if (!small && size > mca_btl_ib_max_message(endpoint)) {
        return NULL;
    }
    /* A small message that has to wait will be copied into a packed packet anyway. None takes a
     * pool's last buffer, which the messages ahead of it may need. */
    mca_btl_ib_pool_t *pool = mca_btl_ib_pinned_pool_for(length);
    bool pinned
        = !endpoint->sender.by_datagram && (endpoint->sender.clear || !small)
          && pool->in_use < pool->budget
          && ((NULL != pool->free && NULL != pool->free->next) || mca_btl_ib_pool_grow(pool));
    mca_btl_ib_buffer_t *buffer
        = pinned ? mca_btl_ib_buffer_take(pool) : mca_btl_ib_buffer_take_unpinned(length);
    if (OPAL_LIKELY(NULL != buffer)) {
        buffer->message.completion.done = NULL;
        buffer->message.completion.background = false;
        buffer->message.size = size;
        buffer->message.tail_size = 0;
    }
    return (mca_btl_ib_message_t *) buffer;
}

static void enqueue(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_buffer_t *buffer, unsigned flags)
{
    bool urgent = flags & BTL_IB_URGENT;
    buffer->dispensable = flags & BTL_IB_DISPENSABLE;
    mca_btl_ib_backlog_t *backlog = &endpoint->backlog;
    bool first = NULL == backlog->waiting.head;
    close_batch(endpoint);
    mca_btl_ib_buffer_push(&backlog->waiting, buffer);
    backlog_bytes += buffer->length;
    backlog->bytes += buffer->length;
    endpoint->sender.urgent |= urgent;
    if (endpoint->sender.clear || (urgent && !endpoint->sender.corked)) {
        mca_btl_ib_flush(endpoint);
    }
    if (first && NULL == endpoint->sender.connection && !endpoint->sender.by_datagram) {
        mca_btl_ib_connect(endpoint->peer, BTL_IB_LANE_MESSAGES, false);
    }
}

/* Datagrams are copied out of any buffer that holds the whole packet and stays as it is. */
static bool can_be_cut(const mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_message_t *message,
                       unsigned flags)
{
    return endpoint->sender.by_datagram && 0 == message->tail_size && !(flags & BTL_IB_REUSABLE);
}

bool mca_btl_ib_send(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_message_t *message, uint8_t tag,
                     unsigned flags)
{
    mca_btl_ib_buffer_t *buffer = (mca_btl_ib_buffer_t *) message;
    buffer->length = sizeof(mca_btl_ib_header_t) + message->size + message->tail_size;
    buffer->needs_copy
        = NULL == buffer->region || message->tail_size > 0 || (flags & BTL_IB_REUSABLE);
    mca_btl_ib_header_of(buffer)->tag = tag;
    mca_btl_ib_header_of(buffer)->flags = 0;
    if (!endpoint->sender.clear || (buffer->needs_copy && !can_be_cut(endpoint, message, flags))
        || !mca_btl_ib_has_room(endpoint)) {
        if (OPAL_UNLIKELY(NULL == endpoint->sender.connection)) {
            (void) mca_btl_ib_use_datagrams(endpoint);
        }
        enqueue(endpoint, buffer, flags);
        return false;
    }
    buffer->holders += NULL != message->completion.done;
    mca_btl_ib_post_alone(endpoint, buffer);
    return true;
}

/* It is not posted here, since its message has yet to be written. Whatever made reserve refuse, a
 * completion, an ACK, a connection or a timer will flush it. */
mca_btl_ib_message_t *mca_btl_ib_batch_start(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_buffer_t *batch = mca_btl_ib_buffer_take_unpinned(BTL_IB_SMALL_BUFFER);
    if (NULL == batch) {
        return NULL;
    }
    batch->message.completion.background = false;
    batch->message.size = batch->message.tail_size = batch->batched = batch->batched_bytes = 0;
    batch->length = sizeof(mca_btl_ib_header_t);
    batch->needs_copy = true;
    *mca_btl_ib_header_of(batch) = (mca_btl_ib_header_t){.flags = BTL_IB_PACKED};
    if (endpoint->sender.clear) {
        come_back_later(endpoint);
    }
    enqueue(endpoint, batch, 0);
    return endpoint->slot.batch = &batch->message;
}

char *mca_btl_ib_batch_add(mca_btl_ib_message_t *batch, uint8_t tag, size_t size)
{
    mca_btl_ib_buffer_t *buffer = (mca_btl_ib_buffer_t *) batch;
    char *at = batch->data + batch->size;
    batch->size += mca_btl_ib_part_size(size);
    buffer->batched += 1;
    buffer->batched_bytes += size;
    return mca_btl_ib_part_add(&at, tag, size);
}

void mca_btl_ib_send_control(mca_btl_ib_endpoint_t *endpoint, uint8_t tag,
                             const mca_btl_ib_control_t *control)
{
    mca_btl_ib_message_t *message = mca_btl_ib_message_alloc(endpoint, sizeof(*control));
    if (NULL != message) {
        memcpy(message->data, control, sizeof(*control));
        (void) mca_btl_ib_send(endpoint, message, tag,
                               BTL_IB_TAG_RING == tag ? BTL_IB_DISPENSABLE : 0);
    }
}

bool mca_btl_ib_has_backlog(const mca_btl_ib_endpoint_t *endpoint)
{
    const mca_btl_ib_buffer_t *buffer = endpoint->backlog.waiting.head;
    while (NULL != buffer && buffer->dispensable) {
        buffer = buffer->next;
    }
    return NULL != buffer;
}

void mca_btl_ib_backlog_cancel(mca_btl_ib_endpoint_t *endpoint)
{
    close_batch(endpoint);
    while (NULL != endpoint->backlog.waiting.head) {
        finish_first(endpoint, true);
    }
}

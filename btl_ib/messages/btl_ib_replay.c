#include "btl_ib/messages/btl_ib_replay.h"

#include "btl_ib/messages/btl_ib_endpoint.h"

#include <errno.h>

/* Gives each unacknowledged packet a buffer, which with `pinned` must be a pinned one. */
static bool retain_packets(mca_btl_ib_endpoint_t *endpoint, bool pinned)
{
    mca_btl_ib_sender_t *sender = &endpoint->sender;
    mca_btl_ib_buffer_t **at = &sender->retained.head;
    for (uint32_t seq = endpoint->sequence.acked; seq != endpoint->sequence.next;
         ++seq, at = &(*at)->next) {
        mca_btl_ib_buffer_t *old = NULL != *at && seq == (*at)->seq ? *at : NULL;
        if (NULL != old && (!pinned || NULL != old->region)) {
            continue;
        }
        size_t length
            = NULL != old
                  ? old->length
                  : endpoint->connected->remote_ring.slots->lengths[seq % BTL_IB_SEND_WINDOW];
        mca_btl_ib_buffer_t *buffer
            = pinned ? mca_btl_ib_buffer_take(mca_btl_ib_pinned_pool_for(length))
                     : mca_btl_ib_buffer_take_unpinned(length);
        if (NULL == buffer) {
            return false;
        }
        memcpy(mca_btl_ib_header_of(buffer),
               NULL != old
                   ? (void *) mca_btl_ib_header_of(old)
                   : endpoint->connected->remote_ring.slots->packets[seq % BTL_IB_SEND_WINDOW],
               length);
        buffer->length = length;
        buffer->seq = seq;
        buffer->next = NULL != old ? old->next : *at;
        *at = buffer;
        if (NULL == buffer->next) {
            sender->retained.tail = &buffer->next;
        }
        if (NULL != old) {
            mca_btl_ib_buffer_release(old);
        }
    }
    return true;
}

bool mca_btl_ib_retain_inline_packets(mca_btl_ib_endpoint_t *endpoint)
{
    return retain_packets(endpoint, false);
}

void mca_btl_ib_replay_start(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_sequence_t *sequence = &endpoint->sequence;
    sequence->delivered = sequence->acked;
    endpoint->connected->replay = (mca_btl_ib_replay_t){
        .acked = sequence->acked, .first = sequence->acked, .end = sequence->next};
    if (!retain_packets(endpoint, true)) {
        mca_btl_ib_sender_fail(endpoint, (mca_btl_ib_cause_t){"ibv_reg_mr", ENOMEM}, false);
        return;
    }
    endpoint->connected->replay.next = endpoint->sender.retained.head;
    endpoint->connected->replay.active = NULL != endpoint->connected->replay.next;
}

void mca_btl_ib_replay_post(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_replay_t *replay = &endpoint->connected->replay;
    while (NULL != endpoint->sender.qp && NULL != replay->next && endpoint->sender.queue_room > 0
           && mca_btl_ib_credits_allow_message(&endpoint->credits)) {
        mca_btl_ib_buffer_t *buffer = replay->next;
        replay->next = buffer->next;
        mca_btl_ib_post_again(endpoint, buffer);
    }
}

void mca_btl_ib_replay_end(mca_btl_ib_endpoint_t *endpoint)
{
    if (endpoint->connected->replay.active) {
        endpoint->connected->replay.active = false;
        mca_btl_ib_release_through(endpoint, endpoint->connected->replay.acked);
    }
}

bool mca_btl_ib_replay_has_worked(const mca_btl_ib_endpoint_t *endpoint)
{
    return endpoint->connected->replay.first == endpoint->connected->replay.end
           || endpoint->connected->replay.first != mca_btl_ib_arrived(endpoint);
}

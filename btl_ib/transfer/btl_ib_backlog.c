/* What could not go at once: waiting messages, replays, acknowledgements and send callbacks. */
#include "btl_ib/transfer/btl_ib_post.h"

#include <sys/param.h>

/* Past this, copying a message again costs more than a request of its own. */
enum {
    LARGEST_PACKED = 1280
};

static mca_btl_ib_frag_t *done, **done_end = &done;

void mca_btl_ib_descriptor_done(mca_btl_ib_frag_t *frag)
{
    frag->next_done = NULL;
    *done_end = frag;
    done_end = &frag->next_done;
    mca_btl_ib_transfer.due |= BTL_IB_DUE_SENDS;
}

int mca_btl_ib_call_back_sends(void)
{
    int count = 0;
    for (; NULL != done; ++count) {
        mca_btl_ib_frag_t *frag = done;
        done = frag->next_done;
        if (NULL == done) {
            done_end = &done;
        }
        bool ours = frag->base.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP;
        if (NULL != frag->base.des_cbfunc && !mca_btl_ib_transfer.closing) {
            BTL_IB_UNLOCK();
            frag->base.des_cbfunc(mca_btl_ib_transfer.upper.module, frag->endpoint, &frag->base,
                                  OPAL_SUCCESS);
            BTL_IB_LOCK();
        }
        if (ours) {
            mca_btl_ib_frag_release(frag);
        }
    }
    return count;
}

/* How many waiting messages fit into one packet, and that packet's length. */
static unsigned measure_run(const mca_btl_ib_endpoint_t *endpoint, size_t *length)
{
    size_t most = MIN(mca_btl_ib_settings.buffer_size, endpoint->peer->buffer_size);
    unsigned count = 0;
    *length = sizeof(mca_btl_ib_header_t);
    for (const mca_btl_ib_frag_t *frag = endpoint->waiting.head;
         NULL != frag && frag->length <= LARGEST_PACKED; frag = frag->next, ++count) {
        size_t part = mca_btl_ib_part_size(frag->segment.seg_len);
        if (*length + part > most) {
            break;
        }
        *length += part;
    }
    return count;
}

static mca_btl_ib_frag_t *dequeue(mca_btl_ib_endpoint_t *endpoint, bool copied)
{
    mca_btl_ib_frag_t *frag = mca_btl_ib_frag_pop(&endpoint->waiting);
    mca_btl_ib_traffic_t *traffic = &endpoint->pipe->port->traffic;
    ++traffic->send_messages;
    traffic->send_bytes += frag->segment.seg_len;
    traffic->copied_bytes += copied ? frag->segment.seg_len : 0;
    /* The callback runs later, when the lock is next let go: by then this has been posted. */
    mca_btl_ib_descriptor_done(frag);
    return frag;
}

/* NULL if there is no pinned frag to carry it. */
static mca_btl_ib_frag_t *next_packet(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_frag_t *first = endpoint->waiting.head;
    size_t length;
    unsigned count = measure_run(endpoint, &length);
    /* A descriptor that its owner may fill again cannot also serve for replay. */
    if (count < 2 && NULL != mca_btl_ib_frag_registration(first)
        && (first->base.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP)) {
        ++first->holders;
        return dequeue(endpoint, false);
    }
    length = count < 2 ? first->length : length;
    mca_btl_ib_frag_t *carrier = mca_btl_ib_take_carrier(endpoint, length);
    if (NULL == carrier) {
        return NULL;
    }
    carrier->length = length;
    mca_btl_ib_header_t *header = mca_btl_ib_frag_header(carrier);
    if (count < 2) {
        memcpy(header, mca_btl_ib_frag_header(dequeue(endpoint, true)), length);
        return carrier;
    }
    *header = (mca_btl_ib_header_t){.flags = BTL_IB_PACKED};
    for (char *at = (char *) (header + 1); count > 0; --count) {
        const mca_btl_ib_frag_t *frag = dequeue(endpoint, true);
        at = mca_btl_ib_part_write(at, mca_btl_ib_frag_header(frag)->tag,
                                   frag->segment.seg_addr.pval, frag->segment.seg_len);
    }
    return carrier;
}

/* One doorbell for all. */
static void post_waiting(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_request_t requests[BTL_IB_WINDOW];
    int count = 0;
    for (; NULL != endpoint->waiting.head && mca_btl_ib_has_room(endpoint); ++count) {
        mca_btl_ib_frag_t *packet = next_packet(endpoint);
        if (NULL == packet) {
            break;
        }
        mca_btl_ib_commit(endpoint, packet, &requests[count]);
        if (count > 0) {
            requests[count - 1].wr.next = &requests[count].wr;
        }
    }
    endpoint->reply_waits &= NULL != endpoint->waiting.head;
    if (count > 0) {
        endpoint->stuck_since = 0;
        mca_btl_ib_post(endpoint, requests);
    }
}

/* Each is signalled: an ack may stem from the old link, so only a completion frees the buffer. */
static void post_replays(mca_btl_ib_endpoint_t *endpoint)
{
    while (NULL != endpoint->qp && NULL != endpoint->replay_next && endpoint->queue_room > 0
           && mca_btl_ib_credits_allow_message(&endpoint->credits)) {
        mca_btl_ib_frag_t *frag = endpoint->replay_next;
        endpoint->replay_next = frag->next;
        mca_btl_ib_request_t request;
        mca_btl_ib_acknowledge_in(endpoint, mca_btl_ib_frag_header(frag));
        mca_btl_ib_describe_send(endpoint, frag, &request);
        mca_btl_ib_take_place(endpoint, &request, ++endpoint->replay_seq, true);
        mca_btl_ib_post(endpoint, &request);
    }
}

void mca_btl_ib_send_bare(mca_btl_ib_endpoint_t *endpoint, uint8_t flags)
{
    if (NULL == endpoint->qp || 0 == endpoint->queue_room
        || !mca_btl_ib_credits_allow_bare(&endpoint->credits)) {
        return;
    }
    mca_btl_ib_header_t header = {.flags = BTL_IB_BARE | flags};
    mca_btl_ib_request_t request = {.wr = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE},
                                    .sge = {.addr = (uintptr_t) &header, .length = sizeof(header)}};
    mca_btl_ib_acknowledge_in(endpoint, &header);
    const struct ibv_mr *spare = endpoint->pipe->scratch;
    if (NULL != spare) {
        /* No inline: a place is free again before this comes round, as the queue is no deeper. */
        mca_btl_ib_header_t *place = spare->addr;
        place += endpoint->pipe->bare_count++ % endpoint->pipe->link->qp.send_depth;
        *place = header;
        request.wr.send_flags = 0;
        request.sge = (struct ibv_sge){(uintptr_t) place, sizeof(header), spare->lkey};
    }
    ++endpoint->credits.spent;
    mca_btl_ib_take_place(endpoint, &request,
                          endpoint->replaying ? endpoint->replay_seq : endpoint->next_seq,
                          flags & BTL_IB_ACK_NOW);
    mca_btl_ib_post(endpoint, &request);
}

void mca_btl_ib_flush(mca_btl_ib_endpoint_t *endpoint)
{
    endpoint->gathering = false;
    if (NULL == endpoint->qp) {
        return;
    }
    if (endpoint->replaying) {
        post_replays(endpoint);
    } else {
        post_waiting(endpoint);
    }
    if (mca_btl_ib_ack_is_due(endpoint)) {
        mca_btl_ib_send_bare(endpoint, 0);
    }
    endpoint->clear
        = NULL != endpoint->qp && !endpoint->replaying && NULL == endpoint->waiting.head;
    if (!endpoint->clear) {
        mca_btl_ib_add_chore(endpoint);
    }
}

void mca_btl_ib_on_sent(mca_btl_ib_pipe_t *pipe, uint64_t wr_id)
{
    mca_btl_ib_endpoint_t *endpoint = pipe->endpoint;
    if (pipe != endpoint->pipe) {
        return;
    }
    uint32_t through = wr_id >> 32;
    endpoint->queue_room += (uint32_t) wr_id >> BTL_IB_WORK_KIND_BITS;
    if ((int32_t) (through - endpoint->delivered) > 0) {
        endpoint->delivered = through;
    }
    if (OPAL_UNLIKELY(endpoint->replaying) && endpoint->delivered == endpoint->next_seq) {
        endpoint->replaying = false;
        mca_btl_ib_release_through(endpoint, endpoint->acked_in_replay);
    }
    if (!endpoint->clear || mca_btl_ib_ack_is_due(endpoint)) {
        mca_btl_ib_flush(endpoint);
    }
}

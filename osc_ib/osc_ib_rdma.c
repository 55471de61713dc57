/* Long puts and gets by RDMA, straight from or to the program's buffer. */
#include "osc_ib/osc_ib_transfer.h"

#include "osc_ib/osc_ib_dynamic.h"
#include "osc_ib/osc_ib_pending.h"
#include "osc_ib/osc_ib_send.h"

#include <sys/param.h>

enum {
    /* Shorter blocks of a scattered access go faster packed, and spare the adapter's queue. */
    SHORTEST_BLOCK = 2 << 10,
    /* A buffer is pinned with its gaps, so they must not be most of it. */
    MOST_SPAN_PER_BYTE = 8,
};

static void on_done(mca_btl_ib_completion_t *completion)
{
    mca_osc_ib_pending_t *pending = (mca_osc_ib_pending_t *) completion;
    if (OPAL_UNLIKELY(NULL == pending->peer)) {
        free(pending);
        return;
    }
    mca_osc_ib_rdma_finish(pending);
    mca_osc_ib_pending_free(pending);
}

/* The keys hold until the access is complete, since the program must not detach before then. */
static bool find_keys(mca_osc_ib_peer_t *peer, const mca_osc_ib_buffer_t *target,
                      mca_btl_ib_keys_t *keys)
{
    uintptr_t start, end;
    if (NULL == peer->endpoint || !mca_osc_ib_span_of(target, &start, &end)) {
        return false;
    }
    const mca_osc_ib_range_t range = {start, end};
    mca_osc_ib_outgoing_t out
        = mca_osc_ib_begin(peer, OSC_IB_FIND_KEYS, OSC_IB_WANTS_REPLY, sizeof(range));
    memcpy(out.header + 1, &range, sizeof(range));
    mca_osc_ib_send(peer, &out, OSC_IB_REQUEST_TAG);
    peer->messages.issued += out.size;
    keys->rkeys[0] = BTL_IB_NO_KEY;
    mca_osc_ib_await_reply(peer, keys, sizeof(*keys), NULL);
    mca_osc_ib_wait_for_messages(peer, peer->messages.issued);
    return BTL_IB_NO_KEY != keys->rkeys[0];
}

/* Pinning can take long, so it releases the lock. */
static mca_btl_ib_region_t *pin(const mca_osc_ib_buffer_t *local, size_t size, bool is_written)
{
    uintptr_t start, end;
    if (!mca_osc_ib_span_of(local, &start, &end) || (end - start) / MOST_SPAN_PER_BYTE > size) {
        return NULL;
    }
    OSC_IB_UNLOCK();
    mca_btl_ib_region_t *region = mca_osc_ib_core.register_memory(
        (void *) start, end - start, is_written ? BTL_IB_LOCAL_WRITE : 0);
    OSC_IB_LOCK();
    return region;
}

bool mca_osc_ib_start_rdma(mca_osc_ib_transfer_t *transfer, const mca_osc_ib_buffer_t *local,
                           const mca_osc_ib_buffer_t *target)
{
    mca_osc_ib_peer_t *peer = transfer->peer;
    bool is_get = transfer->fetches;
    mca_osc_ib_cursor_t *ours = is_get ? &transfer->result : &transfer->operand;
    mca_btl_ib_keys_t keys = peer->part->keys;
    if (MIN(mca_osc_ib_cursor_block_length(ours), mca_osc_ib_cursor_block_length(&transfer->target))
            < SHORTEST_BLOCK
        || !(peer->window->is_dynamic
                 ? transfer->size >= OSC_IB_DYNAMIC_RDMA_FROM && find_keys(peer, target, &keys)
                 : peer->takes_rdma)) {
        return false;
    }
    mca_btl_ib_region_t *region = pin(local, transfer->size, is_get);
    if (NULL == region) {
        return false;
    }
    mca_osc_ib_request_ensure(&transfer->request, peer->window->win)->region = region;
    for (size_t left = transfer->size, size; left > 0; left -= size) {
        size = mca_osc_ib_cursor_peek(ours, mca_osc_ib_cursor_peek(&transfer->target, left));
        mca_osc_ib_pending_t *pending = mca_osc_ib_pending_new();
        pending->completion.done = on_done;
        mca_osc_ib_rdma_begin(peer, pending, transfer->request);
        uintptr_t offset = (uintptr_t) mca_osc_ib_cursor_take(&transfer->target, size);
        const mca_btl_ib_operation_t operation
            = {peer->endpoint, mca_osc_ib_cursor_take(ours, size),
               region,         peer->part->base + offset,
               &keys,          &pending->completion};
        (is_get ? mca_osc_ib_core.get : mca_osc_ib_core.put)(&operation, size);
    }
    peer->rdma.last_borrowing = peer->rdma.issued;
    return true;
}

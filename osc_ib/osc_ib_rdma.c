/* Long accesses by RDMA, straight from or to the program's buffer. */
#include "osc_ib/osc_ib_transfer.h"

#include "osc_ib/osc_ib_dynamic.h"
#include "osc_ib/osc_ib_landing.h"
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

static void post(mca_osc_ib_transfer_t *transfer, void *local, uint64_t remote,
                 const mca_btl_ib_keys_t *keys, size_t size)
{
    mca_osc_ib_pending_t *pending = mca_osc_ib_pending_new();
    pending->completion.done = on_done;
    mca_osc_ib_rdma_begin(transfer->peer, pending, transfer->request);
    const mca_btl_ib_operation_t operation
        = {transfer->peer->endpoint, local, transfer->request->region, remote, keys,
           &pending->completion};
    (transfer->fetches ? mca_osc_ib_core.get : mca_osc_ib_core.put)(&operation, size);
}

/* Sends a request whose reply has `size` bytes, and returns its ticket. */
static uint64_t ask(mca_osc_ib_peer_t *peer, const mca_osc_ib_outgoing_t *out, void *reply,
                    size_t size)
{
    mca_osc_ib_send(peer, out, OSC_IB_REQUEST_TAG);
    peer->messages.issued += out->size;
    mca_osc_ib_mark_busy(peer);
    mca_osc_ib_await_reply(peer, reply, size, NULL);
    return peer->messages.issued;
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
    mca_osc_ib_outgoing_t out = mca_osc_ib_begin(peer, OSC_IB_FIND_KEYS, 0, sizeof(range));
    memcpy(out.header + 1, &range, sizeof(range));
    keys->rkeys[0] = BTL_IB_NO_KEY;
    mca_osc_ib_wait_for_messages(peer, ask(peer, &out, keys, sizeof(*keys)));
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
        uintptr_t offset = (uintptr_t) mca_osc_ib_cursor_take(&transfer->target, size);
        post(transfer, mca_osc_ib_cursor_take(ours, size), peer->part->base + offset, &keys, size);
    }
    peer->rdma.last_borrowing = peer->rdma.issued;
    return true;
}

/* Each half is told by a request like any other, so accumulates keep their order. */
static void land(mca_osc_ib_transfer_t *transfer, const mca_osc_ib_loan_t *loan)
{
    mca_osc_ib_peer_t *peer = transfer->peer;
    mca_btl_ib_keys_t keys;
    memcpy(&keys, loan->keys, sizeof(keys));
    uint64_t tickets[2] = {0};
    for (int half = 0; transfer->size > 0 && !peer->window->is_closed; half = !half) {
        size_t size = MIN(transfer->size, OSC_IB_HALF_AREA);
        transfer->size -= size;
        mca_osc_ib_wait_for_messages(peer, tickets[half]);
        post(transfer, mca_osc_ib_cursor_take(&transfer->operand, size),
             loan->address + (uint64_t) half * OSC_IB_HALF_AREA, &keys, size);
        mca_osc_ib_wait_for_rdma(peer, peer->rdma.issued);

        const mca_osc_ib_landed_t landed
            = {(uintptr_t) mca_osc_ib_cursor_take(&transfer->target, size), size, loan->area, half};
        mca_osc_ib_outgoing_t out = mca_osc_ib_begin(
            peer, OSC_IB_LANDED, 0 == transfer->size ? OSC_IB_RETURNS : 0, sizeof(landed));
        out.header->op = transfer->op;
        out.header->type = transfer->type;
        memcpy(out.header + 1, &landed, sizeof(landed));
        tickets[half] = ask(peer, &out, NULL, 0);
    }
    mca_osc_ib_solicit(peer); /* others may need the area */
}

bool mca_osc_ib_accumulate_by_rdma(mca_osc_ib_transfer_t *transfer,
                                   const mca_osc_ib_buffer_t *operand)
{
    mca_osc_ib_peer_t *peer = transfer->peer;
    mca_btl_ib_region_t *region;
    if (transfer->size < OSC_IB_HALF_AREA || NULL == peer->endpoint
        || NULL != transfer->operand.blocks || NULL != transfer->target.blocks
        || 0 != OSC_IB_LONGEST_MESSAGE % transfer->element
        || NULL == (region = pin(operand, transfer->size, false))) {
        return false;
    }
    mca_osc_ib_request_ensure(&transfer->request, peer->window->win)->region = region;
    mca_osc_ib_loan_t loan = {0};
    mca_osc_ib_outgoing_t out = mca_osc_ib_begin(peer, OSC_IB_BORROW, 0, 0);
    mca_osc_ib_wait_for_messages(peer, ask(peer, &out, &loan, sizeof(loan)));
    if (0 != loan.address) {
        land(transfer, &loan);
    }
    return 0 != loan.address;
}

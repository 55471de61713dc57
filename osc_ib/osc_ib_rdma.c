/* Puts and gets by RDMA. A short one is copied, which costs less than finding its registration. */
#include "osc_ib/osc_ib_transfer.h"

#include "osc_ib/osc_ib_dynamic.h"
#include "osc_ib/osc_ib_pending.h"
#include "osc_ib/osc_ib_send.h"

#include <sys/mman.h>
#include <sys/param.h>

enum {
    SHORT_SLOT = 128,
    LONG_SLOT = 8 << 10,
    /* Shorter blocks of a scattered access go faster packed, and spare the adapter's queue. */
    SHORTEST_BLOCK = 2 << 10,
    /* A buffer is pinned with its gaps, so they must not be most of it. */
    MOST_SPAN_PER_BYTE = 8,
};

/* Pinned slots of one size. A free one starts with a pointer to the next. */
typedef struct {
    size_t slot_size, size;
    void **free;
    char *base;
    mca_btl_ib_region_t *region;
    bool was_tried;
} staging_t;

static staging_t stagings[] = {{.slot_size = SHORT_SLOT, .size = 256 * SHORT_SLOT},
                               {.slot_size = LONG_SLOT, .size = 32 * LONG_SLOT}};

BTL_IB_INLINE staging_t *staging_for(size_t size)
{
    return &stagings[size > SHORT_SLOT];
}

BTL_IB_INLINE void free_slot(staging_t *staging, void *slot)
{
    *(void **) slot = staging->free;
    staging->free = slot;
}

BTL_IB_COLD static void pin_staging(staging_t *staging)
{
    staging->was_tried = true;
    void *base
        = mmap(NULL, staging->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    staging->base = mca_osc_ib_check_allocation(MAP_FAILED != base ? base : NULL);
    staging->region = mca_osc_ib_core.register_memory(base, staging->size, BTL_IB_LOCAL_WRITE);
    for (size_t at = 0; NULL != staging->region && at < staging->size; at += staging->slot_size) {
        free_slot(staging, staging->base + at);
    }
}

void mca_osc_ib_rdma_close(void)
{
    for (staging_t *staging = stagings; staging <= staging_for(LONG_SLOT); ++staging) {
        size_t idle = 0;
        for (void **slot = staging->free; NULL != slot; slot = *slot) {
            idle += staging->slot_size;
        }
        /* Otherwise the adapter may still write there, and the core unpins it when it closes. */
        if (idle == staging->size) {
            mca_osc_ib_core.deregister(staging->region);
        }
        if (idle == staging->size || (staging->was_tried && NULL == staging->region)) {
            munmap(staging->base, staging->size);
        }
        *staging = (staging_t){.slot_size = staging->slot_size, .size = staging->size};
    }
}

/* It never waits: the slots may all be held up by some other peer. */
__attribute__((noinline)) static bool find_slot(staging_t *staging, mca_osc_ib_window_t *window)
{
    if (!staging->was_tried) {
        pin_staging(staging);
    } else if (NULL != staging->region) {
        (void) mca_osc_ib_poll(window);
    }
    return NULL != staging->free;
}

static void on_done(mca_btl_ib_completion_t *completion)
{
    mca_osc_ib_pending_t *pending = (mca_osc_ib_pending_t *) completion;
    mca_osc_ib_peer_t *peer = pending->peer;
    if (OPAL_UNLIKELY(NULL == peer)) {
        free(pending); /* the component has been finalized */
        return;
    }
    if (OPAL_UNLIKELY(completion->failed)) {
        mca_osc_ib_close(peer->window);
    }
    if (NULL != pending->slot) {
        if (NULL != pending->result && !peer->window->is_closed) {
            mca_osc_ib_copy(pending->result, pending->slot, pending->size);
        }
        free_slot(staging_for(pending->size), pending->slot);
    }
    mca_osc_ib_pending_finish(&peer->rdma.pending, pending,
                              peer->window->is_closed ? OSC_IB_ERR_PEER_LOST : MPI_SUCCESS);
}

BTL_IB_INLINE mca_osc_ib_pending_t *add_pending(mca_osc_ib_peer_t *peer,
                                                mca_osc_ib_request_t *request)
{
    mca_osc_ib_pending_t *pending
        = mca_osc_ib_pending_add(&peer->rdma.pending, ++peer->rdma.issued, request);
    pending->completion.done = on_done;
    pending->peer = peer;
    mca_osc_ib_mark_busy(peer);
    return pending;
}

BTL_IB_INLINE bool stage(mca_osc_ib_peer_t *peer, uintptr_t offset, void *local, size_t size,
                         bool is_put, mca_osc_ib_request_t *request)
{
    staging_t *staging = staging_for(size);
    if (size > LONG_SLOT || (NULL == staging->free && !find_slot(staging, peer->window))) {
        return false;
    }
    mca_osc_ib_pending_t *pending = add_pending(peer, request);
    pending->slot = staging->free;
    staging->free = *staging->free;
    pending->size = size;
    pending->result = is_put ? NULL : local;
    const mca_btl_ib_operation_t operation
        = {peer->endpoint,    pending->slot,       staging->region, peer->part->base + offset,
           &peer->part->keys, &pending->completion};
    if (is_put) {
        mca_osc_ib_copy(pending->slot, local, size);
        mca_osc_ib_core.put(&operation, size);
    } else {
        peer->rdma.last_borrowing = pending->ticket;
        mca_osc_ib_core.get(&operation, size);
    }
    return true;
}

bool mca_osc_ib_stage_put(mca_osc_ib_peer_t *peer, uintptr_t offset, const void *from, size_t size)
{
    return stage(peer, offset, (void *) from, size, true, NULL);
}

bool mca_osc_ib_stage_get(mca_osc_ib_peer_t *peer, uintptr_t offset, void *to, size_t size,
                          mca_osc_ib_request_t *request)
{
    return stage(peer, offset, to, size, false, request);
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
        mca_osc_ib_pending_t *pending = add_pending(peer, transfer->request);
        pending->slot = NULL;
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

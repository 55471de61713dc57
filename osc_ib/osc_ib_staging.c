#include "osc_ib/osc_ib_staging.h"

#include <sys/mman.h>

typedef struct {
    size_t slot_size, count;
    mca_osc_ib_slot_t *slots; /* NULL until they are first needed */
    char *bytes;
    mca_btl_ib_region_t *region; /* NULL if there is no room to pin them */
} pool_t;

static pool_t pools[] = {{.slot_size = OSC_IB_SHORT_SLOT, .count = 256},
                         {.slot_size = OSC_IB_LONG_SLOT, .count = 32}};
mca_osc_ib_slot_t *mca_osc_ib_free_slots[2];

BTL_IB_INLINE void free_slot(mca_osc_ib_slot_t *slot)
{
    slot->next = *slot->home;
    *slot->home = slot;
}

__attribute__((noinline)) static void finish_with_result(mca_osc_ib_slot_t *slot)
{
    mca_osc_ib_pending_t *pending = &slot->pending;
    if (OPAL_UNLIKELY(NULL == pending->peer)) {
        return;
    }
    /* After a failure the program has had its buffer back. */
    if (NULL != pending->result && !pending->completion.failed
        && !pending->peer->window->is_closed) {
        mca_btl_ib_copy_once(pending->result, slot->operation.local, pending->size);
    }
    free_slot(slot);
    mca_osc_ib_rdma_finish(pending);
}

static void on_done(mca_btl_ib_completion_t *completion)
{
    mca_osc_ib_slot_t *slot = (mca_osc_ib_slot_t *) completion;
    mca_osc_ib_pending_t *pending = &slot->pending;
    if (NULL != pending->result || completion->failed || NULL == pending->peer) {
        finish_with_result(slot);
        return;
    }
    TAILQ_REMOVE(&pending->peer->rdma.pending, pending, link);
    free_slot(slot);
}

BTL_IB_COLD static void fill(pool_t *pool)
{
    size_t size = pool->count * pool->slot_size;
    pool->bytes = mca_osc_ib_map(size);
    pool->slots = mca_btl_ib_check_allocation(calloc(pool->count, sizeof(*pool->slots)));
    pool->region = mca_osc_ib_core.register_memory(pool->bytes, size, BTL_IB_LOCAL_WRITE);
    for (size_t i = 0; NULL != pool->region && i < pool->count; ++i) {
        mca_osc_ib_slot_t *slot = &pool->slots[i];
        slot->pending.completion.done = on_done;
        slot->operation = (mca_btl_ib_operation_t){.local = pool->bytes + i * pool->slot_size,
                                                   .region = pool->region,
                                                   .completion = &slot->pending.completion};
        slot->home = &mca_osc_ib_free_slots[pool - pools];
        free_slot(slot);
    }
}

bool mca_osc_ib_find_slot(mca_osc_ib_window_t *window, size_t size)
{
    int index = size > OSC_IB_SHORT_SLOT;
    if (NULL == pools[index].slots) {
        fill(&pools[index]);
    } else if (NULL == mca_osc_ib_free_slots[index] && NULL != pools[index].region) {
        (void) mca_osc_ib_poll(window);
    }
    return NULL != mca_osc_ib_free_slots[index];
}

void mca_osc_ib_staging_close(void)
{
    for (int index = 0; index < 2; ++index) {
        pool_t *pool = &pools[index];
        size_t idle = 0;
        for (; NULL != mca_osc_ib_free_slots[index]; ++idle) {
            mca_osc_ib_free_slots[index] = mca_osc_ib_free_slots[index]->next;
        }
        /* Otherwise the adapter may still write there, and the core unpins them when it closes. */
        if (idle == pool->count) {
            mca_osc_ib_core.deregister(pool->region);
        }
        if (idle == pool->count || (NULL != pool->slots && NULL == pool->region)) {
            munmap(pool->bytes, pool->count * pool->slot_size);
            free(pool->slots);
        }
        pool->slots = NULL;
    }
}

/* Short puts and gets by RDMA, through pinned slots of ours. Copying so few bytes costs less than
 * finding the registration of the program's buffer. */
#ifndef MCA_OSC_IB_STAGING_H
#define MCA_OSC_IB_STAGING_H

#include "osc_ib/osc_ib_pending.h"

enum {
    OSC_IB_SHORT_SLOT = 128,
    OSC_IB_LONG_SLOT = 8 << 10,
};

typedef struct mca_osc_ib_slot {
    mca_osc_ib_pending_t pending;
    mca_btl_ib_operation_t operation; /* its local end is the slot's bytes, and never changes */
    struct mca_osc_ib_slot *next, **home;
} mca_osc_ib_slot_t;

/* The short ones, and the long ones. */
OSC_IB_EXTERN mca_osc_ib_slot_t *mca_osc_ib_free_slots[2];

/* Whether a slot of this size is free. Releases the lock for a while, but never waits: the slots
 * may all be held up by some other peer. */
bool mca_osc_ib_find_slot(mca_osc_ib_window_t *window, size_t size);
void mca_osc_ib_staging_close(void);

/* There must be a free slot, and the peer must take RDMA. Only a get can have a request. */
BTL_IB_INLINE void mca_osc_ib_stage(mca_osc_ib_peer_t *peer, uintptr_t offset, void *local,
                                    size_t size, bool is_get, mca_osc_ib_request_t *request)
{
    mca_osc_ib_slot_t **free_slots = &mca_osc_ib_free_slots[size > OSC_IB_SHORT_SLOT];
    mca_osc_ib_slot_t *slot = *free_slots;
    *free_slots = slot->next;
    mca_osc_ib_rdma_begin(peer, &slot->pending, request);
    /* Only an MPI thread may complete a request. */
    slot->pending.completion.at_once = NULL == request;
    slot->pending.result = is_get ? local : NULL;
    slot->operation.endpoint = peer->endpoint;
    slot->operation.remote = peer->part->base + offset;
    slot->operation.keys = &peer->part->keys;
    if (is_get) {
        slot->pending.size = size;
        peer->rdma.last_borrowing = peer->rdma.issued;
        mca_osc_ib_core.get(&slot->operation, size);
    } else {
        mca_btl_ib_copy_once(slot->operation.local, local, size);
        mca_osc_ib_core.put(&slot->operation, size);
    }
}

#endif

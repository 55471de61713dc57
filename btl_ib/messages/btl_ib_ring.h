/* The rings that peers fill by RDMA write, and that we poll. Polling memory beats polling for a
 * completion, but every ring slows idle progress, so only the busiest few peers have one. A ring
 * belongs to one connection and ends with it. */
#ifndef MCA_BTL_IB_RING_H
#define MCA_BTL_IB_RING_H

#include "btl_ib/connect/btl_ib_connection.h"
#include "btl_ib/messages/btl_ib_packet.h"

typedef struct {
    char *first_end; /* where its first slot ends; NULL unless this peer has a ring */
    uint32_t slot_size;
    bool checked, recalled;
    mca_btl_ib_connection_t *connection;
    uint32_t packets, epoch; /* packets in the epoch, from a peer without a ring */
    uint32_t review_mark;    /* the packet that was expected at the last review */
} mca_btl_ib_ring_t;

typedef struct {
    int count;
    mca_btl_ib_endpoint_t *endpoints[BTL_IB_MAX_RINGS + 1]; /* NULL from `count` on */
} mca_btl_ib_rings_t;

extern __attribute__((visibility("hidden"))) mca_btl_ib_rings_t mca_btl_ib_rings;

/* A small packet has come as a send, from a peer that has no ring here. */
void mca_btl_ib_ring_consider(mca_btl_ib_endpoint_t *endpoint);
void mca_btl_ib_ring_stop_polling(mca_btl_ib_endpoint_t *endpoint);
mca_btl_ib_handler_t mca_btl_ib_on_ring_message;

static inline char *mca_btl_ib_ring_slot_end(const mca_btl_ib_ring_t *ring, uint32_t seq)
{
    return ring->first_end + (size_t) (seq % BTL_IB_SEND_WINDOW * ring->slot_size);
}

static inline _Atomic uint32_t *mca_btl_ib_ring_stamp(const mca_btl_ib_ring_t *ring, uint32_t seq)
{
    return (void *) (mca_btl_ib_ring_slot_end(ring, seq) - sizeof(uint32_t));
}

static inline bool mca_btl_ib_ring_has_packet(const mca_btl_ib_ring_t *ring, uint32_t seq)
{
    return seq == atomic_load_explicit(mca_btl_ib_ring_stamp(ring, seq), memory_order_acquire);
}

#endif

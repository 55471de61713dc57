/* Receive buffers and the queue that they are posted to: a device's SRQ, or one queue pair's own.
 */
#ifndef MCA_BTL_IB_RECEIVES_H
#define MCA_BTL_IB_RECEIVES_H

#include "btl_ib/queues/btl_ib_cq.h"

enum {
    BTL_IB_SLAB_BUFFERS = 32,
    BTL_IB_MAX_SLABS = 32,
    BTL_IB_MAX_REPOST_BATCH = 16,
};

typedef struct mca_btl_ib_receives {
    unsigned unposted, batch; /* buffers waiting in `requests`, and how many make a post */
    unsigned stride;
    unsigned count;
    int work_kind;
    bool limit_reached; /* the SRQ has raised its limit event, and will not again until armed */
    struct ibv_srq *srq;
    struct ibv_qp *qp;
    mca_btl_ib_device_t *device;
    struct {
        char *base;
        uint32_t lkey;
        struct ibv_mr *mr;
    } slabs[BTL_IB_MAX_SLABS];
    struct ibv_recv_wr requests[BTL_IB_MAX_REPOST_BATCH];
    struct ibv_sge sges[BTL_IB_MAX_REPOST_BATCH];
} mca_btl_ib_receives_t;

/* The depth of the device's SRQ, whether or not it has been made yet. */
int mca_btl_ib_shared_depth(const mca_btl_ib_device_t *device);
mca_btl_ib_receives_t *mca_btl_ib_receives_create_shared(mca_btl_ib_device_t *device);
/* `count` is at most BTL_IB_SLAB_BUFFERS. */
mca_btl_ib_receives_t *mca_btl_ib_receives_create(mca_btl_ib_device_t *device, struct ibv_qp *qp,
                                                  unsigned count, mca_btl_ib_cause_t *cause);
/* After the queue pairs that use it. Does nothing for NULL. */
void mca_btl_ib_receives_destroy(mca_btl_ib_receives_t *receives);

/* Adds a slab to a shared queue, if the number of peers justifies it and memory allows. */
void mca_btl_ib_receives_grow(mca_btl_ib_receives_t *receives);

/* Has an SRQ raise an event when it runs low, which wakes the service thread to refill it. */
void mca_btl_ib_receives_arm(mca_btl_ib_receives_t *receives);

/* Posts what has been recycled. Returns 0, or an error number. */
int mca_btl_ib_receives_post(mca_btl_ib_receives_t *receives);

static inline char *mca_btl_ib_receives_buffer(const mca_btl_ib_receives_t *receives,
                                               uint64_t wr_id)
{
    unsigned index = (unsigned) wr_id >> BTL_IB_WORK_KIND_BITS;
    return receives->slabs[index / BTL_IB_SLAB_BUFFERS].base
           + (size_t) (index % BTL_IB_SLAB_BUFFERS * receives->stride);
}

/* Takes a buffer back. Returns true when a batch is ready for mca_btl_ib_receives_post. */
static inline bool mca_btl_ib_receives_recycle(mca_btl_ib_receives_t *receives, uint64_t wr_id,
                                               const char *buffer)
{
    unsigned slot = receives->unposted++;
    unsigned index = (unsigned) wr_id >> BTL_IB_WORK_KIND_BITS;
    receives->requests[slot].wr_id = wr_id;
    receives->sges[slot].addr = (uintptr_t) buffer;
    receives->sges[slot].lkey = receives->slabs[index / BTL_IB_SLAB_BUFFERS].lkey;
    return receives->unposted == receives->batch;
}

#endif

#include "btl_ib/queues/btl_ib_receives.h"

#include "btl_ib/memory/btl_ib_slab.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    CACHE_LINE = 64,
    /* The SRQ may grow to hold one sender's whole window, and a few packets from each other. */
    SHARED_BASE = 128,
    SHARED_PER_PEER = 4,
    SHARED_LOW_WATER = 8,
    /* mlx5 makes 32-byte entries, twice as many and one more, rounded up to a power of two. */
    SHARED_ENTRY_BYTES = 128,
};

int mca_btl_ib_shared_depth(const mca_btl_ib_device_t *device)
{
    const struct ibv_device_attr *limits = &device->limits;
    if (limits->max_srq < 1 || device->iwarp || !mca_btl_ib_settings.use_srq) {
        return 0;
    }
    int depth = MIN(limits->max_srq_wr, limits->max_cqe / 2);
    return MIN(depth / BTL_IB_SLAB_BUFFERS, BTL_IB_MAX_SLABS) * BTL_IB_SLAB_BUFFERS;
}

int mca_btl_ib_receives_post(mca_btl_ib_receives_t *receives)
{
    struct ibv_recv_wr *last = &receives->requests[receives->unposted - 1];
    struct ibv_recv_wr *refused;
    last->next = NULL;
    int error = NULL != receives->srq
                    ? ibv_post_srq_recv(receives->srq, receives->requests, &refused)
                    : ibv_post_recv(receives->qp, receives->requests, &refused);
    last->next = last + 1;
    receives->unposted = 0;
    return abs(error); /* some providers negate it */
}

static int add_slab(mca_btl_ib_receives_t *receives, unsigned count, mca_btl_ib_cause_t *cause)
{
    struct ibv_mr *mr = mca_btl_ib_pin_new(receives->device, (size_t) count * receives->stride,
                                           IBV_ACCESS_LOCAL_WRITE, cause);
    if (NULL == mr) {
        return -1;
    }
    unsigned first = receives->count;
    receives->slabs[first / BTL_IB_SLAB_BUFFERS].base = mr->addr;
    receives->slabs[first / BTL_IB_SLAB_BUFFERS].lkey = mr->lkey;
    receives->slabs[first / BTL_IB_SLAB_BUFFERS].mr = mr;
    receives->count += count;
    for (unsigned i = first; i < receives->count; ++i) {
        uint64_t wr_id = (uint64_t) i << BTL_IB_WORK_KIND_BITS | receives->work_kind;
        if (mca_btl_ib_receives_recycle(receives, wr_id,
                                        mca_btl_ib_receives_buffer(receives, wr_id))
            || i + 1 == receives->count) {
            int error = mca_btl_ib_receives_post(receives);
            if (0 != error) {
                return mca_btl_ib_failed(cause, "posting receive buffers", error);
            }
        }
    }
    return 0;
}

static mca_btl_ib_receives_t *allocate(mca_btl_ib_device_t *device, int work_kind, unsigned count)
{
    mca_btl_ib_receives_t *receives = calloc(1, sizeof(*receives));
    if (NULL == receives) {
        return NULL;
    }
    receives->device = device;
    receives->work_kind = work_kind;
    receives->batch = MAX(count / 8, 1);
    /* An odd number of lines, or every buffer's header would fall in the same cache set. */
    receives->stride = (howmany(mca_btl_ib_settings.buffer_size, CACHE_LINE) | 1) * CACHE_LINE;
    for (int i = 0; i < BTL_IB_MAX_REPOST_BATCH; ++i) {
        receives->sges[i].length = mca_btl_ib_settings.buffer_size;
        receives->requests[i] = (struct ibv_recv_wr){
            .next = &receives->requests[i + 1], .sg_list = &receives->sges[i], .num_sge = 1};
    }
    return receives;
}

mca_btl_ib_receives_t *mca_btl_ib_receives_create(mca_btl_ib_device_t *device, struct ibv_qp *qp,
                                                  unsigned count, mca_btl_ib_cause_t *cause)
{
    mca_btl_ib_receives_t *receives = allocate(device, BTL_IB_WORK_RECEIVE, count);
    if (NULL == receives) {
        mca_btl_ib_failed(cause, "calloc", ENOMEM);
        return NULL;
    }
    receives->qp = qp;
    if (0 != add_slab(receives, count, cause)) {
        mca_btl_ib_receives_destroy(receives);
        return NULL;
    }
    return receives;
}

static int64_t srq_bytes(const mca_btl_ib_device_t *device)
{
    return (int64_t) mca_btl_ib_shared_depth(device) * SHARED_ENTRY_BYTES;
}

static struct ibv_srq *create_srq(mca_btl_ib_device_t *device)
{
    /* At full depth from the start, since many adapters cannot resize one. */
    struct ibv_srq_init_attr wanted
        = {.attr = {.max_wr = mca_btl_ib_shared_depth(device), .max_sge = 1}};
    struct ibv_srq *srq;
    do {
        srq = ibv_create_srq(device->pd, &wanted);
    } while (NULL == srq && mca_btl_ib_make_room(BTL_IB_OTHER_MEMORY, device, srq_bytes(device)));
    if (NULL != srq) {
        mca_btl_ib_count_queue_bytes(srq_bytes(device));
    }
    return srq;
}

mca_btl_ib_receives_t *mca_btl_ib_receives_create_shared(mca_btl_ib_device_t *device)
{
    mca_btl_ib_receives_t *receives
        = allocate(device, BTL_IB_WORK_SHARED_RECEIVE, 2 * BTL_IB_SLAB_BUFFERS);
    mca_btl_ib_cause_t cause;
    if (NULL == receives || 0 == mca_btl_ib_shared_depth(device)
        || NULL == (receives->srq = create_srq(device))
        || 0 != add_slab(receives, BTL_IB_SLAB_BUFFERS, &cause)) {
        mca_btl_ib_receives_destroy(receives);
        return NULL;
    }
    mca_btl_ib_receives_arm(receives);
    return receives;
}

void mca_btl_ib_receives_arm(mca_btl_ib_receives_t *receives)
{
    /* On an adapter without this event, senders retry until the rank polls again. */
    (void) ibv_modify_srq(receives->srq, &(struct ibv_srq_attr){.srq_limit = SHARED_LOW_WATER},
                          IBV_SRQ_LIMIT);
    receives->limit_reached = false;
}

void mca_btl_ib_receives_grow(mca_btl_ib_receives_t *receives)
{
    unsigned limit = MIN((unsigned) mca_btl_ib_shared_depth(receives->device),
                         SHARED_BASE + SHARED_PER_PEER * mca_btl_ib_message_connections());
    mca_btl_ib_cause_t cause;
    if (receives->count + BTL_IB_SLAB_BUFFERS <= limit
        && mca_btl_ib_may_pin((size_t) BTL_IB_SLAB_BUFFERS * receives->stride)
        && 0 == add_slab(receives, BTL_IB_SLAB_BUFFERS, &cause)) {
        receives->batch = BTL_IB_MAX_REPOST_BATCH;
    }
}

void mca_btl_ib_receives_destroy(mca_btl_ib_receives_t *receives)
{
    if (NULL == receives) {
        return;
    }
    if (NULL != receives->srq) {
        ibv_destroy_srq(receives->srq);
        mca_btl_ib_count_queue_bytes(-srq_bytes(receives->device));
    }
    for (int i = 0; i < BTL_IB_MAX_SLABS; ++i) {
        mca_btl_ib_unpin_and_free(receives->slabs[i].mr);
    }
    free(receives);
}

/* A segment is one work request of a put, get or atomic. The operation is complete when all of its
 * segments are. */
#ifndef MCA_BTL_IB_SEGMENT_H
#define MCA_BTL_IB_SEGMENT_H

#include "btl_ib/base/btl_ib_due.h"

#include <infiniband/verbs.h>
#include <sys/queue.h>

typedef struct mca_btl_ib_segment {
    TAILQ_ENTRY(mca_btl_ib_segment) link;
    enum ibv_wr_opcode opcode;
    uint32_t length;
    void *local;
    const mca_btl_ib_region_t *region;
    uint64_t remote;
    mca_btl_ib_keys_t keys;
    mca_btl_ib_completion_t *completion;
    uint64_t operand, compare;
    uint32_t id, received; /* if the target is asked to do it, and the bytes of a get so far */
} mca_btl_ib_segment_t;

typedef TAILQ_HEAD(, mca_btl_ib_segment) mca_btl_ib_segment_list_t;

extern __attribute__((visibility("hidden"))) mca_btl_ib_segment_t *mca_btl_ib_free_segments;
/* Unfinished segments of background completions. Their ends raise no event, so the service thread
 * has to look for them. */
extern __attribute__((visibility("hidden"))) unsigned mca_btl_ib_background_segments;

/* NULL, and a fault, if the process is out of memory. */
BTL_IB_COLD mca_btl_ib_segment_t *mca_btl_ib_segment_allocate(void);
void mca_btl_ib_segments_close(void);
/* Takes a new segment off the front of a longer put or get. NULL as above. */
mca_btl_ib_segment_t *mca_btl_ib_segment_cut(mca_btl_ib_segment_t *segment, uint32_t length);
/* Finishes each of them as failed. */
void mca_btl_ib_segments_cancel(mca_btl_ib_segment_list_t *list);

static inline bool mca_btl_ib_is_atomic(const mca_btl_ib_segment_t *segment)
{
    return IBV_WR_RDMA_WRITE != segment->opcode && IBV_WR_RDMA_READ != segment->opcode;
}

static inline void mca_btl_ib_operation_begin(const mca_btl_ib_operation_t *operation)
{
    operation->completion->failed = false;
    operation->completion->unfinished = 0;
    operation->completion->target = operation->endpoint;
}

BTL_IB_INLINE mca_btl_ib_segment_t *mca_btl_ib_segment_new(const mca_btl_ib_operation_t *operation,
                                                           enum ibv_wr_opcode opcode, size_t offset,
                                                           uint32_t length)
{
    mca_btl_ib_segment_t *segment = mca_btl_ib_free_segments;
    if (OPAL_LIKELY(NULL != segment)) {
        mca_btl_ib_free_segments = segment->link.tqe_next;
    } else if (NULL == (segment = mca_btl_ib_segment_allocate())) {
        return NULL;
    }
    segment->opcode = opcode;
    segment->length = length;
    segment->local = (void *) ((uintptr_t) operation->local + offset);
    segment->region = operation->region;
    segment->remote = operation->remote + offset;
    segment->keys = *operation->keys;
    segment->completion = operation->completion;
    ++operation->completion->unfinished;
    if (OPAL_UNLIKELY(operation->completion->background)) {
        ++mca_btl_ib_background_segments;
        mca_btl_ib_watchdog_start();
    }
    return segment;
}

/* For a segment that is on no list. */
BTL_IB_INLINE void mca_btl_ib_segment_finish(mca_btl_ib_segment_t *segment)
{
    mca_btl_ib_completion_t *completion = segment->completion;
    mca_btl_ib_background_segments -= completion->background;
    segment->link.tqe_next = mca_btl_ib_free_segments;
    mca_btl_ib_free_segments = segment;
    if (0 != --completion->unfinished) {
        return;
    }
    if (completion->at_once && !completion->failed) {
        completion->done(completion);
    } else {
        mca_btl_ib_queue_completion(completion);
    }
}

#endif

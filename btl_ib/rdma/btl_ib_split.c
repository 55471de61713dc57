#include "btl_ib/rdma/btl_ib_split.h"

#include "btl_ib/rdma/btl_ib_lane.h"
#include "btl_ib/rdma/btl_ib_stripes.h"

#include <sys/param.h>

/* No completion is handled meanwhile, so the count of segments can grow as they are posted. */
__attribute__((noinline)) static void split(const mca_btl_ib_operation_t *operation,
                                            enum ibv_wr_opcode opcode, size_t size)
{
    const mca_btl_ib_rdma_t *rdma = operation->endpoint->rdma;
    size_t shares[BTL_IB_MAX_RAILS] = {size};
    int first_lane = BTL_IB_LANE_RDMA;
    if (operation->keys->on_anchor) {
        first_lane = BTL_IB_LANE_ATOMICS; /* which never leaves the anchor */
    } else if (size >= BTL_IB_STRIPE_FROM) {
        mca_btl_ib_stripe(size, rdma->speeds, rdma->stripes, shares);
    }
    size_t offset = 0;
    for (int rail = 0; offset < size; ++rail) {
        for (size_t end = offset + shares[rail]; offset < end;) {
            mca_btl_ib_segment_t *segment = mca_btl_ib_segment_new(
                operation, opcode, offset, MIN(end - offset, rdma->longest_segment));
            if (NULL == segment) {
                operation->completion->failed = true;
                return;
            }
            offset += segment->length;
            mca_btl_ib_lane_submit(operation->endpoint, first_lane + rail, segment);
        }
    }
    if (0 == size) {
        mca_btl_ib_queue_completion(operation->completion);
    }
}

void mca_btl_ib_split_and_submit(const mca_btl_ib_operation_t *operation, enum ibv_wr_opcode opcode,
                                 size_t size)
{
    const mca_btl_ib_rdma_t *rdma = mca_btl_ib_rdma_of(operation->endpoint);
    if (OPAL_UNLIKELY(NULL == rdma)) {
        return;
    }
    mca_btl_ib_operation_begin(operation);
    if (0 == size || size >= BTL_IB_STRIPE_FROM || size > rdma->longest_segment
        || operation->keys->on_anchor) {
        split(operation, opcode, size);
        return;
    }
    mca_btl_ib_segment_t *segment = mca_btl_ib_segment_new(operation, opcode, 0, size);
    if (OPAL_LIKELY(NULL != segment)) {
        mca_btl_ib_lane_submit(operation->endpoint, BTL_IB_LANE_RDMA, segment);
    }
}

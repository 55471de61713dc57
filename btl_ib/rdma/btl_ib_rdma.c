/* The four operations: straight from the caller's memory, or through the bounce buffer. */
#include "btl_ib/rdma/btl_ib_atomic.h"
#include "btl_ib/rdma/btl_ib_bounce.h"
#include "btl_ib/rdma/btl_ib_split.h"

/* A segment may go on any of our devices. */
BTL_IB_INLINE bool is_pinned(const mca_btl_ib_operation_t *operation)
{
    return NULL != operation->region && !operation->region->keys.on_anchor;
}

BTL_IB_INLINE void transfer(const mca_btl_ib_operation_t *operation, enum ibv_wr_opcode opcode,
                            size_t size)
{
    if (OPAL_LIKELY(is_pinned(operation))) {
        mca_btl_ib_split_and_submit(operation, opcode, size);
    } else {
        mca_btl_ib_bounce(operation, opcode, size, 0, 0);
    }
}

BTL_IB_INLINE void atomic(const mca_btl_ib_operation_t *operation, enum ibv_wr_opcode opcode,
                          uint64_t operand, uint64_t compare)
{
    if (OPAL_LIKELY(NULL == operation->local || is_pinned(operation))) {
        mca_btl_ib_atomic_start(operation, opcode, operand, compare);
    } else {
        mca_btl_ib_bounce(operation, opcode, sizeof(uint64_t), operand, compare);
    }
}

void mca_btl_ib_put(const mca_btl_ib_operation_t *operation, size_t size)
{
    transfer(operation, IBV_WR_RDMA_WRITE, size);
}

void mca_btl_ib_get(const mca_btl_ib_operation_t *operation, size_t size)
{
    transfer(operation, IBV_WR_RDMA_READ, size);
}

void mca_btl_ib_fetch_add(const mca_btl_ib_operation_t *operation, uint64_t operand)
{
    atomic(operation, IBV_WR_ATOMIC_FETCH_AND_ADD, operand, 0);
}

void mca_btl_ib_compare_swap(const mca_btl_ib_operation_t *operation, uint64_t compare,
                             uint64_t value)
{
    atomic(operation, IBV_WR_ATOMIC_CMP_AND_SWP, value, compare);
}

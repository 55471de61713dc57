#include "btl_ib/rdma/btl_ib_atomic.h"

#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/rdma/btl_ib_lane.h"

uint64_t mca_btl_ib_atomic_by_cpu(uint64_t address, enum ibv_wr_opcode opcode, uint64_t operand,
                                  uint64_t compare)
{
    _Atomic uint64_t *word = (_Atomic uint64_t *) (uintptr_t) address;
    if (IBV_WR_ATOMIC_FETCH_AND_ADD == opcode) {
        return atomic_fetch_add(word, operand);
    }
    atomic_compare_exchange_strong(word, &compare, operand);
    return compare;
}

static void do_by_adapter(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_segment_t *segment)
{
    mca_btl_ib_rdma_lane_t *lane = &endpoint->rdma->lanes[BTL_IB_LANE_ATOMICS];
    if (OPAL_UNLIKELY(lane->usable && lane->connection->suspect) && TAILQ_EMPTY(&lane->posted)) {
        lane->usable = false;
        mca_btl_ib_connection_fail(lane->connection, (mca_btl_ib_cause_t){"the port went down", 0},
                                   false);
    }
    /* Puts and gets may move to another path, which atomics must not. With one path they share. */
    bool shared = 1 == endpoint->peer->host->pairing.path_count;
    mca_btl_ib_lane_submit(endpoint, shared ? BTL_IB_LANE_RDMA : BTL_IB_LANE_ATOMICS, segment);
}

void mca_btl_ib_atomic_start(const mca_btl_ib_operation_t *operation, enum ibv_wr_opcode opcode,
                             uint64_t operand, uint64_t compare)
{
    mca_btl_ib_endpoint_t *endpoint = operation->endpoint;
    mca_btl_ib_rdma_t *rdma = mca_btl_ib_rdma_of(endpoint);
    mca_btl_ib_operation_begin(operation);
    mca_btl_ib_segment_t *segment = mca_btl_ib_segment_new(operation, opcode, 0, sizeof(uint64_t));
    if (OPAL_UNLIKELY(NULL == rdma || NULL == segment)) {
        return;
    }
    segment->operand = operand;
    segment->compare = compare;
    if (0 != endpoint->peer->host->atomic_paths) {
        segment->region = NULL != operation->local ? operation->region : &mca_btl_ib_scratch.region;
        do_by_adapter(endpoint, segment);
    } else if (!mca_btl_ib_is_self(endpoint->peer)) {
        mca_btl_ib_ask(endpoint, &rdma->asked, segment);
    } else {
        uint64_t found = mca_btl_ib_atomic_by_cpu(segment->remote, opcode, operand, compare);
        if (NULL != segment->local) {
            memcpy(segment->local, &found, sizeof(found));
        }
        mca_btl_ib_count_atomic(endpoint);
        mca_btl_ib_segment_finish(segment);
    }
}

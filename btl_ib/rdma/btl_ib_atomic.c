#include "btl_ib/rdma/btl_ib_atomic.h"

#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/memory/btl_ib_cache.h"
#include "btl_ib/messages/btl_ib_deliver.h"
#include "btl_ib/rdma/btl_ib_lane.h"

static uint64_t do_by_cpu(const mca_btl_ib_control_t *ask)
{
    _Atomic uint64_t *word = (_Atomic uint64_t *) (uintptr_t) ask->address;
    if (BTL_IB_ASK_ADD == ask->kind) {
        return atomic_fetch_add(word, ask->operand);
    }
    uint64_t found = ask->compare;
    atomic_compare_exchange_strong(word, &found, ask->operand);
    return found;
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
    bool shared = 1 == endpoint->peer->pairing.path_count;
    mca_btl_ib_lane_submit(endpoint, shared ? BTL_IB_LANE_RDMA : BTL_IB_LANE_ATOMICS, segment);
}

static void finish_with(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_segment_t *segment,
                        uint64_t found)
{
    const mca_btl_ib_connection_t *connection = endpoint->sender.connection;
    ++(NULL != connection ? connection->port : &mca_btl_ib_fabric.ports[0])->traffic.atomics;
    memcpy(segment->local, &found, sizeof(found));
    mca_btl_ib_segment_finish(segment);
}

void mca_btl_ib_atomic_start(const mca_btl_ib_operation_t *operation, enum ibv_wr_opcode opcode,
                             uint64_t operand, uint64_t compare)
{
    static uint64_t unwanted;
    mca_btl_ib_endpoint_t *endpoint = operation->endpoint;
    mca_btl_ib_rdma_t *rdma = mca_btl_ib_rdma_of(endpoint);
    mca_btl_ib_operation_begin(operation);
    mca_btl_ib_segment_t *segment = mca_btl_ib_segment_new(operation, opcode, 0, sizeof(uint64_t));
    if (OPAL_UNLIKELY(NULL == rdma || NULL == segment)) {
        return;
    }
    if (0 != endpoint->peer->atomic_paths) {
        segment->region = NULL != operation->local ? operation->region : &mca_btl_ib_scratch.region;
        segment->operand = operand;
        segment->compare = compare;
        do_by_adapter(endpoint, segment);
        return;
    }
    mca_btl_ib_control_t ask
        = {.kind = IBV_WR_ATOMIC_FETCH_AND_ADD == opcode ? BTL_IB_ASK_ADD : BTL_IB_ASK_SWAP,
           .address = operation->remote,
           .operand = operand,
           .compare = compare};
    segment->local = NULL != operation->local ? operation->local : &unwanted;
    if (mca_btl_ib_is_self(endpoint->peer)) {
        finish_with(endpoint, segment, do_by_cpu(&ask));
        return;
    }
    memcpy(ask.rkeys, operation->keys->rkeys, sizeof(ask.rkeys));
    segment->id = ask.id = ++rdma->last_id;
    TAILQ_INSERT_TAIL(&rdma->asked, segment, link);
    mca_btl_ib_send_control(endpoint, BTL_IB_TAG_ATOMIC, &ask);
    mca_btl_ib_solicit(endpoint);
}

/* The adapter has put its result into the answer, which can now go. */
static void on_loopback_done(mca_btl_ib_completion_t *completion)
{
    mca_btl_ib_message_t *answer = (mca_btl_ib_message_t *) completion;
    mca_btl_ib_endpoint_t *origin;
    memcpy(&origin, answer->user, sizeof(origin));
    if (completion->failed) {
        mca_btl_ib_message_free(answer);
        return;
    }
    completion->done = NULL;
    (void) mca_btl_ib_send(origin, answer, BTL_IB_TAG_ATOMIC, 0);
}

static void serve_by_adapter(mca_btl_ib_endpoint_t *origin, mca_btl_ib_endpoint_t *self,
                             const mca_btl_ib_control_t *ask, const mca_btl_ib_keys_t *keys)
{
    mca_btl_ib_buffer_t *buffer = mca_btl_ib_buffer_take(mca_btl_ib_pinned_pool_for(sizeof(*ask)));
    if (NULL == buffer) {
        mca_btl_ib_fault_of_pinning(origin->peer, "cannot send to");
        return;
    }
    mca_btl_ib_message_t *message = &buffer->message;
    mca_btl_ib_control_t *answer = (void *) message->data;
    *answer = (mca_btl_ib_control_t){.kind = BTL_IB_ATOMIC_RESULT, .id = ask->id};
    message->size = sizeof(*answer);
    message->tail_size = 0;
    message->completion = (mca_btl_ib_completion_t){.done = on_loopback_done, .background = true};
    memcpy(message->user, &origin, sizeof(origin));
    mca_btl_ib_atomic_start(&(mca_btl_ib_operation_t){self, &answer->operand, buffer->region,
                                                      ask->address, keys, &message->completion},
                            BTL_IB_ASK_ADD == ask->kind ? IBV_WR_ATOMIC_FETCH_AND_ADD
                                                        : IBV_WR_ATOMIC_CMP_AND_SWP,
                            ask->operand, ask->compare);
}

static void serve(mca_btl_ib_endpoint_t *origin, const mca_btl_ib_control_t *ask)
{
    mca_btl_ib_keys_t keys;
    memcpy(keys.rkeys, ask->rkeys, sizeof(keys.rkeys));
    if (!mca_btl_ib_allows_atomic(&keys, ask->address)) {
        mca_btl_ib_fault(origin->peer, NULL, "refused an atomic operation of",
                         (mca_btl_ib_cause_t){"its address is in no window", 0},
                         BTL_IB_CURE_BUFFER);
        return;
    }
    /* mca_btl_ib_listen has looked this process up. */
    const mca_btl_ib_peer_t *self = mca_btl_ib_peer_find(OPAL_PROC_MY_NAME);
    if (0 != self->atomic_paths) {
        serve_by_adapter(origin, self->endpoint, ask, &keys);
    } else {
        mca_btl_ib_send_control(origin, BTL_IB_TAG_ATOMIC,
                                &(mca_btl_ib_control_t){.kind = BTL_IB_ATOMIC_RESULT,
                                                        .id = ask->id,
                                                        .operand = do_by_cpu(ask)});
    }
}

static void on_result(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_control_t *answer)
{
    mca_btl_ib_segment_t *segment
        = NULL != endpoint->rdma ? TAILQ_FIRST(&endpoint->rdma->asked) : NULL;
    while (NULL != segment && answer->id != segment->id) {
        segment = TAILQ_NEXT(segment, link);
    }
    if (NULL == segment) {
        mca_btl_ib_reject(endpoint, "the result of an atomic operation that was never asked");
        return;
    }
    TAILQ_REMOVE(&endpoint->rdma->asked, segment, link);
    finish_with(endpoint, segment, answer->operand);
}

void mca_btl_ib_on_atomic_message(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message,
                                  size_t size)
{
    (void) tag;
    mca_btl_ib_control_t control;
    if (!mca_btl_ib_control_read(from, message, size, &control)) {
        return;
    }
    if (BTL_IB_ASK_ADD == control.kind || BTL_IB_ASK_SWAP == control.kind) {
        serve(from, &control);
    } else if (BTL_IB_ATOMIC_RESULT == control.kind) {
        on_result(from, &control);
    } else {
        mca_btl_ib_reject(from, "a control message of unknown kind");
    }
}

/* Fetch-add and compare-swap. They are atomic only among operations done by the same means, so
 * the target's host fixes the means: one adapter of its own, or else its CPUs. An origin that
 * cannot ask that adapter directly asks the target, which must then be inside MPI. */
#include "btl_ib/transfer/btl_ib_rdma.h"

#include <string.h>

static bool is_self(const mca_btl_ib_endpoint_t *endpoint)
{
    return 0 == opal_compare_proc(endpoint->peer->name, OPAL_PROC_MY_NAME);
}

static uint64_t do_by_cpu(const mca_btl_ib_control_t *ask)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    _Atomic uint64_t *word = (_Atomic uint64_t *) (uintptr_t) ask->address;
    if (BTL_IB_ASK_ADD == ask->kind) {
        return atomic_fetch_add(word, ask->operand);
    }
    uint64_t found = ask->compare;
    atomic_compare_exchange_strong(word, &found, ask->operand);
    return found;
}

static void do_by_adapter(mca_btl_ib_piece_t *piece, const mca_btl_ib_control_t *ask)
{
    mca_btl_ib_endpoint_t *endpoint = piece->order.endpoint;
    piece->opcode
        = BTL_IB_ASK_ADD == ask->kind ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
    piece->length = sizeof(uint64_t);
    piece->remote = ask->address;
    piece->operand = ask->operand;
    piece->compare = ask->compare;
    memcpy(piece->remote_handle.rkeys, ask->rkeys, sizeof(ask->rkeys));
    /* Puts and gets may move to another path, which atomics must not; with one path they share. */
    bool shared = 1 == endpoint->peer->pairing.path_count;
    mca_btl_ib_rdma_lane_t *lane = &mca_btl_ib_one_sided_of(endpoint)->lanes[BTL_IB_LANE_ATOMICS];
    if (OPAL_UNLIKELY(lane->usable && lane->pipe->link->doubted)
        && opal_list_is_empty(&lane->posted)) {
        lane->usable = false;
        mca_btl_ib_pipe_fail(lane->pipe, "the port went down", 0);
    }
    mca_btl_ib_lane_submit(endpoint, shared ? BTL_IB_LANE_RDMA : BTL_IB_LANE_ATOMICS, piece);
}

static void finish_with(mca_btl_ib_piece_t *piece, mca_btl_ib_port_t *port, uint64_t found)
{
    ++port->traffic.atomics;
    memcpy(piece->order.local, &found, sizeof(found));
    mca_btl_ib_piece_finish(piece);
}

static int start(const mca_btl_ib_order_t *order, mca_btl_ib_control_t *ask,
                 const mca_btl_ib_handle_t *remote_handle)
{
    mca_btl_ib_endpoint_t *endpoint = order->endpoint;
    /* osc/rdma then does it under a lock. It gives no handle for memory that it can reach itself.
     */
    if (NULL == remote_handle || 0 != ask->address % sizeof(uint64_t)) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    ask->address = mca_btl_ib_remote_address(ask->address);
    memcpy(ask->rkeys, remote_handle->rkeys, sizeof(ask->rkeys));
    BTL_IB_LOCK();
    mca_btl_ib_piece_t *piece = mca_btl_ib_piece_new(order);
    if (0 != endpoint->peer->atomic_paths) {
        do_by_adapter(piece, ask);
    } else if (is_self(endpoint)) {
        finish_with(piece, &mca_btl_ib_fabric.ports[0], do_by_cpu(ask));
        mca_btl_ib_transfer.active = true;
    } else {
        mca_btl_ib_one_sided_t *one_sided = mca_btl_ib_one_sided_of(endpoint);
        piece->id = ask->id = ++one_sided->last_id;
        opal_list_append(&one_sided->asked, &piece->super.super);
        mca_btl_ib_send_control(endpoint, ask);
    }
    BTL_IB_UNLOCK();
    return OPAL_SUCCESS;
}

int mca_btl_ib_atomic_fop(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint,
                          void *local, uint64_t remote, mca_btl_ib_handle_t *local_handle,
                          mca_btl_ib_handle_t *remote_handle, mca_btl_base_atomic_op_t op,
                          uint64_t operand, int flags, int order,
                          mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void) module, (void) order;
    if (MCA_BTL_ATOMIC_ADD != op || 0 != flags) {
        return OPAL_ERR_NOT_SUPPORTED; /* after any other error osc/rdma tries for ever */
    }
    return start(
        &(mca_btl_ib_order_t){endpoint, local, local_handle, callback, context, data},
        &(mca_btl_ib_control_t){.kind = BTL_IB_ASK_ADD, .address = remote, .operand = operand},
        remote_handle);
}

/* Lives in a pinned frag, since an adapter must put the old value somewhere. */
typedef struct {
    uint64_t found;
    mca_btl_base_rdma_completion_fn_t callback;
    void *data;
} sink_t;

static void release_sink(mca_btl_ib_frag_t *frag)
{
    BTL_IB_LOCK();
    mca_btl_ib_frag_release(frag);
    BTL_IB_UNLOCK();
}

static void on_sunk(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint, void *local,
                    mca_btl_ib_handle_t *handle, void *context, void *frag, int status)
{
    (void) handle;
    sink_t sink = *(sink_t *) local;
    release_sink(frag);
    sink.callback(module, endpoint, NULL, NULL, context, sink.data, status);
}

/* Without this, osc/rdma fetches into its own buffer to release a lock. It does so in the callback
 * of an accumulate that still holds that buffer, and if the buffer is full it waits for ever. */
int mca_btl_ib_atomic_op(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint,
                         uint64_t remote, mca_btl_ib_handle_t *remote_handle,
                         mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order,
                         mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    BTL_IB_LOCK();
    mca_btl_ib_frag_t *frag = mca_btl_ib_frag_take(&mca_btl_ib_pinned[0]);
    if (NULL == frag && 0 == mca_btl_ib_pinned[0].in_use) {
        mca_btl_ib_fatal_memory(endpoint);
    }
    BTL_IB_UNLOCK();
    if (NULL == frag) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    sink_t *sink = frag->segment.seg_addr.pval;
    *sink = (sink_t){.callback = callback, .data = data};
    int rc = mca_btl_ib_atomic_fop(
        module, endpoint, sink, remote, (mca_btl_ib_handle_t *) mca_btl_ib_frag_registration(frag),
        remote_handle, op, operand, flags, order, on_sunk, context, frag);
    if (OPAL_SUCCESS != rc) {
        release_sink(frag);
    }
    return rc;
}

int mca_btl_ib_atomic_cswap(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint,
                            void *local, uint64_t remote, mca_btl_ib_handle_t *local_handle,
                            mca_btl_ib_handle_t *remote_handle, uint64_t compare, uint64_t value,
                            int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
                            void *context, void *data)
{
    (void) module, (void) order;
    if (0 != flags) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    if (NULL == remote_handle && is_self(endpoint)) {
        return mca_btl_ib_swap_in_own_window(
            module, &(mca_btl_ib_order_t){endpoint, local, local_handle, callback, context, data},
            remote, compare, value);
    }
    return start(
        &(mca_btl_ib_order_t){endpoint, local, local_handle, callback, context, data},
        &(mca_btl_ib_control_t){
            .kind = BTL_IB_ASK_SWAP, .address = remote, .operand = value, .compare = compare},
        remote_handle);
}

/* The adapter has put its result into `local`, the operand of an answer that `data` holds. */
static void on_loopback_done(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *self,
                             void *local, mca_btl_ib_handle_t *handle, void *origin, void *data,
                             int status)
{
    (void) module, (void) self, (void) local, (void) handle, (void) status;
    mca_btl_ib_frag_t *frag = data;
    BTL_IB_LOCK();
    mca_btl_ib_send_control(origin, frag->segment.seg_addr.pval);
    mca_btl_ib_frag_release(frag);
    BTL_IB_UNLOCK();
}

static void serve(mca_btl_ib_endpoint_t *origin, const mca_btl_ib_control_t *ask)
{
    mca_btl_ib_keys_t keys;
    memcpy(keys.rkeys, ask->rkeys, sizeof(keys.rkeys));
    if (!mca_btl_ib_allows_atomic(&keys, ask->address)) {
        mca_btl_ib_fatal(origin, NULL, "refused an atomic operation of",
                         (mca_btl_ib_cause_t){"its address is in no window", 0},
                         BTL_IB_CURE_BUFFER);
        return;
    }
    mca_btl_ib_control_t answer = {.kind = BTL_IB_ATOMIC_RESULT, .id = ask->id};
    mca_btl_ib_endpoint_t *self = mca_btl_ib_endpoint_of(mca_btl_ib_peer_get(OPAL_PROC_MY_NAME));
    if (!self->peer->has_atomics) {
        answer.operand = do_by_cpu(ask);
        mca_btl_ib_send_control(origin, &answer);
        return;
    }
    mca_btl_ib_frag_t *frag = mca_btl_ib_frag_take(&mca_btl_ib_pinned[0]);
    if (NULL == frag) {
        mca_btl_ib_fatal_memory(origin);
        return;
    }
    mca_btl_ib_control_t *kept = frag->segment.seg_addr.pval;
    *kept = answer;
    do_by_adapter(
        mca_btl_ib_piece_new(&(mca_btl_ib_order_t){
            self, &kept->operand, (mca_btl_ib_handle_t *) mca_btl_ib_frag_registration(frag),
            on_loopback_done, origin, frag}),
        ask);
}

static void on_result(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_control_t *answer)
{
    opal_list_t *asked = &mca_btl_ib_one_sided_of(endpoint)->asked;
    mca_btl_ib_piece_t *piece;
    OPAL_LIST_FOREACH (piece, asked, mca_btl_ib_piece_t) {
        if (answer->id == piece->id) {
            opal_list_remove_item(asked, &piece->super.super);
            finish_with(piece,
                        NULL != endpoint->pipe ? endpoint->pipe->port : &mca_btl_ib_fabric.ports[0],
                        answer->operand);
            return;
        }
    }
    mca_btl_ib_fatal_packet(endpoint, "the result of an atomic operation that was never asked");
}

void mca_btl_ib_atomic_on_control(mca_btl_ib_endpoint_t *endpoint,
                                  const mca_btl_ib_control_t *control)
{
    if (BTL_IB_ASK_ADD == control->kind || BTL_IB_ASK_SWAP == control->kind) {
        serve(endpoint, control);
    } else if (BTL_IB_ATOMIC_RESULT == control->kind) {
        on_result(endpoint, control);
    } else {
        mca_btl_ib_fatal_packet(endpoint, "a control message of unknown kind");
    }
}

#include "osc_ib/osc_ib_access.h"

#include "osc_ib/osc_ib_active.h"
#include "osc_ib/osc_ib_apply.h"
#include "osc_ib/osc_ib_passive.h"
#include "osc_ib/osc_ib_peer.h"
#include "osc_ib/osc_ib_staging.h"
#include "osc_ib/osc_ib_transfer.h"

#include "ompi/op/op.h"

#define BUFFER(address, count, type) (&(mca_osc_ib_buffer_t){(uintptr_t) (address), count, type})

/* The arguments that all the calls have, but for the origin's buffers. */
typedef struct {
    ompi_win_t *win;
    int rank;
    ptrdiff_t displacement;
    size_t count;
    ompi_datatype_t *type;
    ompi_request_t **request; /* NULL for a call that returns none */
} call_t;

/* For an epoch's first access to this rank. Returns NULL if the epoch does not include it. */
__attribute__((noinline)) static mca_osc_ib_peer_t *admit(mca_osc_ib_window_t *window, int rank)
{
    mca_osc_ib_peer_t *peer = mca_osc_ib_peer(window, rank);
    if (!(window->access >= OSC_IB_LOCKS ? mca_osc_ib_passive_admits
                                         : mca_osc_ib_active_admits)(peer)) {
        return NULL;
    }
    peer->open_in = window->epoch;
    return peer;
}

BTL_IB_INLINE bool is_in_range(const mca_osc_ib_buffer_t *target, uint64_t size)
{
    uintptr_t start, end;
    bool fits = OPAL_LIKELY(mca_osc_ib_is_contiguous(target))
                    ? !__builtin_add_overflow(target->address, target->type->super.true_lb, &start)
                          && !__builtin_add_overflow(start, mca_osc_ib_size_of(target), &end)
                    : mca_osc_ib_span_of(target, &start, &end);
    return fits && end <= size;
}

/* Takes the lock, and returns an error class. A dynamic window's range is left to the target. */
BTL_IB_INLINE int begin(const call_t *call, mca_osc_ib_peer_t **peer, mca_osc_ib_buffer_t *target)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(call->win);
    *target = *BUFFER(call->displacement, call->count, call->type);
    OSC_IB_LOCK();
    *peer = window->peers[call->rank];
    if (OPAL_UNLIKELY(NULL == *peer || window->epoch != (*peer)->open_in)
        && NULL == (*peer = admit(window, call->rank))) {
        return MPI_ERR_RMA_SYNC;
    }
    const mca_osc_ib_part_t *part = (*peer)->part;
    if (OPAL_UNLIKELY(window->is_dynamic)
        || (!__builtin_mul_overflow(target->address, (uintptr_t) part->unit, &target->address)
            && is_in_range(target, part->size))) {
        return MPI_SUCCESS;
    }
    return 0 == mca_osc_ib_size_of(target) ? MPI_SUCCESS : MPI_ERR_RMA_RANGE;
}

/* Releases the lock, and gives the program its request. */
BTL_IB_INLINE int end(const call_t *call, mca_osc_ib_request_t *request, int error)
{
    if (NULL != call->request && MPI_SUCCESS == error) {
        *call->request = NULL != request ? &request->super : &ompi_request_empty;
        if (NULL != request) {
            OBJ_RETAIN(request);
        }
    }
    if (NULL != request) {
        mca_osc_ib_request_release(request);
    }
    return mca_osc_ib_unlock_with(error);
}

/* A put or get in any datatypes. Closes the cursors. */
static int transfer_any(mca_osc_ib_transfer_t *transfer, const mca_osc_ib_buffer_t *local,
                        const mca_osc_ib_buffer_t *target)
{
    mca_osc_ib_peer_t *peer = transfer->peer;
    mca_osc_ib_cursor_t *ours = transfer->fetches ? &transfer->result : &transfer->operand;
    *ours = mca_osc_ib_cursor_open(local);
    transfer->target = mca_osc_ib_cursor_open(target);
    int error = MPI_SUCCESS;
    if (NULL != peer->locks && peer->window->is_dynamic) {
        error = mca_osc_ib_apply_packed(transfer);
    } else if (NULL != peer->locks) {
        OSC_IB_UNLOCK();
        for (size_t left = transfer->size, size; left > 0; left -= size) {
            size = mca_osc_ib_cursor_peek(&transfer->target, left);
            char *block = peer->base + (uintptr_t) mca_osc_ib_cursor_take(&transfer->target, size);
            if (transfer->fetches) {
                mca_osc_ib_cursor_write(ours, block, size);
            } else {
                mca_osc_ib_cursor_read(ours, block, size);
            }
        }
        OSC_IB_LOCK();
    } else if (!mca_osc_ib_start_rdma(transfer, local, target)) {
        mca_osc_ib_send_packed(transfer);
    }
    mca_osc_ib_cursor_close(ours);
    mca_osc_ib_cursor_close(&transfer->target);
    return error;
}

static int put_or_get(const call_t *call, const mca_osc_ib_buffer_t *local, bool is_get)
{
    mca_osc_ib_peer_t *peer;
    mca_osc_ib_buffer_t target;
    mca_osc_ib_request_t *request = NULL;
    int error = begin(call, &peer, &target);
    /* As with a send and a receive, the destination may be the longer. */
    size_t size = mca_osc_ib_size_of(is_get ? &target : local);
    if (OPAL_UNLIKELY(MPI_SUCCESS != error || 0 == size)) {
        return end(call, NULL, error);
    }
    if (OPAL_UNLIKELY(size > mca_osc_ib_size_of(is_get ? local : &target))) {
        return end(call, NULL, MPI_ERR_TRUNCATE);
    }
    if (NULL != call->request && is_get) {
        (void) mca_osc_ib_request_ensure(&request, call->win);
    }
    if (peer->takes_rdma && size <= OSC_IB_LONG_SLOT && mca_osc_ib_is_contiguous(local)
        && mca_osc_ib_is_contiguous(&target) && mca_osc_ib_find_slot(peer->window, size)) {
        mca_osc_ib_stage(peer, mca_osc_ib_start_of(&target), (void *) mca_osc_ib_start_of(local),
                         size, is_get, request);
        return end(call, request, MPI_SUCCESS);
    }
    mca_osc_ib_transfer_t transfer = {.peer = peer,
                                      .request = request,
                                      .size = size,
                                      .element = 1,
                                      .op = is_get ? OSC_IB_READ : OSC_IB_WRITE,
                                      .fetches = is_get};
    error = transfer_any(&transfer, local, &target);
    return end(call, transfer.request, error);
}

/* The commonest put or get: a few elements of one basic type, to a rank that this epoch has
 * accessed before. Returns false, having done nothing, for any other. */
BTL_IB_INLINE bool put_or_get_short(const call_t *call, const mca_osc_ib_buffer_t *local,
                                    bool is_get)
{
    const mca_osc_ib_window_t *window = mca_osc_ib_window_of(call->win);
    size_t size = mca_osc_ib_size_of(local);
    if (local->type != call->type || local->count != call->count || size - 1 >= OSC_IB_SHORT_SLOT
        || !(local->type->super.flags & OPAL_DATATYPE_FLAG_PREDEFINED)) {
        return false;
    }
    OSC_IB_LOCK();
    mca_osc_ib_peer_t *peer = window->peers[call->rank];
    ptrdiff_t offset;
    if (OPAL_UNLIKELY(
            NULL == peer || window->epoch != peer->open_in || !peer->takes_rdma
            || NULL == mca_osc_ib_free_slots[0]
            || __builtin_mul_overflow(call->displacement, (ptrdiff_t) peer->part->unit, &offset)
            || offset > (ptrdiff_t) (peer->part->size - size) || offset < 0)) {
        OSC_IB_UNLOCK();
        return false;
    }
    mca_osc_ib_stage(peer, offset, (void *) local->address, size, is_get, NULL);
    OSC_IB_UNLOCK();
    return true;
}

/* Sets the operation and the element, and returns an error class. */
BTL_IB_INLINE int choose_op(mca_osc_ib_transfer_t *transfer, ompi_op_t *op, ompi_datatype_t *type)
{
    if (OPAL_UNLIKELY(!ompi_datatype_is_predefined(type))) {
        type = ompi_datatype_get_single_predefined_type_from_args(type);
    }
    /* Some releases of Open MPI compare these two with the wrong signedness. */
    if (OPAL_UNLIKELY(MPI_UNSIGNED_LONG == type)) {
        type = sizeof(long) == sizeof(uint64_t) ? MPI_UINT64_T : MPI_UINT32_T;
    } else if (OPAL_UNLIKELY(MPI_OFFSET == type)) {
        type = sizeof(MPI_Offset) == sizeof(int64_t) ? MPI_INT64_T : MPI_INT32_T;
    }
    transfer->element = NULL != type ? type->super.size : 1;
    if (NULL == op) {
        transfer->op = OSC_IB_SWAP;
    } else if (MPI_REPLACE == op || MPI_NO_OP == op) {
        transfer->op = MPI_NO_OP == op ? OSC_IB_READ : OSC_IB_WRITE;
    } else if (NULL == type) {
        return MPI_ERR_TYPE;
    } else {
        transfer->op = op->o_f_to_c_index;
        transfer->type = type->id;
        if (!ompi_op_is_intrinsic(op)
            || !mca_osc_ib_can_apply(transfer->op, transfer->type, transfer->size)) {
            return MPI_ERR_OP;
        }
    }
    return MPI_SUCCESS;
}

/* No op stands for a compare-and-swap. The target does all accumulates, in their order. */
static int accumulate_any(const call_t *call, ompi_op_t *op, const mca_osc_ib_buffer_t *operand,
                          const mca_osc_ib_buffer_t *result)
{
    mca_osc_ib_transfer_t transfer = {.fetches = NULL != result};
    mca_osc_ib_buffer_t target;
    int error = begin(call, &transfer.peer, &target);
    bool has_operand = MPI_NO_OP != op;
    transfer.size = mca_osc_ib_size_of(has_operand && NULL != op ? operand : &target);
    if (OPAL_UNLIKELY(MPI_SUCCESS != error || 0 == transfer.size
                      || MPI_SUCCESS != (error = choose_op(&transfer, op, call->type)))) {
        return end(call, NULL, error);
    }
    if (OPAL_UNLIKELY(transfer.size > mca_osc_ib_size_of(&target)
                      || (NULL != result && transfer.size > mca_osc_ib_size_of(result)))) {
        return end(call, NULL, MPI_ERR_TRUNCATE);
    }
    transfer.target = mca_osc_ib_cursor_open(&target);
    if (has_operand) {
        transfer.operand = mca_osc_ib_cursor_open(operand);
    }
    if (NULL != result) {
        transfer.result = mca_osc_ib_cursor_open(result);
    }
    if (NULL != transfer.peer->locks) {
        error = mca_osc_ib_apply_packed(&transfer);
    } else {
        if (NULL != call->request && NULL != result) {
            (void) mca_osc_ib_request_ensure(&transfer.request, call->win);
        }
        if (NULL != result || !mca_osc_ib_accumulate_by_rdma(&transfer, operand)) {
            mca_osc_ib_send_packed(&transfer);
        }
        if (NULL != transfer.peer->endpoint) {
            mca_osc_ib_core.count_atomic(transfer.peer->endpoint);
        }
    }
    mca_osc_ib_cursor_close(&transfer.target);
    mca_osc_ib_cursor_close(&transfer.operand);
    mca_osc_ib_cursor_close(&transfer.result);
    return end(call, transfer.request, error);
}

/* Open MPI's table. Each entry only sorts its arguments. */

#define LOCAL(name)        void *(name), mca_osc_ib_count_t name##_count, ompi_datatype_t *name##_type
#define LOCAL_BUFFER(name) BUFFER(name, name##_count, name##_type)
#define TARGET             int rank, ptrdiff_t displacement, mca_osc_ib_count_t count, ompi_datatype_t *type
#define CALL(request)      (&(call_t){win, rank, displacement, count, type, request})

static int put(const LOCAL(origin), TARGET, ompi_win_t *win)
{
    return put_or_get_short(CALL(NULL), LOCAL_BUFFER(origin), false)
               ? MPI_SUCCESS
               : put_or_get(CALL(NULL), LOCAL_BUFFER(origin), false);
}

static int rput(const LOCAL(origin), TARGET, ompi_win_t *win, ompi_request_t **request)
{
    return put_or_get(CALL(request), LOCAL_BUFFER(origin), false);
}

static int get(LOCAL(origin), TARGET, ompi_win_t *win)
{
    return put_or_get_short(CALL(NULL), LOCAL_BUFFER(origin), true)
               ? MPI_SUCCESS
               : put_or_get(CALL(NULL), LOCAL_BUFFER(origin), true);
}

static int rget(LOCAL(origin), TARGET, ompi_win_t *win, ompi_request_t **request)
{
    return put_or_get(CALL(request), LOCAL_BUFFER(origin), true);
}

static int accumulate(const LOCAL(origin), TARGET, ompi_op_t *op, ompi_win_t *win)
{
    return accumulate_any(CALL(NULL), op, LOCAL_BUFFER(origin), NULL);
}

static int raccumulate(const LOCAL(origin), TARGET, ompi_op_t *op, ompi_win_t *win,
                       ompi_request_t **request)
{
    return accumulate_any(CALL(request), op, LOCAL_BUFFER(origin), NULL);
}

static int get_accumulate(const LOCAL(origin), LOCAL(result), TARGET, ompi_op_t *op,
                          ompi_win_t *win)
{
    return accumulate_any(CALL(NULL), op, LOCAL_BUFFER(origin), LOCAL_BUFFER(result));
}

static int rget_accumulate(const LOCAL(origin), LOCAL(result), TARGET, ompi_op_t *op,
                           ompi_win_t *win, ompi_request_t **request)
{
    return accumulate_any(CALL(request), op, LOCAL_BUFFER(origin), LOCAL_BUFFER(result));
}

static int fetch_and_op(const void *origin, void *result, ompi_datatype_t *type, int rank,
                        ptrdiff_t displacement, ompi_op_t *op, ompi_win_t *win)
{
    const size_t count = 1;
    return accumulate_any(CALL(NULL), op, BUFFER(origin, 1, type), BUFFER(result, 1, type));
}

static int compare_and_swap(const void *origin, const void *compare, void *result,
                            ompi_datatype_t *type, int rank, ptrdiff_t displacement,
                            ompi_win_t *win)
{
    const size_t count = 1, size = type->super.size;
    char both[2 * 16];
    unsigned family = type->super.flags & OMPI_DATATYPE_FLAG_DATA_TYPE;
    if (OPAL_UNLIKELY(!ompi_datatype_is_predefined(type) || OMPI_DATATYPE_FLAG_DATA_FLOAT == family
                      || OMPI_DATATYPE_FLAG_DATA_COMPLEX == family || 2 * size > sizeof(both)
                      || !(type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS))) {
        return MPI_ERR_TYPE;
    }
    mca_btl_ib_copy_once(both, origin, size);
    mca_btl_ib_copy_once(both + size, compare, size);
    return accumulate_any(CALL(NULL), NULL, BUFFER(both, 2, type), BUFFER(result, 1, type));
}

void mca_osc_ib_access_describe(ompi_osc_base_module_t *module)
{
    module->osc_put = put;
    module->osc_rput = rput;
    module->osc_get = get;
    module->osc_rget = rget;
    module->osc_accumulate = accumulate;
    module->osc_raccumulate = raccumulate;
    module->osc_get_accumulate = get_accumulate;
    module->osc_rget_accumulate = rget_accumulate;
    module->osc_fetch_and_op = fetch_and_op;
    module->osc_compare_and_swap = compare_and_swap;
}

/* The put and get of the module table: orders, their pieces and their callbacks. */
#include "btl_ib/transfer/btl_ib_rdma.h"

#include "btl_ib/transfer/btl_ib_stripes.h"

#include <sys/param.h>

enum {
    LONGEST_PIECE = 1 << 30,
    PIECES_PER_GROWTH = 64,
    CACHE_LINE = 64
};

static opal_free_list_t pieces;
static opal_list_t finished; /* first pieces of orders whose callback is due */

void mca_btl_ib_rdma_open(void)
{
    OBJ_CONSTRUCT(&finished, opal_list_t);
    OBJ_CONSTRUCT(&pieces, opal_free_list_t);
    (void) opal_free_list_init(&pieces, sizeof(mca_btl_ib_piece_t), CACHE_LINE,
                               OBJ_CLASS(opal_free_list_item_t), 0, 0, 0, -1, PIECES_PER_GROWTH,
                               NULL, 0, NULL, NULL, NULL);
}

void mca_btl_ib_rdma_close(void)
{
    OBJ_DESTRUCT(&finished);
    OBJ_DESTRUCT(&pieces);
}

static void measure_paths(mca_btl_ib_one_sided_t *one_sided, const mca_btl_ib_peer_t *peer)
{
    one_sided->rails = MIN(peer->pairing.rail_count, mca_btl_ib_settings.max_rails);
    /* For every path, since a piece may have to go again on any of them. */
    one_sided->longest_piece = LONGEST_PIECE;
    for (int i = 0; i < peer->pairing.path_count; ++i) {
        mca_btl_ib_path_t path = peer->pairing.paths[i];
        const mca_btl_ib_address_t *ours = &mca_btl_ib_fabric.addresses[path.local].wire;
        const mca_btl_ib_address_t *theirs = &peer->addresses[path.remote];
        one_sided->longest_piece
            = MIN(one_sided->longest_piece, MIN(ours->max_message, theirs->max_message));
        if (i < one_sided->rails) {
            one_sided->speeds[i] = MIN(ours->speed, theirs->speed);
        }
    }
}

mca_btl_ib_one_sided_t *mca_btl_ib_one_sided_create(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_one_sided_t *one_sided = calloc(1, sizeof(*one_sided));
    if (NULL == one_sided) {
        mca_btl_ib_out_of_memory();
    }
    for (int i = 0; i < BTL_IB_LANE_NOTICE; ++i) {
        OBJ_CONSTRUCT(&one_sided->lanes[i].waiting, opal_list_t);
        OBJ_CONSTRUCT(&one_sided->lanes[i].posted, opal_list_t);
    }
    OBJ_CONSTRUCT(&one_sided->asked, opal_list_t);
    measure_paths(one_sided, endpoint->peer);
    return endpoint->one_sided = one_sided;
}

bool mca_btl_ib_one_sided_is_busy(mca_btl_ib_one_sided_t *one_sided)
{
    bool busy = NULL != one_sided && !opal_list_is_empty(&one_sided->asked);
    for (int i = 0; NULL != one_sided && i < BTL_IB_LANE_NOTICE; ++i) {
        busy |= !opal_list_is_empty(&one_sided->lanes[i].waiting)
                || !opal_list_is_empty(&one_sided->lanes[i].posted);
    }
    return busy;
}

void mca_btl_ib_one_sided_free(mca_btl_ib_one_sided_t *one_sided)
{
    free(one_sided); /* its lists own nothing, and pieces go with their free list */
}

static mca_btl_ib_piece_t *take_piece(void)
{
    mca_btl_ib_piece_t *piece = (mca_btl_ib_piece_t *) opal_free_list_get_st(&pieces);
    if (OPAL_UNLIKELY(NULL == piece)) {
        mca_btl_ib_out_of_memory();
    }
    return piece;
}

mca_btl_ib_piece_t *mca_btl_ib_piece_new(const mca_btl_ib_order_t *order)
{
    mca_btl_ib_piece_t *piece = take_piece();
    piece->first = piece;
    piece->order = *order;
    piece->unfinished = 1;
    piece->offset = 0;
    return piece;
}

void mca_btl_ib_piece_finish(mca_btl_ib_piece_t *piece)
{
    mca_btl_ib_piece_t *first = piece->first;
    if (piece != first) {
        opal_free_list_return_st(&pieces, &piece->super);
    }
    if (0 == --first->unfinished) {
        opal_list_append(&finished, &first->super.super);
        mca_btl_ib_transfer.due |= BTL_IB_DUE_ORDERS;
    }
}

static bool next_is_for(const mca_btl_ib_endpoint_t *endpoint)
{
    return !opal_list_is_empty(&finished)
           && endpoint == ((mca_btl_ib_piece_t *) opal_list_get_first(&finished))->order.endpoint;
}

/* ob1 answers each with a FIN. Those of a run for one peer are gathered into one packet. */
int mca_btl_ib_call_back_orders(void)
{
    int count = 0;
    for (opal_list_item_t *item; NULL != (item = opal_list_remove_first(&finished)); ++count) {
        mca_btl_ib_order_t order = ((mca_btl_ib_piece_t *) item)->order;
        opal_free_list_return_st(&pieces, (opal_free_list_item_t *) item);
        if (next_is_for(order.endpoint)) {
            order.endpoint->gathering = true;
            order.endpoint->clear = false;
            mca_btl_ib_add_chore(order.endpoint);
        }
        if (!mca_btl_ib_transfer.closing) {
            BTL_IB_UNLOCK();
            order.callback(mca_btl_ib_transfer.upper.module, order.endpoint, order.local,
                           order.local_handle, order.context, order.data, OPAL_SUCCESS);
            BTL_IB_LOCK();
        }
        if (order.endpoint->gathering && !next_is_for(order.endpoint)) {
            mca_btl_ib_flush(order.endpoint);
        }
    }
    return count;
}

BTL_IB_INLINE void aim(mca_btl_ib_piece_t *piece, enum ibv_wr_opcode opcode, uint64_t remote,
                       const mca_btl_ib_handle_t *remote_handle, size_t length)
{
    piece->opcode = opcode;
    piece->length = length;
    piece->remote = remote;
    piece->remote_handle = *remote_handle;
}

/* Nothing finishes while the lock is held, so the count can grow as pieces go. */
__attribute__((noinline)) static void cut(mca_btl_ib_piece_t *first, size_t size)
{
    mca_btl_ib_endpoint_t *endpoint = first->order.endpoint;
    const mca_btl_ib_one_sided_t *one_sided = endpoint->one_sided;
    size_t shares[BTL_IB_MAX_PORTS] = {size};
    if (size >= BTL_IB_STRIPE_FROM) {
        mca_btl_ib_stripe(size, one_sided->speeds, one_sided->rails, shares);
    }
    size_t offset = 0;
    for (int rail = 0; offset < size; ++rail) {
        for (size_t end = offset + shares[rail]; offset < end;) {
            mca_btl_ib_piece_t *piece = 0 == offset ? first : take_piece();
            first->unfinished += piece != first;
            piece->first = first;
            piece->offset = offset;
            aim(piece, first->opcode, first->remote + offset, &first->remote_handle,
                MIN(end - offset, one_sided->longest_piece));
            offset += piece->length;
            mca_btl_ib_lane_submit(endpoint, BTL_IB_LANE_RDMA + rail, piece);
        }
    }
    if (0 == size) {
        mca_btl_ib_piece_finish(first);
        mca_btl_ib_transfer.active = true;
    }
}

void mca_btl_ib_rdma_start(const mca_btl_ib_order_t *order, enum ibv_wr_opcode opcode,
                           uint64_t remote, const mca_btl_ib_handle_t *remote_handle, size_t size)
{
    remote = mca_btl_ib_remote_address(remote);
    if (OPAL_UNLIKELY(&mca_btl_ib_no_registration == order->local_handle)) {
        mca_btl_ib_stage(order, opcode, remote, remote_handle, size);
        return;
    }
    BTL_IB_LOCK();
    const mca_btl_ib_one_sided_t *one_sided = mca_btl_ib_one_sided_of(order->endpoint);
    mca_btl_ib_piece_t *first = mca_btl_ib_piece_new(order);
    aim(first, opcode, remote, remote_handle, size);
    if (0 < size && size < BTL_IB_STRIPE_FROM && size <= one_sided->longest_piece) {
        mca_btl_ib_lane_submit(order->endpoint, BTL_IB_LANE_RDMA, first);
    } else {
        cut(first, size);
    }
    BTL_IB_UNLOCK();
}

__attribute__((flatten)) int
mca_btl_ib_put(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint, void *local,
               uint64_t remote, mca_btl_ib_handle_t *local_handle,
               mca_btl_ib_handle_t *remote_handle, size_t size, int flags, int order,
               mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void) module, (void) flags, (void) order;
    mca_btl_ib_rdma_start(
        &(mca_btl_ib_order_t){endpoint, local, local_handle, callback, context, data},
        IBV_WR_RDMA_WRITE, remote, remote_handle, size);
    return OPAL_SUCCESS;
}

__attribute__((flatten)) int
mca_btl_ib_get(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint, void *local,
               uint64_t remote, mca_btl_ib_handle_t *local_handle,
               mca_btl_ib_handle_t *remote_handle, size_t size, int flags, int order,
               mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void) module, (void) flags, (void) order;
    mca_btl_ib_rdma_start(
        &(mca_btl_ib_order_t){endpoint, local, local_handle, callback, context, data},
        IBV_WR_RDMA_READ, remote, remote_handle, size);
    return OPAL_SUCCESS;
}

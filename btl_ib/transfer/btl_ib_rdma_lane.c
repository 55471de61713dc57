/* Pieces on a one-sided lane: posting, completion, and going again after a link is lost. */
#include "btl_ib/fabric/btl_ib_pinning.h"
#include "btl_ib/transfer/btl_ib_rdma.h"

/* A wr_id is the piece's address; a confirming read or a knock has none. */
#define NO_PIECE ((uint64_t) BTL_IB_WORK_RDMA)

static mca_btl_ib_rdma_lane_t *follow_ups;

static mca_btl_ib_rdma_lane_t *lane_of(const mca_btl_ib_pipe_t *pipe)
{
    return &mca_btl_ib_one_sided_of(pipe->endpoint)->lanes[pipe->link->lane_index];
}

static bool is_atomic(const mca_btl_ib_piece_t *piece)
{
    return IBV_WR_RDMA_WRITE != piece->opcode && IBV_WR_RDMA_READ != piece->opcode;
}

static uint32_t remote_key(const mca_btl_ib_pipe_t *pipe, const mca_btl_ib_piece_t *piece)
{
    const mca_btl_ib_link_t *link = pipe->link;
    return piece->remote_handle.rkeys[link->peer->addresses[link->path.remote].device];
}

static bool post(mca_btl_ib_rdma_lane_t *lane, struct ibv_send_wr *request)
{
    struct ibv_send_wr *refused;
    ++lane->pipe->port->traffic.work_requests;
    int error = ibv_post_send(lane->pipe->link->qp.verbs, request, &refused);
    if (OPAL_UNLIKELY(0 != error)) {
        lane->usable = false;
        mca_btl_ib_pipe_fail(lane->pipe, "ibv_post_send", error);
    }
    return 0 == error;
}

static void follow_up(mca_btl_ib_rdma_lane_t *lane)
{
    if (!lane->in_follow_up) {
        lane->in_follow_up = true;
        lane->next_follow_up = follow_ups;
        follow_ups = lane;
        mca_btl_ib_transfer.due |= BTL_IB_DUE_CONFIRMATIONS;
    }
}

BTL_IB_INLINE bool post_piece(mca_btl_ib_rdma_lane_t *lane, mca_btl_ib_piece_t *piece)
{
    const mca_btl_ib_pipe_t *pipe = lane->pipe;
    const mca_btl_ib_order_t *order = &piece->first->order;
    struct ibv_sge sge = {(uintptr_t) order->local + piece->offset, piece->length,
                          mca_btl_ib_region_of(order->local_handle)->lkeys[pipe->device->index]};
    struct ibv_send_wr request;
    request.wr_id = (uintptr_t) piece | BTL_IB_WORK_RDMA;
    request.next = NULL;
    request.sg_list = &sge;
    request.num_sge = 1;
    request.opcode = piece->opcode;
    request.send_flags = IBV_SEND_SIGNALED;
    if (is_atomic(piece)) {
        bool swap = IBV_WR_ATOMIC_CMP_AND_SWP == piece->opcode;
        request.wr.atomic.remote_addr = piece->remote;
        request.wr.atomic.compare_add = swap ? piece->compare : piece->operand;
        request.wr.atomic.swap = piece->operand;
        request.wr.atomic.rkey = remote_key(pipe, piece);
        return post(lane, &request);
    }
    request.wr.rdma.remote_addr = piece->remote;
    request.wr.rdma.rkey = remote_key(pipe, piece);
    if (IBV_WR_RDMA_WRITE == piece->opcode) {
        request.send_flags = (lane->confirms ? 0 : IBV_SEND_SIGNALED)
                             | (piece->length <= pipe->link->qp.max_inline ? IBV_SEND_INLINE : 0);
        if (lane->confirms) {
            lane->unconfirmed = piece;
            follow_up(lane);
        }
    }
    return post(lane, &request);
}

/* One place stays free for the confirming read. */
static bool has_room(mca_btl_ib_rdma_lane_t *lane)
{
    return lane->usable && opal_list_get_size(&lane->posted) + 1 < lane->pipe->link->qp.send_depth;
}

static void post_waiting(mca_btl_ib_rdma_lane_t *lane)
{
    while (!opal_list_is_empty(&lane->waiting) && has_room(lane)
           && post_piece(lane, (mca_btl_ib_piece_t *) opal_list_get_first(&lane->waiting))) {
        opal_list_item_t *item = opal_list_remove_first(&lane->waiting);
        opal_list_append(&lane->posted, item);
    }
}

void mca_btl_ib_lane_submit(mca_btl_ib_endpoint_t *endpoint, int index, mca_btl_ib_piece_t *piece)
{
    mca_btl_ib_rdma_lane_t *lane = &endpoint->one_sided->lanes[index];
    bool first = opal_list_is_empty(&lane->waiting);
    if (first && has_room(lane) && post_piece(lane, piece)) {
        opal_list_append(&lane->posted, &piece->super.super);
        return;
    }
    opal_list_append(&lane->waiting, &piece->super.super);
    if (first && NULL == lane->pipe) {
        mca_btl_ib_endpoint_dial(endpoint, index, true);
    }
}

BTL_IB_INLINE bool read_last_byte(mca_btl_ib_rdma_lane_t *lane, const mca_btl_ib_piece_t *piece)
{
    const struct ibv_mr *sink = lane->pipe->scratch;
    struct ibv_sge sge = {(uintptr_t) sink->addr, 1, sink->lkey};
    struct ibv_send_wr request
        = {.wr_id = NO_PIECE,
           .sg_list = &sge,
           .num_sge = 1,
           .opcode = IBV_WR_RDMA_READ,
           .send_flags = IBV_SEND_SIGNALED,
           .wr.rdma = {piece->remote + piece->length - 1, remote_key(lane->pipe, piece)}};
    return post(lane, &request);
}

/* No piece is posted meanwhile, so the first one's buffer stays readable. */
static void knock(mca_btl_ib_rdma_lane_t *lane)
{
    mca_btl_ib_schedule_knock(lane->pipe);
    lane->knocks
        += read_last_byte(lane, (mca_btl_ib_piece_t *) opal_list_get_first(&lane->waiting));
}

bool mca_btl_ib_knock_again(mca_btl_ib_one_sided_t *one_sided)
{
    bool waits = false;
    for (int i = 0; i < BTL_IB_LANE_NOTICE; ++i) {
        mca_btl_ib_rdma_lane_t *lane = &one_sided->lanes[i];
        waits |= lane->knocks > 0;
        if (lane->knocks > 0 && lane->knocks < lane->pipe->link->qp.send_depth
            && mca_btl_ib_knock_is_due(lane->pipe)) {
            knock(lane);
        }
    }
    return waits;
}

/* A write's completion is only local on iWARP, and elsewhere orders it only against what follows
 * through the same adapter. Reading back its last byte settles it and every write before it. */
void mca_btl_ib_confirm_puts(void)
{
    while (NULL != follow_ups) {
        mca_btl_ib_rdma_lane_t *lane = follow_ups;
        follow_ups = lane->next_follow_up;
        lane->in_follow_up = false;
        mca_btl_ib_piece_t *last = lane->unconfirmed;
        if (NULL == last || lane->confirming || !lane->usable) {
            continue;
        }
        lane->confirming = read_last_byte(lane, last);
        lane->confirmed_through = last;
        lane->unconfirmed = NULL;
    }
}

static void finish(mca_btl_ib_rdma_lane_t *lane, mca_btl_ib_piece_t *piece)
{
    mca_btl_ib_traffic_t *traffic = &lane->pipe->port->traffic;
    if (IBV_WR_RDMA_WRITE == piece->opcode) {
        ++traffic->put_messages;
        traffic->put_bytes += piece->length;
    } else if (IBV_WR_RDMA_READ == piece->opcode) {
        ++traffic->get_messages;
        traffic->get_bytes += piece->length;
    } else {
        ++traffic->atomics;
    }
    lane->worked = true;
    opal_list_remove_item(&lane->posted, &piece->super.super);
    mca_btl_ib_piece_finish(piece);
}

static void finish_confirmed(mca_btl_ib_rdma_lane_t *lane)
{
    mca_btl_ib_piece_t *piece;
    mca_btl_ib_piece_t *next;
    OPAL_LIST_FOREACH_SAFE (piece, next, &lane->posted, mca_btl_ib_piece_t) {
        bool last = piece == lane->confirmed_through;
        if (IBV_WR_RDMA_WRITE == piece->opcode) {
            finish(lane, piece);
        }
        if (last) {
            break;
        }
    }
    lane->confirming = false;
    follow_up(lane);
}

void mca_btl_ib_on_rdma(mca_btl_ib_pipe_t *pipe, uint64_t wr_id)
{
    mca_btl_ib_rdma_lane_t *lane = lane_of(pipe);
    if (OPAL_UNLIKELY(pipe != lane->pipe)) {
        return; /* settled: the piece has been taken back */
    }
    if (NO_PIECE != wr_id) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        finish(lane, (mca_btl_ib_piece_t *) (uintptr_t) (wr_id - BTL_IB_WORK_RDMA));
    } else if (0 == lane->knocks) {
        finish_confirmed(lane);
    } else {
        pipe->knock_at = 0;
        lane->usable = 0 == --lane->knocks && !pipe->failed;
    }
    if (!opal_list_is_empty(&lane->waiting)) {
        post_waiting(lane);
    }
}

void mca_btl_ib_lane_adopt(mca_btl_ib_pipe_t *pipe)
{
    mca_btl_ib_rdma_lane_t *lane = lane_of(pipe);
    lane->pipe = pipe;
    lane->worked = false;
    lane->confirms = pipe->device->iwarp || pipe->link->peer->several_adapters;
    int access = IBV_ACCESS_LOCAL_WRITE | (pipe->device->iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
    if (lane->confirms && !mca_btl_ib_pipe_make_scratch(pipe, access)) {
        return;
    }
    mca_btl_ib_note_recovery(pipe, &lane->loss);
    lane->usable = !pipe->device->iwarp || opal_list_is_empty(&lane->waiting);
    if (lane->usable) {
        post_waiting(lane);
    } else {
        knock(lane);
        mca_btl_ib_add_chore(pipe->endpoint);
    }
}

void mca_btl_ib_lane_lose(mca_btl_ib_pipe_t *pipe, const mca_btl_ib_news_t *news)
{
    mca_btl_ib_rdma_lane_t *lane = lane_of(pipe);
    lane->pipe = pipe; /* even if it was never adopted, so that settling dials again */
    lane->usable = false;
    if (NULL == lane->loss.port && !news->peer_gone) {
        lane->loss = (mca_btl_ib_loss_t){news->port, news->cause};
    }
    /* Otherwise completions that are queued but not yet polled still count. */
    if (opal_list_is_empty(&lane->posted)) {
        mca_btl_ib_lane_settle(pipe);
    }
}

void mca_btl_ib_lane_settle(mca_btl_ib_pipe_t *pipe)
{
    mca_btl_ib_rdma_lane_t *lane = lane_of(pipe);
    mca_btl_ib_endpoint_t *endpoint = pipe->endpoint;
    if (pipe != lane->pipe) {
        return;
    }
    mca_btl_ib_piece_t *piece;
    OPAL_LIST_FOREACH (piece, &lane->posted, mca_btl_ib_piece_t) {
        if (is_atomic(piece) && NULL != lane->loss.port) {
            mca_btl_ib_fatal(endpoint, pipe->port,
                             "cannot tell whether an atomic operation took place at",
                             lane->loss.cause, BTL_IB_CURE_FABRIC);
        }
    }
    opal_list_join(&lane->waiting, opal_list_get_first(&lane->waiting), &lane->posted);
    lane->pipe = NULL;
    lane->unconfirmed = NULL;
    lane->confirming = false;
    lane->knocks = 0;
    /* An idle lane is simply dialled again when next needed. */
    if (!opal_list_is_empty(&lane->waiting)
        && (NULL == lane->loss.port || mca_btl_ib_may_recover(endpoint, &lane->loss))) {
        mca_btl_ib_endpoint_dial(endpoint, pipe->link->lane_index, lane->worked);
    }
    lane->worked = false;
}

/* Cuts an access into pieces that each fit one message: a list of runs, and the packed data. The
 * target so needs no datatype. */
#include "osc_ib/osc_ib_transfer.h"

#include "osc_ib/osc_ib_apply.h"
#include "osc_ib/osc_ib_dynamic.h"
#include "osc_ib/osc_ib_pending.h"
#include "osc_ib/osc_ib_send.h"

#include <sys/param.h>

/* How many bytes of requests and of their replies may be unconfirmed. */
enum {
    MOST_FOR_ALL_PEERS = 32 << 20,
    MOST_FOR_A_PEER = 512 << 10,
    LEAST_FOR_A_PEER = 2 * OSC_IB_LONGEST_MESSAGE,
};

/* Used only while the lock is held. */
static mca_osc_ib_run_t runs[OSC_IB_LONGEST_MESSAGE / sizeof(mca_osc_ib_run_t)];

/* Returns true if the block continues the run. */
static bool extend(mca_osc_ib_run_t *run, uintptr_t offset, size_t length)
{
    int64_t distance = (int64_t) (offset - run->offset);
    if (length != run->length
        || distance
               != (1 == run->count ? (int32_t) distance : (int64_t) run->stride * run->count)) {
        return false;
    }
    run->stride = 1 == run->count ? (int32_t) distance : run->stride;
    ++run->count;
    return true;
}

/* An element lies in at most two blocks, so room for two more runs is enough to finish one. */
static void cut_scattered(mca_osc_ib_transfer_t *transfer, size_t room, mca_osc_ib_update_t *piece)
{
    size_t element = transfer->element;
    size_t most = MIN(transfer->size, (room - 2 * sizeof(*runs)) / element * element);
    while (piece->size < most) {
        size_t length = mca_osc_ib_cursor_peek(&transfer->target, most - piece->size);
        uintptr_t offset = (uintptr_t) mca_osc_ib_cursor_take(&transfer->target, length);
        piece->size += length;
        if (0 == piece->run_count || !extend(&runs[piece->run_count - 1], offset, length)) {
            runs[piece->run_count++] = (mca_osc_ib_run_t){offset, length, 1, 0};
            size_t taken = MIN(room, (piece->run_count + 2) * sizeof(*runs));
            most
                = MIN(most, MAX((room - taken) / element * element, roundup(piece->size, element)));
        }
    }
}

/* Takes the next piece off the target's buffer. Its runs and data fit into `room` bytes. */
BTL_IB_INLINE mca_osc_ib_update_t cut(mca_osc_ib_transfer_t *transfer, size_t room)
{
    mca_osc_ib_update_t piece = {.op = transfer->op, .type = transfer->type, .runs = runs};
    if (OPAL_UNLIKELY(NULL != transfer->target.blocks)) {
        cut_scattered(transfer, room, &piece);
    } else {
        room -= sizeof(*runs);
        piece.size = transfer->size <= room ? transfer->size : room - room % transfer->element;
        piece.run_count = 1;
        runs[0] = (mca_osc_ib_run_t){transfer->target.at, piece.size, 1, 0};
        (void) mca_osc_ib_cursor_take(&transfer->target, piece.size);
    }
    transfer->size -= piece.size;
    return piece;
}

/* Keeps a fast origin from filling its own memory, or with replies the target's. */
BTL_IB_INLINE void throttle(mca_osc_ib_peer_t *peer)
{
    uint64_t unconfirmed = peer->messages.issued - peer->messages.confirmed;
    if (OPAL_LIKELY(unconfirmed <= LEAST_FOR_A_PEER)) {
        return;
    }
    size_t most = MIN(MOST_FOR_A_PEER, MOST_FOR_ALL_PEERS / peer->window->contacted_count);
    if (unconfirmed > most) {
        mca_osc_ib_wait_for_messages(peer, peer->messages.issued - most);
    }
}

/* A reply with none on its way spares the flush that mostly follows its own request. In a long
 * stream, replies keep the origin from ever having to stop. */
BTL_IB_INLINE bool wants_reply(const mca_osc_ib_peer_t *peer)
{
    return peer->messages.asked == peer->messages.confirmed
           || peer->messages.issued - peer->messages.asked >= MOST_FOR_A_PEER / 8;
}

BTL_IB_INLINE void send_piece(mca_osc_ib_transfer_t *transfer)
{
    mca_osc_ib_peer_t *peer = transfer->peer;
    mca_osc_ib_update_t piece = cut(transfer, peer->longest_message - sizeof(mca_osc_ib_header_t));
    size_t runs_size = piece.run_count * sizeof(*runs);
    size_t operand_size = mca_osc_ib_operand_size(piece.op, piece.size);
    size_t result_size = transfer->fetches ? piece.size : 0;
    unsigned flags = transfer->fetches   ? OSC_IB_FETCHES
                     : wants_reply(peer) ? OSC_IB_WANTS_REPLY
                                         : 0;

    mca_osc_ib_outgoing_t out
        = mca_osc_ib_begin(peer, OSC_IB_ACCESS, flags, runs_size + operand_size);
    out.header->op = piece.op;
    out.header->type = piece.type;
    out.header->run_count = piece.run_count;
    mca_osc_ib_run_t *sent_runs = (mca_osc_ib_run_t *) (void *) (out.header + 1);
    for (unsigned i = 0; i < piece.run_count; ++i) {
        sent_runs[i] = runs[i];
    }
    mca_osc_ib_cursor_read(&transfer->operand, (char *) sent_runs + runs_size, operand_size);
    mca_osc_ib_send(peer, &out, OSC_IB_REQUEST_TAG);

    peer->messages.issued += out.size + result_size;
    mca_osc_ib_mark_busy(peer);
    if (transfer->fetches) {
        void *result = 0 != transfer->result.left
                           ? mca_osc_ib_cursor_take(&transfer->result, result_size)
                           : NULL;
        mca_osc_ib_await_reply(peer, result, result_size, transfer->request);
        peer->messages.last_fetch = peer->messages.issued;
    } else if (0 != flags) {
        mca_osc_ib_await_reply(peer, NULL, 0, NULL);
    }
}

void mca_osc_ib_send_packed(mca_osc_ib_transfer_t *transfer)
{
    mca_osc_ib_peer_t *peer = transfer->peer;
    if (OPAL_UNLIKELY(NULL != transfer->result.blocks)) {
        /* The replies move the cursor, after this call has returned. */
        mca_osc_ib_request_ensure(&transfer->request, peer->window->win)->result = transfer->result;
        transfer->result = (mca_osc_ib_cursor_t){0};
    }
    do {
        throttle(peer);
        send_piece(transfer);
    } while (transfer->size > 0 && !peer->window->is_closed);
    if (OPAL_UNLIKELY(peer->window->is_closed)) {
        mca_osc_ib_close(peer->window);
    } else if (NULL != transfer->request && transfer->fetches) {
        mca_osc_ib_solicit(peer); /* no flush need follow */
    }
}

int mca_osc_ib_apply_packed(mca_osc_ib_transfer_t *transfer)
{
    static _Alignas(64) char operand[OSC_IB_LONGEST_MESSAGE], old[OSC_IB_LONGEST_MESSAGE];
    mca_osc_ib_peer_t *peer = transfer->peer;
    for (;;) {
        mca_osc_ib_update_t piece = cut(transfer, OSC_IB_LONGEST_MESSAGE);
        if (peer->window->is_dynamic
            && !mca_osc_ib_is_attached(peer->window, piece.runs, piece.run_count)) {
            return MPI_ERR_RMA_RANGE;
        }
        size_t size = mca_osc_ib_operand_size(piece.op, piece.size);
        const char *packed = operand;
        if (NULL == transfer->operand.blocks) {
            packed = mca_osc_ib_cursor_take(&transfer->operand, size);
        } else {
            mca_osc_ib_cursor_read(&transfer->operand, operand, size);
        }
        mca_osc_ib_apply(peer->locks, peer->base, &piece, packed, transfer->fetches ? old : NULL);
        mca_osc_ib_cursor_write(&transfer->result, old, transfer->fetches ? piece.size : 0);
        if (0 == transfer->size) {
            return MPI_SUCCESS;
        }
        /* Other ranks may be waiting for this one's service thread. */
        OSC_IB_UNLOCK();
        OSC_IB_LOCK();
    }
}

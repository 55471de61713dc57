#include "osc_ib/osc_ib_pending.h"

#include "osc_ib/osc_ib_send.h"

#include "opal/runtime/opal_progress.h"

enum {
    POLLS_PER_FULL_PROGRESS = 16
};

mca_osc_ib_pending_t *mca_osc_ib_spare_pending;

void mca_osc_ib_pending_close(void)
{
    for (mca_osc_ib_pending_t *next; NULL != mca_osc_ib_spare_pending;
         mca_osc_ib_spare_pending = next) {
        next = TAILQ_NEXT(mca_osc_ib_spare_pending, link);
        free(mca_osc_ib_spare_pending);
    }
}

BTL_IB_INLINE void finish(mca_osc_ib_pending_list_t *list, mca_osc_ib_pending_t *pending, int error)
{
    TAILQ_REMOVE(list, pending, link);
    if (NULL != pending->request) {
        if (OPAL_UNLIKELY(MPI_SUCCESS != error)) {
            pending->request->super.req_status.MPI_ERROR = error;
        }
        mca_osc_ib_request_release(pending->request);
    }
}

BTL_IB_INLINE void finish_first_reply(mca_osc_ib_peer_t *peer, int error)
{
    mca_osc_ib_pending_t *first = TAILQ_FIRST(&peer->messages.pending);
    finish(&peer->messages.pending, first, error);
    mca_osc_ib_pending_free(first);
}

void mca_osc_ib_rdma_finish(mca_osc_ib_pending_t *pending)
{
    mca_osc_ib_window_t *window = pending->peer->window;
    if (OPAL_UNLIKELY(pending->completion.failed)) {
        mca_osc_ib_close(window);
    }
    finish(&pending->peer->rdma.pending, pending, window->is_closed ? window->error : MPI_SUCCESS);
}

bool mca_osc_ib_on_reply(mca_osc_ib_peer_t *peer, const mca_osc_ib_header_t *header, size_t size)
{
    mca_osc_ib_pending_t *first = TAILQ_FIRST(&peer->messages.pending);
    if (OPAL_UNLIKELY(NULL == first || (0 != size && size != first->size))) {
        return false;
    }
    int error = MPI_SUCCESS;
    if (OPAL_UNLIKELY(header->flags & OSC_IB_OUT_OF_RANGE)) {
        peer->window->error = MPI_ERR_RMA_RANGE;
        error = size != first->size ? MPI_ERR_RMA_RANGE : MPI_SUCCESS;
    } else if (OPAL_UNLIKELY(size != first->size)) {
        return false;
    }
    if (NULL != first->result) {
        mca_btl_ib_copy_once(first->result, header + 1, size);
    } else if (size > 0) {
        mca_osc_ib_cursor_write(&first->request->result, (const char *) (header + 1), size);
    }
    peer->messages.confirmed = first->ticket;
    finish_first_reply(peer, error);
    return true;
}

void mca_osc_ib_close(mca_osc_ib_window_t *window)
{
    window->is_closed = true;
    window->error = OSC_IB_ERR_PEER_LOST;
    mca_osc_ib_peer_t *peer;
    SLIST_FOREACH (peer, &window->contacted, in_window) {
        while (!TAILQ_EMPTY(&peer->messages.pending)) {
            finish_first_reply(peer, window->error);
        }
    }
}

bool mca_osc_ib_poll(mca_osc_ib_window_t *window)
{
    static unsigned polls;
    bool is_full = 0 == ++polls % POLLS_PER_FULL_PROGRESS || !mca_osc_ib_has_core();
    OSC_IB_UNLOCK();
    /* What is awaited mostly comes from the core, but other transports must move too. */
    if (is_full || 0 == mca_osc_ib_core.progress()) {
        opal_progress();
    }
    OSC_IB_LOCK();
    if (OPAL_UNLIKELY(window->is_closed || mca_osc_ib_has_failure(window->comm))) {
        mca_osc_ib_close(window);
        return false;
    }
    return true;
}

void mca_osc_ib_ask_for(mca_osc_ib_peer_t *peer, uint64_t ticket)
{
    if (peer->messages.asked < ticket) {
        mca_osc_ib_signal(peer, OSC_IB_FLUSH, OSC_IB_WANTS_REPLY);
        mca_osc_ib_await_reply(peer, NULL, 0, NULL);
    }
    mca_osc_ib_solicit(peer);
}

void mca_osc_ib_wait_for_messages(mca_osc_ib_peer_t *peer, uint64_t ticket)
{
    mca_osc_ib_ask_for(peer, ticket);
    OSC_IB_WAIT_UNTIL(peer->window, peer->messages.confirmed >= ticket);
}

/* Even in a closed window, since the adapter may be using the program's buffers. */
void mca_osc_ib_wait_for_rdma(mca_osc_ib_peer_t *peer, uint64_t ticket)
{
    const mca_osc_ib_pending_t *first;
    while (NULL != (first = TAILQ_FIRST(&peer->rdma.pending)) && first->ticket <= ticket
           && (mca_osc_ib_poll(peer->window) || !peer->is_lost)) {
    }
}

static void forget_idle_peers(mca_osc_ib_window_t *window)
{
    for (mca_osc_ib_peer_t **at = &SLIST_FIRST(&window->busy), *peer; NULL != (peer = *at);) {
        peer->is_busy
            = !TAILQ_EMPTY(&peer->rdma.pending) || peer->messages.confirmed < peer->messages.issued;
        if (peer->is_busy) {
            at = &SLIST_NEXT(peer, in_busy);
        } else {
            *at = SLIST_NEXT(peer, in_busy);
        }
    }
}

/* Peers join the list at its head, and leave it only when no thread is walking along it. */
void mca_osc_ib_flush_window(mca_osc_ib_window_t *window, bool local)
{
    mca_osc_ib_peer_t *peer;
    ++window->busy_walkers;
    SLIST_FOREACH (peer, &window->busy, in_busy) {
        if (!local && peer->messages.confirmed < peer->messages.issued) {
            mca_osc_ib_ask_for(peer, peer->messages.issued);
        }
    }
    SLIST_FOREACH (peer, &window->busy, in_busy) {
        mca_osc_ib_flush_peer(peer, local);
    }
    if (0 == --window->busy_walkers) {
        forget_idle_peers(window);
    }
    atomic_thread_fence(memory_order_seq_cst); /* for stores into shared parts */
}

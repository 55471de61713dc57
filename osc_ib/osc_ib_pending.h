/* What an origin has under way, and the waits for it.
 *
 * Each step takes a ticket, a number that only grows. A flush waits for the tickets that had been
 * issued when it began, so other threads cannot keep it waiting. RDMA's tickets count operations.
 * Those of messages count bytes, which makes them the flow control too. */
#ifndef MCA_OSC_IB_PENDING_H
#define MCA_OSC_IB_PENDING_H

#include "osc_ib/osc_ib_request.h"

/* An RDMA operation, or a reply that is awaited. */
typedef struct mca_osc_ib_pending {
    mca_btl_ib_completion_t completion;
    TAILQ_ENTRY(mca_osc_ib_pending) link;
    mca_osc_ib_peer_t *peer; /* NULL once the component has been finalized */
    uint64_t ticket;
    mca_osc_ib_request_t *request; /* which it holds, or NULL */
    void *result;                  /* NULL if the request's cursor says where */
    size_t size;                   /* of the result */
} mca_osc_ib_pending_t;

OSC_IB_EXTERN mca_osc_ib_pending_t *mca_osc_ib_spare_pending;
void mca_osc_ib_pending_close(void);

static inline void mca_osc_ib_mark_busy(mca_osc_ib_peer_t *peer)
{
    if (OPAL_UNLIKELY(!peer->is_busy)) {
        peer->is_busy = true;
        SLIST_INSERT_HEAD(&peer->window->busy, peer, in_busy);
    }
}

BTL_IB_INLINE mca_osc_ib_pending_t *mca_osc_ib_pending_new(void)
{
    mca_osc_ib_pending_t *pending = mca_osc_ib_spare_pending;
    if (OPAL_UNLIKELY(NULL == pending)) {
        return OSC_IB_NEW(mca_osc_ib_pending_t);
    }
    mca_osc_ib_spare_pending = TAILQ_NEXT(pending, link);
    return pending;
}

BTL_IB_INLINE void mca_osc_ib_pending_free(mca_osc_ib_pending_t *pending)
{
    TAILQ_NEXT(pending, link) = mca_osc_ib_spare_pending;
    mca_osc_ib_spare_pending = pending;
}

BTL_IB_INLINE void mca_osc_ib_pending_add(mca_osc_ib_pending_list_t *list,
                                          mca_osc_ib_pending_t *pending, uint64_t ticket,
                                          mca_osc_ib_request_t *request)
{
    pending->ticket = ticket;
    pending->request = request;
    if (NULL != request) {
        ++request->holders;
    }
    TAILQ_INSERT_TAIL(list, pending, link);
}

BTL_IB_INLINE void mca_osc_ib_rdma_begin(mca_osc_ib_peer_t *peer, mca_osc_ib_pending_t *pending,
                                         mca_osc_ib_request_t *request)
{
    pending->peer = peer;
    mca_osc_ib_pending_add(&peer->rdma.pending, pending, ++peer->rdma.issued, request);
    mca_osc_ib_mark_busy(peer);
}

/* For an operation whose completion has run, be it as failed. */
void mca_osc_ib_rdma_finish(mca_osc_ib_pending_t *pending);

/* For the request that was issued last, and asks for a reply of so many bytes. */
BTL_IB_INLINE void mca_osc_ib_await_reply(mca_osc_ib_peer_t *peer, void *result, size_t size,
                                          mca_osc_ib_request_t *request)
{
    peer->messages.asked = peer->messages.issued;
    mca_osc_ib_pending_t *pending = mca_osc_ib_pending_new();
    mca_osc_ib_pending_add(&peer->messages.pending, pending, peer->messages.issued, request);
    pending->result = result;
    pending->size = size;
}

/* Returns false if the reply makes no sense. */
bool mca_osc_ib_on_reply(mca_osc_ib_peer_t *peer, const mca_osc_ib_header_t *header, size_t size);

/* Fails whatever waits for a reply, and every later wait. */
void mca_osc_ib_close(mca_osc_ib_window_t *window);

/* These run on an MPI thread, and release the lock for a while. */

/* Makes progress once. Returns false if the window is closed. */
bool mca_osc_ib_poll(mca_osc_ib_window_t *window);
#define OSC_IB_WAIT_UNTIL(window, condition)                                                       \
    while (!(condition) && mca_osc_ib_poll(window)) {                                              \
    }

/* Asks for a reply unless one that covers the ticket is on its way, and does not wait. */
void mca_osc_ib_ask_for(mca_osc_ib_peer_t *peer, uint64_t ticket);
void mca_osc_ib_wait_for_messages(mca_osc_ib_peer_t *peer, uint64_t ticket);

void mca_osc_ib_wait_for_rdma(mca_osc_ib_peer_t *peer, uint64_t ticket);

/* With `local`, waits only until the program may use its buffers again. */
BTL_IB_INLINE void mca_osc_ib_flush_peer(mca_osc_ib_peer_t *peer, bool local)
{
    uint64_t rdma = local ? peer->rdma.last_borrowing : peer->rdma.issued;
    uint64_t messages = local ? peer->messages.last_fetch : peer->messages.issued;
    if (peer->messages.confirmed < messages) {
        mca_osc_ib_wait_for_messages(peer, messages);
    }
    /* One poll often finds all of it complete. */
    if (!TAILQ_EMPTY(&peer->rdma.pending)) {
        OSC_IB_UNLOCK();
        (void) mca_osc_ib_core.progress();
        OSC_IB_LOCK();
    }
    if (!TAILQ_EMPTY(&peer->rdma.pending)) {
        mca_osc_ib_wait_for_rdma(peer, rdma);
    }
}

void mca_osc_ib_flush_window(mca_osc_ib_window_t *window, bool local);

/* Ends a call that has completed accesses: releases the lock, and returns the call's result. */
static inline int mca_osc_ib_leave(mca_osc_ib_window_t *window)
{
    int error = window->error;
    if (OPAL_UNLIKELY(MPI_SUCCESS != error) && !window->is_closed) {
        window->error = MPI_SUCCESS;
    }
    OSC_IB_UNLOCK();
    return error;
}

#endif

/* Sends a message to a rank of a window, through the core or the relay. It never has to wait. */
#ifndef MCA_OSC_IB_SEND_H
#define MCA_OSC_IB_SEND_H

#include "osc_ib/osc_ib_relay.h"

enum {
    OSC_IB_REQUEST_TAG = BTL_IB_WINDOW_TAGS,
    OSC_IB_ANSWER_TAG,
};

/* A message that is being written. The lock must be kept until it is sent. */
typedef struct {
    mca_osc_ib_header_t *header;
    mca_btl_ib_message_t *for_backlog;
    size_t size;
} mca_osc_ib_outgoing_t;

/* Writes the header. The caller writes `size` more bytes after it. */
BTL_IB_INLINE mca_osc_ib_outgoing_t mca_osc_ib_begin(const mca_osc_ib_peer_t *peer,
                                                     mca_osc_ib_kind_t kind, unsigned flags,
                                                     size_t size)
{
    mca_osc_ib_outgoing_t out = {.size = sizeof(*out.header) + size};
    if (OPAL_UNLIKELY(NULL == peer->endpoint)) {
        out.header = mca_osc_ib_relay_add(peer, out.size);
    } else if (NULL
               == (out.header = mca_btl_ib_reserve(&mca_osc_ib_core, peer->endpoint, out.size))) {
        out.for_backlog
            = mca_btl_ib_check_allocation(mca_osc_ib_core.message_alloc(peer->endpoint, out.size));
        out.header = (void *) out.for_backlog->data;
    }
    *out.header = (mca_osc_ib_header_t){
        .window = peer->part->number, .rank = peer->window->rank, .kind = kind, .flags = flags};
    return out;
}

BTL_IB_INLINE void mca_osc_ib_send(const mca_osc_ib_peer_t *peer, const mca_osc_ib_outgoing_t *out,
                                   uint8_t tag)
{
    if (OPAL_UNLIKELY(NULL != out->for_backlog)) {
        /* A target may go back to sleep before its adapter reports what it has sent. */
        (void) mca_osc_ib_core.send(peer->endpoint, out->for_backlog, tag,
                                    OSC_IB_ANSWER_TAG == tag ? BTL_IB_URGENT : 0);
    } else if (OPAL_LIKELY(NULL != peer->endpoint)) {
        mca_osc_ib_core.commit(peer->endpoint, tag, out->size);
    }
}

/* Has the peer's service thread handle what has been sent, if the peer does not do so itself. */
static inline void mca_osc_ib_solicit(const mca_osc_ib_peer_t *peer)
{
    if (OPAL_LIKELY(NULL != peer->endpoint)) {
        mca_osc_ib_core.solicit(peer->endpoint);
    }
}

/* Sends a message that is a header alone. */
void mca_osc_ib_signal(mca_osc_ib_peer_t *peer, mca_osc_ib_kind_t kind, unsigned flags);

#endif

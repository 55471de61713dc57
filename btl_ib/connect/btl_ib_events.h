/* What the connect layer has to tell the layers above, which it never calls. A connection or a peer
 * is queued once and read as it then is, so an event takes no memory and cannot be lost. */
#ifndef MCA_BTL_IB_EVENTS_H
#define MCA_BTL_IB_EVENTS_H

#include "btl_ib/connect/btl_ib_connection.h"

/* It has become BTL_IB_READY or BTL_IB_DRAINING. Whoever takes the second must release it. */
void mca_btl_ib_announce_connection(mca_btl_ib_connection_t *connection);
/* Something in its state, or its traffic, may call for a decision. */
void mca_btl_ib_announce_peer(mca_btl_ib_peer_t *peer);

static inline void mca_btl_ib_note_contact(mca_btl_ib_peer_t *peer)
{
    if (!peer->in_contact) {
        peer->in_contact = true;
        mca_btl_ib_announce_peer(peer);
    }
}

/* Each returns NULL when there is none. Connections come in the order of their events, so one is
 * known to have failed before its successor is known to be ready. */
mca_btl_ib_connection_t *mca_btl_ib_next_connection_event(void);
mca_btl_ib_peer_t *mca_btl_ib_next_peer_event(void);

#endif

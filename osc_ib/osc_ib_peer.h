/* Finds the way to a rank of a window, when it is first needed. */
#ifndef MCA_OSC_IB_PEER_H
#define MCA_OSC_IB_PEER_H

#include "osc_ib/osc_ib.h"

/* For a rank that has no peer yet. Without an endpoint, its messages go through the relay. */
mca_osc_ib_peer_t *mca_osc_ib_peer_add(mca_osc_ib_window_t *window, int rank,
                                       mca_btl_ib_endpoint_t *endpoint);
/* On an MPI thread. Releases the lock for a while. */
mca_osc_ib_peer_t *mca_osc_ib_peer_look_up(mca_osc_ib_window_t *window, int rank);

static inline mca_osc_ib_peer_t *mca_osc_ib_peer(mca_osc_ib_window_t *window, int rank)
{
    mca_osc_ib_peer_t *peer = window->peers[rank];
    return OPAL_LIKELY(NULL != peer) ? peer : mca_osc_ib_peer_look_up(window, rank);
}

#endif

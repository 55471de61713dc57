#include "osc_ib/osc_ib_peer.h"

#include "osc_ib/osc_ib_memory.h"
#include "osc_ib/osc_ib_relay.h"

#include <sys/param.h>

mca_osc_ib_peer_t *mca_osc_ib_peer_add(mca_osc_ib_window_t *window, int rank,
                                       mca_btl_ib_endpoint_t *endpoint)
{
    mca_osc_ib_peer_t *peer = OSC_IB_NEW(mca_osc_ib_peer_t);
    peer->window = window;
    peer->part = &window->parts[rank];
    peer->rank = rank;
    peer->endpoint = endpoint;
    peer->locks = mca_osc_ib_memory_of(window, rank, &peer->base);
    peer->takes_rdma = NULL != endpoint && NULL == peer->locks && peer->part->is_pinned;
    peer->longest_message = NULL != endpoint
                                ? MIN(mca_osc_ib_core.max_message(endpoint), OSC_IB_LONGEST_MESSAGE)
                                : OSC_IB_LONGEST_RELAYED;
    TAILQ_INIT(&peer->rdma.pending);
    TAILQ_INIT(&peer->messages.pending);
    SLIST_INSERT_HEAD(&window->contacted, peer, in_window);
    ++window->contacted_count;
    return window->peers[rank] = peer;
}

mca_osc_ib_peer_t *mca_osc_ib_peer_look_up(mca_osc_ib_window_t *window, int rank)
{
    mca_btl_ib_endpoint_t *endpoint = NULL;
    if (mca_osc_ib_has_core() && window->parts[rank].has_core) {
        OSC_IB_UNLOCK();
        endpoint = mca_osc_ib_core.endpoint_get(
            ompi_comm_peer_lookup(window->comm, rank)->super.proc_name);
        OSC_IB_LOCK();
    }
    /* Another thread, or a message from that rank, may have come first. */
    return NULL != window->peers[rank] ? window->peers[rank]
                                       : mca_osc_ib_peer_add(window, rank, endpoint);
}

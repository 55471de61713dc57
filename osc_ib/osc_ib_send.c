#include "osc_ib/osc_ib_send.h"

void mca_osc_ib_signal(mca_osc_ib_peer_t *peer, mca_osc_ib_kind_t kind, unsigned flags)
{
    bool is_request = kind < OSC_IB_REPLY;
    peer->got_requests |= is_request;
    mca_osc_ib_outgoing_t out = mca_osc_ib_begin(peer, kind, flags, 0);
    mca_osc_ib_send(peer, &out, is_request ? OSC_IB_REQUEST_TAG : OSC_IB_ANSWER_TAG);
}

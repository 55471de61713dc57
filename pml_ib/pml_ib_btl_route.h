/* Sends through another BTL: self, shared memory or tcp. It may refuse a message for a while, and
 * may deliver out of order, so messages wait in the peer's outbox and envelopes are numbered. */
#ifndef MCA_PML_IB_BTL_ROUTE_H
#define MCA_PML_IB_BTL_ROUTE_H

#include "pml_ib/pml_ib_request.h"

enum {
    PML_IB_BTL_TAGS = MCA_BTL_TAG_PML + 1
};

/* Sends the request's `out`. The request has a further step until the BTL is done with it. */
void mca_pml_ib_btl_send(mca_pml_ib_request_t *request);
/* Sends fragments of the peer's streams, now and whenever there is room. */
void mca_pml_ib_btl_stream(mca_pml_ib_peer_t *peer);
/* Without the lock, in a program without threads. False if the message needs a request. */
bool mca_pml_ib_btl_send_short(mca_pml_ib_peer_t *peer, int tag, const char *data, size_t size);
void mca_pml_ib_btl_route_close(void);

static inline bool mca_pml_ib_is_numbered(mca_pml_ib_kind_t kind)
{
    return kind <= PML_IB_OFFER;
}

#endif

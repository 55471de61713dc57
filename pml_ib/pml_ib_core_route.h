/* Sends through the core, which takes every message and keeps them in order. */
#ifndef MCA_PML_IB_CORE_ROUTE_H
#define MCA_PML_IB_CORE_ROUTE_H

#include "pml_ib/pml_ib_request.h"

/* Sends the request's `out`. A send has a further step until the adapter has the message. */
void mca_pml_ib_core_send(mca_pml_ib_request_t *request);
/* The same for an eager message. Returns false if it has joined a batch, which takes over the
 * caller's step. */
bool mca_pml_ib_core_send_eager(mca_pml_ib_request_t *request);
/* For a contiguous eager message of up to twice the limit. */
void mca_pml_ib_core_send_halves(mca_pml_ib_request_t *request);
/* Sends fragments of the peer's streams, now and whenever there is room. */
void mca_pml_ib_core_stream(mca_pml_ib_peer_t *peer);
mca_btl_ib_message_t *mca_pml_ib_start_batch(mca_btl_ib_endpoint_t *endpoint);

/* Returns where to write a short eager message. The request completes when the adapter has the
 * batch, and must have no other step. */
BTL_IB_INLINE char *mca_pml_ib_join_batch(mca_pml_ib_request_t *request,
                                          mca_btl_ib_message_t *batch, size_t size)
{
    mca_pml_ib_request_t **last = (void *) batch->user;
    request->next_waiting = *last;
    *last = request;
    return mca_pml_ib.core.batch_add(batch, BTL_IB_MATCHING_TAGS + PML_IB_EAGER, size);
}

#endif

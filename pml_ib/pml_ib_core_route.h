/* Sends through the core, which takes every message and keeps them in order. */
#ifndef MCA_PML_IB_CORE_ROUTE_H
#define MCA_PML_IB_CORE_ROUTE_H

#include "pml_ib/pml_ib_request.h"

/* Sends the request's `out`. A send has a further step until the adapter has the message. */
void mca_pml_ib_core_send(mca_pml_ib_request_t *request);
/* Sends fragments of the peer's streams, now and whenever there is room. */
void mca_pml_ib_core_stream(mca_pml_ib_peer_t *peer);
void mca_pml_ib_on_batch_posted(mca_btl_ib_completion_t *completion);

/* Returns where to write a short eager message that cannot go at once. The request's step ends when
 * the adapter has it. */
BTL_IB_INLINE char *mca_pml_ib_join_batch(mca_pml_ib_request_t *request,
                                          mca_btl_ib_endpoint_t *endpoint, size_t size)
{
    mca_btl_ib_message_t *batch;
    char *message
        = mca_pml_ib.core.batch(endpoint, BTL_IB_MATCHING_TAGS + PML_IB_EAGER, size, &batch);
    if (OPAL_UNLIKELY(NULL == message)) {
        message = mca_pml_ib_check_allocation(NULL);
    }
    mca_pml_ib_requests_t *requests = (void *) batch->user;
    if (OPAL_UNLIKELY(NULL == batch->completion.done)) {
        batch->completion.done = mca_pml_ib_on_batch_posted;
        STAILQ_INIT(requests);
    }
    STAILQ_INSERT_TAIL(requests, request, in_peer);
    return message;
}

#endif

/* A message that waits for its receive: a long one, a synchronous one, or any while the sender is
 * paused. The receiver reads it if it can, and otherwise asks for fragments. */
#ifndef MCA_PML_IB_RENDEZVOUS_H
#define MCA_PML_IB_RENDEZVOUS_H

#include "pml_ib/pml_ib_request.h"

/* Sends the request's `out` by its peer's route. */
void mca_pml_ib_transmit(mca_pml_ib_request_t *request);
/* Sends the offer behind the envelope in `out`, and passes the caller's step on to the reply.
 * Releases the lock meanwhile. */
void mca_pml_ib_offer(mca_pml_ib_request_t *request, bool with_data);
/* For a receive that has matched an offer, which `rest` follows. Takes over the caller's step. */
void mca_pml_ib_take_offer(mca_pml_ib_request_t *request, mca_pml_ib_peer_t *peer, int tag,
                           const mca_pml_ib_offer_t *offer, const char *rest, size_t rest_size);
/* These return false if no request expects such a message. */
bool mca_pml_ib_on_reply(mca_pml_ib_kind_t kind, const mca_pml_ib_reply_t *reply);
/* `data` is NULL if a put has brought it. */
bool mca_pml_ib_on_fragment(const mca_pml_ib_fragment_t *fragment, const char *data);
/* Sends PAUSE or RESUME, whichever the peer's was_told_to_pause says by then. */
void mca_pml_ib_tell_of_pause(mca_pml_ib_peer_t *peer);

#endif

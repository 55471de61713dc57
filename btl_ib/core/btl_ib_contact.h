/* Leaves to tcp the peers on a host that no path reaches.
 *
 * Open MPI chooses a peer's transport once, so this must be known before the peer is taken, which
 * is when its endpoint is given out. ob1 also needs both ends to choose alike. So a rank proposes
 * at the peer's TCP port that they decline each other, and the peer agrees unless it has taken that
 * rank already. While it is in doubt whether a host is cut off, the pair stays with ib. */
#ifndef MCA_BTL_IB_CONTACT_H
#define MCA_BTL_IB_CONTACT_H

#include "btl_ib/connect/btl_ib_peer.h"

bool mca_btl_ib_needs_first_contact(const mca_btl_ib_peer_t *peer);
/* On an MPI thread, once the rank listens. Releases the lock while it waits, and may set the peer's
 * `is_declined`. */
void mca_btl_ib_make_first_contact(mca_btl_ib_peer_t *peer);

#endif

/* Reading a peer's start-up record. Only an MPI thread may ask the launcher for it. */
#ifndef MCA_BTL_IB_LOOKUP_H
#define MCA_BTL_IB_LOOKUP_H

#include "btl_ib/connect/btl_ib_peer.h"

/* Whoever has opened the core. */
extern mca_btl_ib_owner_t mca_btl_ib_owner;

void mca_btl_ib_lookup_open(const mca_btl_ib_owner_t *owner);
/* Pairs our addresses with the peer's, unless that has been done. Releases the lock meanwhile. */
void mca_btl_ib_look_up(mca_btl_ib_peer_t *peer);
/* For a peer that has connected before this process has heard of it. */
void mca_btl_ib_look_up_later(mca_btl_ib_peer_t *peer);
void mca_btl_ib_run_lookups(void);

#endif

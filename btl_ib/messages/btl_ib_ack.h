/* Packets that carry no message: pure ACKs, the one that wakes a peer, FINs and keepalives. */
#ifndef MCA_BTL_IB_ACK_H
#define MCA_BTL_IB_ACK_H

#include "btl_ib/btl_ib_core.h"

/* If the connection has room for it. */
void mca_btl_ib_send_ack(mca_btl_ib_endpoint_t *endpoint);
/* Raises an event at the peer, and asks for an ACK. Returns false if it cannot go yet. */
bool mca_btl_ib_send_wake(mca_btl_ib_endpoint_t *endpoint);
/* On a connection. It wakes the peer too, and returns the same. */
bool mca_btl_ib_send_fin(mca_btl_ib_endpoint_t *endpoint, bool is_leaving);
/* A request that does nothing but fail if the peer is dead. */
void mca_btl_ib_send_keepalive(mca_btl_ib_endpoint_t *endpoint);

#endif

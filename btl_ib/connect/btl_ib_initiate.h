/* The end that asks for a connection. It tries path after path until one works or time runs out. */
#ifndef MCA_BTL_IB_INITIATE_H
#define MCA_BTL_IB_INITIATE_H

#include "btl_ib/connect/btl_ib_connection.h"

/* Has the lane connected, unless it is or soon will be. An event tells the outcome. `anew` starts
 * the timeout from now. Otherwise it goes on from the lane's last failure, so that connections
 * which come up only to fail again cannot keep a job waiting for ever. */
void mca_btl_ib_connect(mca_btl_ib_peer_t *peer, int index, bool anew);
/* The same after a connection was lost, unless recovery is off, which is then a fault. */
void mca_btl_ib_reconnect(mca_btl_ib_lane_t *lane, bool anew);
/* Tells a connected peer, in one attempt, which of our ports are down. */
void mca_btl_ib_notify(mca_btl_ib_peer_t *peer);

void mca_btl_ib_initiate_timers(void);
bool mca_btl_ib_is_initiating(void);
/* Stops trying to connect any lane. */
void mca_btl_ib_initiate_cancel(void);

/* For the methods. The first returns the connection that awaits this reply, if any. */
mca_btl_ib_connection_t *mca_btl_ib_awaiting(const mca_btl_ib_handshake_t *reply);
void mca_btl_ib_on_reply(mca_btl_ib_connection_t *connection, const mca_btl_ib_handshake_t *reply);
/* For a connection in any state. */
void mca_btl_ib_on_error(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t cause);
/* For a completion in the state BTL_IB_PROBING. */
void mca_btl_ib_on_probed(mca_btl_ib_connection_t *connection, enum ibv_wc_status status);

#endif

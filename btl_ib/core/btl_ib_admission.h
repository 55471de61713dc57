/* Which peers hold the connections that the budget allows.
 *
 * Each peer has a score: its packets, and its RDMA in units of about a packet. All scores are
 * halved whenever the holders are compared. While there is room, a few packets earn a connection.
 * After that it takes so many that the cost of the change is small beside them, and four times the
 * score of the quietest holder. A peer that has no datagrams cannot wait for that, and displaces it
 * at once. */
#ifndef MCA_BTL_IB_ADMISSION_H
#define MCA_BTL_IB_ADMISSION_H

#include "btl_ib/btl_ib_core.h"

/* For a peer whose packets go by datagram. Connects it, or makes room for it, if it deserves so. */
void mca_btl_ib_consider_connecting(mca_btl_ib_endpoint_t *endpoint);
/* Starts to close the quietest connection, unless room is about to come free. */
void mca_btl_ib_make_room_for_connection(void);
/* Frees what a peer needs only while it has connections or transfers, if it has none. */
void mca_btl_ib_trim(mca_btl_ib_endpoint_t *endpoint);

#endif

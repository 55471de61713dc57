/* The end that is asked for a connection. It repeats nothing by itself: the initiator does. */
#ifndef MCA_BTL_IB_ACCEPT_H
#define MCA_BTL_IB_ACCEPT_H

#include "btl_ib/connect/btl_ib_listener.h"

void mca_btl_ib_on_request(mca_btl_ib_request_t *request);
/* Drops connections whose ready-to-use packet is overdue. Poll the completion queues first. */
void mca_btl_ib_accept_timers(void);

#endif

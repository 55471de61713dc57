/* Checks the messages of windows, and carries out requests. A request may arrive on the service
 * thread, so what handles one calls nothing of Open MPI's but its reductions. */
#ifndef MCA_OSC_IB_RECEIVE_H
#define MCA_OSC_IB_RECEIVE_H

#include "osc_ib/osc_ib.h"

/* The handler of both tags, and of the relay. */
mca_btl_ib_handler_t mca_osc_ib_on_message;
/* The last peer that has sent a malformed message, or NULL. */
extern const mca_btl_ib_endpoint_t *mca_osc_ib_rejected;

#endif

/* Acts on the events of the connect layer: hands a new connection to the messages and to RDMA,
 * takes a failed one from them, and frees it once its completions have been polled. */
#ifndef MCA_BTL_IB_DISPATCH_H
#define MCA_BTL_IB_DISPATCH_H

#include "btl_ib/connect/btl_ib_connection.h"

/* Times that every completion queue has been found empty. */
extern __attribute__((visibility("hidden"))) unsigned mca_btl_ib_sweeps;

void mca_btl_ib_handle_events(void);
void mca_btl_ib_on_failed_work(mca_btl_ib_connection_t *connection, enum ibv_wc_status status);
/* Frees the connections that have drained, or with `all` every one that has failed. Returns whether
 * any are left. */
bool mca_btl_ib_release_drained(bool all);

#endif

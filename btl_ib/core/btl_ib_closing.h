/* Closes a peer's connections in order, so that nothing is lost and neither end tries to recover.
 *
 * An end that is closing posts no new packet or segment. Once all its packets are acknowledged and
 * its segments complete, it sends a FIN. An end that hears one starts closing too. Each drops the
 * connections when it has sent and heard a FIN. A process that is leaving says so in its FIN, and
 * then neither end waits for anything else. */
#ifndef MCA_BTL_IB_CLOSING_H
#define MCA_BTL_IB_CLOSING_H

#include "btl_ib/btl_ib_core.h"

/* Does nothing unless the peer has a working message connection that is not closing yet. */
void mca_btl_ib_start_closing(mca_btl_ib_endpoint_t *endpoint);
/* Returns whether a connection is still closing. */
bool mca_btl_ib_run_closing_timers(void);

#endif

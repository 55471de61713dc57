/* Messages to a rank that ib does not reach, such as one on a host with no usable port. They go as
 * point-to-point messages on the window's own communicator, and move only in MPI calls. */
#ifndef MCA_OSC_IB_RELAY_H
#define MCA_OSC_IB_RELAY_H

#include "osc_ib/osc_ib.h"

enum {
    OSC_IB_LONGEST_RELAYED = 8 << 10
};

/* Without the lock. Messages go to `handler`, with no endpoint. */
void mca_osc_ib_relay_start(mca_btl_ib_handler_t *handler);
void mca_osc_ib_relay_stop(void);
/* Without the lock. A window must be in the table from after the first until before the second. */
int mca_osc_ib_relay_open(mca_osc_ib_window_t *window);
void mca_osc_ib_relay_close(mca_osc_ib_window_t *window);

/* Returns where to write a message, which the next progress call sends. */
void *mca_osc_ib_relay_add(const mca_osc_ib_peer_t *peer, size_t size);
/* Without the lock, on an MPI thread. */
int mca_osc_ib_relay_progress(void);

#endif

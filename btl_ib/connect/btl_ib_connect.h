/* The life cycle of the connect layer, and its share of progress. Like everything in this folder,
 * it runs under the core's lock. */
#ifndef MCA_BTL_IB_CONNECT_H
#define MCA_BTL_IB_CONNECT_H

#include "btl_ib/connect/btl_ib_peer.h"

#include <poll.h>

/* The longest that each step of leaving may take. */
#define BTL_IB_LEAVE_TIME (2 * BTL_IB_SECOND)

enum {
    BTL_IB_MAX_CONNECT_FDS = BTL_IB_MAX_ADDRESSES + BTL_IB_MAX_PORTS + 1
};

/* Listens on every address of the fabric and fills in `record`. On failure returns the port at
 * fault, with everything undone. */
const mca_btl_ib_port_t *mca_btl_ib_connect_open(mca_btl_ib_record_t *record,
                                                 mca_btl_ib_cause_t *cause);
/* Gets ready to answer requests, which with UD costs pinned memory. */
int mca_btl_ib_connect_start(mca_btl_ib_cause_t *cause);
/* Says goodbye by TCP to the peers that have not heard it otherwise, and drops every connection.
 * Their events remain. */
void mca_btl_ib_connect_leave(void);
/* Once every connection has been released. Also destroys the queues that they shared. */
void mca_btl_ib_connect_close(void);

/* Lists the descriptors that become readable when there is something to poll. Returns how many. */
int mca_btl_ib_connect_fds(struct pollfd *fds);
/* Handles requests, replies and device events, and runs the timers. Does not block. */
void mca_btl_ib_connect_poll(void);
/* Whether a timer is running, so that polling has to go on. */
bool mca_btl_ib_connect_is_busy(void);

#endif

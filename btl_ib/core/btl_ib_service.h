/* The service thread runs the core while the program computes. It shares a core with its rank, so
 * it sleeps until one of these wakes it:
 *
 * - a connection request, or an event of a device, such as an SRQ that runs low;
 * - a failed completion, or a solicited one from a peer that has waited too long;
 * - the watchdog, when work is pending and the rank has stopped polling. */
#ifndef MCA_BTL_IB_SERVICE_H
#define MCA_BTL_IB_SERVICE_H

#include "btl_ib/base/btl_ib_log.h"

int mca_btl_ib_service_start(mca_btl_ib_cause_t *cause);
/* Releases the lock until the thread has ended. */
void mca_btl_ib_service_stop(void);
/* Does the thread's work once, on an MPI thread that waits where Open MPI must not be called. */
void mca_btl_ib_serve_in_place(void);

#endif

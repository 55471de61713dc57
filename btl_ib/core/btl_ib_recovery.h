/* What a lost connection means for the job: a new connection and a notice, or a lost peer. */
#ifndef MCA_BTL_IB_RECOVERY_H
#define MCA_BTL_IB_RECOVERY_H

#include "btl_ib/connect/btl_ib_connection.h"

void mca_btl_ib_note_loss(const mca_btl_ib_connection_t *connection);
/* Counts the recovery, if this connection replaces a lost one, and tells the user. */
void mca_btl_ib_note_recovery(const mca_btl_ib_connection_t *connection);
/* `worked` says that the last connection carried what it was given. */
void mca_btl_ib_reconnect_messages(mca_btl_ib_endpoint_t *endpoint, bool worked);
/* Reports the peer as lost if no path has worked in time: for its datagrams if it has them, and
 * otherwise for its `timed_out_lanes`. */
void mca_btl_ib_check_timeouts(mca_btl_ib_endpoint_t *endpoint);

/* The peer has finalized or is lost, or something new has been sent to such a peer. */
void mca_btl_ib_on_departure(mca_btl_ib_endpoint_t *endpoint);
/* Frees what was kept for those peers, and fails what waits for the lost ones. */
void mca_btl_ib_run_departure_timers(void);
/* Completes all that waits for the peer as failed. It must have no connection left. */
void mca_btl_ib_cancel_all(mca_btl_ib_endpoint_t *endpoint);
void mca_btl_ib_recovery_close(void);

/* On an MPI thread: hands the faults to the core's owner. */
void mca_btl_ib_report_faults(void);

#endif

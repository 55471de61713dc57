/* What ib learns only after its own start: which PML has won, and whether other hosts have ports.
 */
#ifndef MCA_BTL_IB_SELECTION_H
#define MCA_BTL_IB_SELECTION_H

#include "btl_ib/btl/btl_ib.h"

/* The name of the job's PML if that uses no BTL, as UCX's and libfabric's do not; else NULL. */
const char *mca_btl_ib_rival_pml(void);

/* These two act later, once Open MPI knows. */

/* Closes the ports if a rival wins, unless the user has given the windows to ib. A user who
 * has named the BTL is told. */
void mca_btl_ib_yield_to_rival(bool named);
/* Names this host, which has no usable port, if another has one. */
void mca_btl_ib_warn_if_left_behind(const char *reason, bool (*has_ports)(opal_process_name_t));

#endif

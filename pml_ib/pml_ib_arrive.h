/* From a message on the wire to its receive. All that comes is checked here before it is used. */
#ifndef MCA_PML_IB_ARRIVE_H
#define MCA_PML_IB_ARRIVE_H

#include "pml_ib/pml_ib_comm.h"

/* Without the lock. From now on the core, and the BTLs, bring their messages here. */
void mca_pml_ib_listen_to_core(void);
int mca_pml_ib_listen_to_btls(void);
/* Gives a new communicator the messages that have come for it. */
void mca_pml_ib_deliver_early(void);
void mca_pml_ib_drop_early(void);

#endif

/* The sends in Open MPI's table. */
#ifndef MCA_PML_IB_SEND_H
#define MCA_PML_IB_SEND_H

#include "pml_ib/pml_ib_request.h"

__typeof__(*mca_pml.pml_send) mca_pml_ib_send;
__typeof__(*mca_pml.pml_isend) mca_pml_ib_isend;
__typeof__(*mca_pml.pml_isend_init) mca_pml_ib_isend_init;
/* Without the lock. Starts a persistent send. */
int mca_pml_ib_start_send(mca_pml_ib_request_t *request);

#endif

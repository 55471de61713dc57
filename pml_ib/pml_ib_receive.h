/* The receives and probes in Open MPI's table. */
#ifndef MCA_PML_IB_RECEIVE_H
#define MCA_PML_IB_RECEIVE_H

#include "pml_ib/pml_ib_request.h"

__typeof__(*mca_pml.pml_recv) mca_pml_ib_recv;
__typeof__(*mca_pml.pml_irecv) mca_pml_ib_irecv;
__typeof__(*mca_pml.pml_irecv_init) mca_pml_ib_irecv_init;
__typeof__(*mca_pml.pml_probe) mca_pml_ib_probe;
__typeof__(*mca_pml.pml_iprobe) mca_pml_ib_iprobe;
__typeof__(*mca_pml.pml_mprobe) mca_pml_ib_mprobe;
__typeof__(*mca_pml.pml_improbe) mca_pml_ib_improbe;
__typeof__(*mca_pml.pml_mrecv) mca_pml_ib_mrecv;
__typeof__(*mca_pml.pml_imrecv) mca_pml_ib_imrecv;
/* Without the lock. Starts a persistent receive. */
void mca_pml_ib_start_receive(mca_pml_ib_request_t *request);

#endif

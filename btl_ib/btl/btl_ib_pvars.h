/* The core's counters as MPI_T performance variables. */
#ifndef MCA_BTL_IB_PVARS_H
#define MCA_BTL_IB_PVARS_H

#include "btl_ib/btl/btl_ib.h"

void mca_btl_ib_pvars_register(const mca_base_component_t *component);

#endif

/* MPI's puts, gets and accumulates: checks each, and chooses its way. */
#ifndef MCA_OSC_IB_ACCESS_H
#define MCA_OSC_IB_ACCESS_H

#include "osc_ib/osc_ib.h"

void mca_osc_ib_access_describe(ompi_osc_base_module_t *module);

#endif

/* Passive target synchronisation, at the origin: locks and flushes. */
#ifndef MCA_OSC_IB_PASSIVE_H
#define MCA_OSC_IB_PASSIVE_H

#include "osc_ib/osc_ib.h"

void mca_osc_ib_passive_describe(ompi_osc_base_module_t *module);
/* Whether a lock allows an access to this rank. Under lock_all, takes that rank's lock first. */
bool mca_osc_ib_passive_admits(mca_osc_ib_peer_t *peer);

#endif

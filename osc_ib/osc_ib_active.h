/* Active target synchronisation: fences, and post, start, complete and wait. */
#ifndef MCA_OSC_IB_ACTIVE_H
#define MCA_OSC_IB_ACTIVE_H

#include "osc_ib/osc_ib.h"

void mca_osc_ib_active_describe(ompi_osc_base_module_t *module);
/* Whether a fence or a start allows an access to this rank. Waits for its post if need be. */
bool mca_osc_ib_active_admits(mca_osc_ib_peer_t *peer);
/* Without the lock. */
int mca_osc_ib_barrier(const mca_osc_ib_window_t *window);

#endif

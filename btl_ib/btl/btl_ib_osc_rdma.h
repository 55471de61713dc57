/* Cures for two faults of osc/rdma. Each puts entries of its own in front of the module's atomics.
 */
#ifndef MCA_BTL_IB_OSC_RDMA_H
#define MCA_BTL_IB_OSC_RDMA_H

#include "btl_ib/btl/btl_ib.h"

/* btl_ib_own_lock.c: gets dynamic windows past a deadlock. */
void mca_btl_ib_admit_to_own_lock(mca_btl_base_module_t *module);
/* btl_ib_own_swap.c: keeps a rank's swaps in its own window atomic. */
void mca_btl_ib_swap_in_own_window(mca_btl_base_module_t *module);

#endif

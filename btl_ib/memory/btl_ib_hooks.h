/* Open MPI's memory hooks and UCX's, which feed btl_ib_changes.h under mpi_leave_pinned 1. */
#ifndef MCA_BTL_IB_HOOKS_H
#define MCA_BTL_IB_HOOKS_H

#include <stdbool.h>

/* False where Open MPI has no hooks that work. */
bool mca_btl_ib_hooks_install(void);
void mca_btl_ib_hooks_remove(void);

/* btl_ib_ucm.c. UCX may be loaded at any time, so subscribe before each use of the cache. */
void mca_btl_ib_ucm_subscribe(void);
void mca_btl_ib_ucm_unsubscribe(void);

#endif

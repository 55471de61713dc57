/* The memory that MPI_Win_allocate gives. The ranks of a host share one segment if they can, which
 * holds their locks and then their parts. Otherwise each has a segment to itself. */
#ifndef MCA_OSC_IB_MEMORY_H
#define MCA_OSC_IB_MEMORY_H

#include "osc_ib/osc_ib.h"

/* Without the lock, and collective. Sets the window's base and locks; false if there is no memory.
 * With `contiguous`, each rank's part starts where the one before ends. */
bool mca_osc_ib_memory_allocate(mca_osc_ib_window_t *window, size_t size, size_t alignment,
                                bool contiguous);
/* Without the lock. For a window in the program's own memory, which needs only the locks. */
void mca_osc_ib_memory_adopt(mca_osc_ib_window_t *window, void *base);
void mca_osc_ib_memory_free(mca_osc_ib_window_t *window);

/* With or without the lock. NULL unless this process can load from and store to that rank's part.
 */
mca_osc_ib_locks_t *mca_osc_ib_memory_of(const mca_osc_ib_window_t *window, int rank, char **base);

#endif

/* The memory that is attached to a dynamic window. Only its own rank knows it: the target checks
 * each access, and an origin asks for the keys before each long one. So attaching and detaching are
 * local, and no origin can hold a stale key. */
#ifndef MCA_OSC_IB_DYNAMIC_H
#define MCA_OSC_IB_DYNAMIC_H

#include "osc_ib/osc_ib.h"

/* A shorter access is done sooner by message than its keys could be asked for. */
enum {
    OSC_IB_DYNAMIC_RDMA_FROM = 32 << 10
};

int mca_osc_ib_attach(ompi_win_t *win, void *base, size_t size);
int mca_osc_ib_detach(ompi_win_t *win, const void *base);
/* Without the lock. */
void mca_osc_ib_detach_all(mca_osc_ib_window_t *window);

/* Whether every byte of the runs is attached. A block may lie across adjacent attachments. */
bool mca_osc_ib_is_attached(const mca_osc_ib_window_t *window, const mca_osc_ib_run_t *runs,
                            unsigned count);
/* NULL unless one pinned attachment holds the whole range. */
const mca_btl_ib_keys_t *mca_osc_ib_keys_for(const mca_osc_ib_window_t *window,
                                             mca_osc_ib_range_t range);

#endif

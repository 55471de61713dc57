/* Makes and frees windows. All of this runs without the lock. */
#ifndef MCA_OSC_IB_WINDOW_H
#define MCA_OSC_IB_WINDOW_H

#include "osc_ib/osc_ib.h"

/* Collective. `base` is the program's memory, or receives what is allocated. */
int mca_osc_ib_window_create(ompi_win_t *win, void **base, size_t size, size_t unit,
                             ompi_communicator_t *comm, opal_info_t *info);
/* Frees what is left of windows that the program has not freed, or that have failed. */
void mca_osc_ib_windows_close(void);

#endif

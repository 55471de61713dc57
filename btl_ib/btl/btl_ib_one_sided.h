/* The module's entries for registration, put, get and atomics. */
#ifndef MCA_BTL_IB_ONE_SIDED_H
#define MCA_BTL_IB_ONE_SIDED_H

#include "btl_ib/btl/btl_ib.h"

/* Fills in those entries. */
void mca_btl_ib_one_sided_describe(mca_btl_base_module_t *module);
void mca_btl_ib_one_sided_open(void);
void mca_btl_ib_one_sided_close(void);

#endif

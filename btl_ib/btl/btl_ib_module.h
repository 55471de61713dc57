/* The module's table, and the entries that concern peers and the job rather than data. */
#ifndef MCA_BTL_IB_MODULE_H
#define MCA_BTL_IB_MODULE_H

#include "btl_ib/btl/btl_ib.h"

/* Puts back the defaults, since a later session starts afresh. */
void mca_btl_ib_module_reset(void);
/* Once the core is open. */
void mca_btl_ib_module_open(void);

#endif

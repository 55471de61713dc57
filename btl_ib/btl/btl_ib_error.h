/* What becomes of the job when the core reports a fault. */
#ifndef MCA_BTL_IB_ERROR_H
#define MCA_BTL_IB_ERROR_H

#include "btl_ib/btl/btl_ib.h"

int mca_btl_ib_register_error(mca_btl_base_module_t *module,
                              mca_btl_base_module_error_cb_fn_t callback);
/* Prints the line and ends the job. Under ULFM, a lost peer is reported to ob1 instead. */
void mca_btl_ib_on_fault(mca_btl_ib_endpoint_t *peer, const char *line);

#endif

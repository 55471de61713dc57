/* The module table's put and get, which also take a local buffer that could not be pinned. */
#ifndef MCA_BTL_IB_STAGING_H
#define MCA_BTL_IB_STAGING_H

#include "btl_ib/transfer/btl_ib_transfer.h"

/* The local handle of such a buffer. It must not reach a peer, or mca_btl_ib_deregister. */
extern mca_btl_ib_handle_t mca_btl_ib_no_registration;

__typeof__(mca_btl_ib_put) mca_btl_ib_put_or_stage;
__typeof__(mca_btl_ib_get) mca_btl_ib_get_or_stage;

#endif

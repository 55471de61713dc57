/* The target's side of btl_ib_ask.h. It runs on the service thread too. */
#ifndef MCA_BTL_IB_SERVE_H
#define MCA_BTL_IB_SERVE_H

#include "btl_ib/btl_ib_core.h"

/* For requests and for their answers. */
mca_btl_ib_handler_t mca_btl_ib_on_ask_message;

#endif

/* A put or get is cut into segments: a share for each rail, none longer than a port can carry. */
#ifndef MCA_BTL_IB_SPLIT_H
#define MCA_BTL_IB_SPLIT_H

#include "btl_ib/btl_ib_core.h"

#include <infiniband/verbs.h>

/* The operation must have a local region. */
void mca_btl_ib_split_and_submit(const mca_btl_ib_operation_t *operation, enum ibv_wr_opcode opcode,
                                 size_t size);

#endif

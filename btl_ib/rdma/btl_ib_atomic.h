/* Fetch-add and compare-swap. They are atomic only among operations done by the same means, so the
 * target's host fixes the means: one adapter of its own, or else its CPUs. An origin that cannot
 * ask that adapter directly sends a message, and the target does the operation for it. */
#ifndef MCA_BTL_IB_ATOMIC_H
#define MCA_BTL_IB_ATOMIC_H

#include "btl_ib/btl_ib_core.h"

#include <infiniband/verbs.h>

/* The local address, if there is one, must be pinned on all devices. */
void mca_btl_ib_atomic_start(const mca_btl_ib_operation_t *operation, enum ibv_wr_opcode opcode,
                             uint64_t operand, uint64_t compare);
/* Returns the old value. */
uint64_t mca_btl_ib_atomic_by_cpu(uint64_t address, enum ibv_wr_opcode opcode, uint64_t operand,
                                  uint64_t compare);

#endif

/* Operations whose local memory cannot be pinned. They take turns at one bounce buffer, which
 * exists as long as any is queued. */
#ifndef MCA_BTL_IB_BOUNCE_H
#define MCA_BTL_IB_BOUNCE_H

#include "btl_ib/btl_ib_core.h"

#include <infiniband/verbs.h>

/* The last two arguments are for atomics. */
BTL_IB_COLD void mca_btl_ib_bounce(const mca_btl_ib_operation_t *operation,
                                   enum ibv_wr_opcode opcode, size_t size, uint64_t operand,
                                   uint64_t compare);
/* Tries again for a buffer that could not be pinned. Returns whether any operation is queued. */
bool mca_btl_ib_run_bounce_timer(void);
/* Completes the queued operations as failed, after the one under way has completed. */
void mca_btl_ib_bounce_close(void);

#endif

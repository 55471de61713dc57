/* Carries out an access in a window's memory. A target's handler and a rank that shares the memory
 * both come here, so their accumulates are atomic with each other. */
#ifndef MCA_OSC_IB_APPLY_H
#define MCA_OSC_IB_APPLY_H

#include "osc_ib/osc_ib.h"

/* Without the lock. Notes Open MPI's reductions and predefined datatypes, for the service thread.
 */
void mca_osc_ib_apply_open(void);
/* Whether the operation is defined on so many bytes of the type. Takes any value. */
bool mca_osc_ib_can_apply(uint8_t op, uint8_t type, size_t size);

typedef struct {
    uint8_t op, type;
    unsigned run_count;
    const mca_osc_ib_run_t *runs;
    size_t size; /* of all runs together; at most OSC_IB_LONGEST_MESSAGE */
} mca_osc_ib_update_t;

/* The operand and the old contents are packed, and do not overlap. `old` may be NULL, except for a
 * swap. */
void mca_osc_ib_apply(mca_osc_ib_locks_t *locks, char *base, const mca_osc_ib_update_t *update,
                      const char *operand, char *old);

#endif

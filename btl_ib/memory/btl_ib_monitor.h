/* Has the kernel report changes of pages through userfaultfd, and queues them in btl_ib_changes.h.
 * For one thread at a time. Ranges are whole pages. */
#ifndef MCA_BTL_IB_MONITOR_H
#define MCA_BTL_IB_MONITOR_H

#include "btl_ib/base/btl_ib_log.h"

#include <stdint.h>

/* Returns 0, or -1 and what the kernel refused. */
int mca_btl_ib_monitor_start(mca_btl_ib_cause_t *cause);
void mca_btl_ib_monitor_stop(void);
/* Says what a refusal costs, and how to cure it. */
void mca_btl_ib_monitor_append_advice(mca_btl_ib_text_t *text, mca_btl_ib_cause_t cause);

/* Where each of the mappings that hold the range ends, the last cut off at `end`; the caller frees
 * the array. NULL unless changes of all these pages will be reported. May queue changes itself. */
uintptr_t *mca_btl_ib_monitor_watch(uintptr_t start, uintptr_t end);
/* If true, every change so far of a range that was watched is pending or has been taken. */
bool mca_btl_ib_monitor_confirm(uintptr_t start, uintptr_t end, const uintptr_t *mapping_ends);

#endif

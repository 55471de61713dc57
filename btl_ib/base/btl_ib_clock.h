/* The clock of all timeouts. It counts only time in which this process ran, so a rank that a
 * debugger or the batch system has stopped does not wake up to find them expired. */
#ifndef MCA_BTL_IB_CLOCK_H
#define MCA_BTL_IB_CLOCK_H

#include <stdint.h>

/* Microseconds. No reading is 0, which can therefore mean "never". */
typedef uint64_t mca_btl_ib_time_t;

#define BTL_IB_MS     UINT64_C(1000)
#define BTL_IB_SECOND UINT64_C(1000000)

/* Under the core's lock. The clock keeps true time only while it is read often, which the
 * watchdog ensures as long as any timer runs. */
mca_btl_ib_time_t mca_btl_ib_now(void);

#endif

/* The timer that wakes the service thread when work is pending and the rank has stopped polling.
 * Code that leaves work behind starts it, and a rank that polls keeps putting it off. */
#ifndef MCA_BTL_IB_WATCHDOG_H
#define MCA_BTL_IB_WATCHDOG_H

#include "btl_ib/base/btl_ib_clock.h"

#define BTL_IB_WATCHDOG_PERIOD (10 * BTL_IB_MS)

/* 0 while the timer is stopped. */
extern mca_btl_ib_time_t mca_btl_ib_watchdog_deadline;

/* Returns a descriptor that is readable once the timer has expired, or -1 with errno set. */
int mca_btl_ib_watchdog_open(void);
void mca_btl_ib_watchdog_close(void);
/* A delay of 0 stops the timer. Either way, an earlier expiry is forgotten. */
void mca_btl_ib_watchdog_set(mca_btl_ib_time_t delay);

static inline void mca_btl_ib_watchdog_start(void)
{
    if (0 == mca_btl_ib_watchdog_deadline) {
        mca_btl_ib_watchdog_set(BTL_IB_WATCHDOG_PERIOD);
    }
}

#endif

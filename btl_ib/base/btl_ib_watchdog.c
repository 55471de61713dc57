#include "btl_ib/base/btl_ib_watchdog.h"

#include <sys/timerfd.h>
#include <unistd.h>

mca_btl_ib_time_t mca_btl_ib_watchdog_deadline;
static int timer = -1;

int mca_btl_ib_watchdog_open(void)
{
    mca_btl_ib_watchdog_deadline = 0;
    return timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
}

void mca_btl_ib_watchdog_close(void)
{
    close(timer);
    timer = -1;
}

void mca_btl_ib_watchdog_set(mca_btl_ib_time_t delay)
{
    const struct itimerspec once = {.it_value = {.tv_sec = (time_t) (delay / BTL_IB_SECOND),
                                                 .tv_nsec = (long) (delay % BTL_IB_SECOND * 1000)}};
    (void) timerfd_settime(timer, 0, &once, NULL);
    mca_btl_ib_watchdog_deadline = 0 != delay ? mca_btl_ib_now() + delay : 0;
}

#include "btl_ib/base/btl_ib_clock.h"

#include <sys/param.h>
#include <time.h>

/* A longer gap between two readings means that the process was stopped or idle. */
#define LONGEST_STEP (200 * BTL_IB_MS)

mca_btl_ib_time_t mca_btl_ib_now(void)
{
    static mca_btl_ib_time_t last_reading, running = 1;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    mca_btl_ib_time_t reading = time.tv_sec * BTL_IB_SECOND + time.tv_nsec / 1000;
    running += MIN(reading - last_reading, LONGEST_STEP);
    last_reading = reading;
    return running;
}

/* Open MPI 5.0 and 6.0 include this header but do not install it. */
#ifndef BTL_IB_STAND_IN_THREADS_H
#define BTL_IB_STAND_IN_THREADS_H

#include <sched.h>

static inline void opal_thread_yield(void)
{
    (void) sched_yield();
}

#endif

/* Threads of our own, and the lock that they share with MPI's threads. */
#ifndef MCA_BTL_IB_THREAD_H
#define MCA_BTL_IB_THREAD_H

#include "btl_ib/btl_ib_core.h"

#include <pthread.h>

/* Starts a thread that takes no signals. Returns an error number. */
int mca_btl_ib_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/* For the core's own entry points, which need no table. */
BTL_IB_INLINE bool mca_btl_ib_try_enter(void)
{
    return !atomic_exchange_explicit(&mca_btl_ib_core_lock, 1, memory_order_acquire);
}

BTL_IB_INLINE void mca_btl_ib_enter(void)
{
    if (!mca_btl_ib_try_enter()) {
        mca_btl_ib_lock_wait(&mca_btl_ib_core_lock);
    }
}

BTL_IB_INLINE void mca_btl_ib_leave(void)
{
    atomic_store_explicit(&mca_btl_ib_core_lock, 0, memory_order_release);
}

#endif

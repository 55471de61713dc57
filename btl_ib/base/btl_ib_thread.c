#include "btl_ib/base/btl_ib_thread.h"

#include <signal.h>
#include <time.h>

enum {
    SPINS = 1000,
    PAUSE_NS = 1000
};

/* Not a pthread mutex: taking and releasing one costs more than the rest of a short send. */
atomic_int mca_btl_ib_core_lock;

void mca_btl_ib_lock_wait(atomic_int *lock)
{
    for (unsigned tries = 1; atomic_load_explicit(lock, memory_order_relaxed)
                             || atomic_exchange_explicit(lock, 1, memory_order_acquire);
         ++tries) {
        /* The holder may be waiting for this very core. */
        if (0 == tries % SPINS) {
            nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
        }
    }
}

int mca_btl_ib_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    /* The thread inherits the mask, and signals are the application's. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

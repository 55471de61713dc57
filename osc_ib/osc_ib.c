#include "osc_ib/osc_ib.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    SPINS = 1000
};

int mca_osc_ib_pid;
mca_btl_ib_core_t mca_osc_ib_core;
mca_osc_ib_window_t **mca_osc_ib_windows;
uint32_t mca_osc_ib_window_slots;

/* Under ULFM the job outlives a holder that was killed, so the mutex is taken from a dead one. */
void mca_osc_ib_mutex_wait(atomic_int *mutex)
{
    for (unsigned tries = 1;; ++tries) {
        int holder = atomic_load_explicit(mutex, memory_order_relaxed);
        bool is_due = 0 == tries % SPINS;
        if ((0 == holder || (is_due && 0 != kill(holder, 0) && ESRCH == errno))
            && atomic_compare_exchange_strong(mutex, &holder, mca_osc_ib_pid)) {
            return;
        }
        if (is_due) {
            sched_yield();
        }
    }
}

void *mca_osc_ib_map(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return mca_btl_ib_check_allocation(MAP_FAILED != pages ? pages : NULL);
}

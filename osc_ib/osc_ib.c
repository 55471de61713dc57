#include "osc_ib/osc_ib.h"

#include <sched.h>
#include <stdio.h>
#include <unistd.h>

mca_btl_ib_core_t mca_osc_ib_core;
mca_osc_ib_window_t **mca_osc_ib_windows;
uint32_t mca_osc_ib_window_slots;

void mca_osc_ib_spin(atomic_int *lock)
{
    enum {
        SPINS = 1000
    };
    for (unsigned tries = 1; atomic_load_explicit(lock, memory_order_relaxed)
                             || atomic_exchange_explicit(lock, 1, memory_order_acquire);
         ++tries) {
        if (0 == tries % SPINS) {
            sched_yield();
        }
    }
}

void mca_osc_ib_give_up(const char *why)
{
    dprintf(STDERR_FILENO, "btl/ib: host %s rank %u %s Ending the job.\n",
            opal_process_info.nodename, OPAL_PROC_MY_NAME.vpid, why);
    _exit(EXIT_FAILURE);
}

void *mca_osc_ib_check_allocation(void *memory)
{
    if (OPAL_UNLIKELY(NULL == memory)) {
        mca_osc_ib_give_up("is out of memory; run fewer ranks per host.");
    }
    return memory;
}

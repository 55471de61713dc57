/* For the components that use the core beside the BTL. They also run in a process that has no core,
 * because its host has no usable port. */
#ifndef MCA_BTL_IB_CLIENT_H
#define MCA_BTL_IB_CLIENT_H

#include "btl_ib/btl_ib_core.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

/* NULL unless the core is open. */
static inline const mca_btl_ib_core_t *mca_btl_ib_find_core(void)
{
    __typeof__(mca_btl_ib_core_get) *core_get = dlsym(RTLD_DEFAULT, "mca_btl_ib_core_get");
    return NULL != core_get ? core_get(BTL_IB_CORE_VERSION) : NULL;
}

static inline void mca_btl_ib_yield_for_lock(atomic_int *lock)
{
    while (atomic_exchange_explicit(lock, 1, memory_order_acquire)) {
        sched_yield();
    }
}

/* The core's table, or else one that has only a lock. */
static inline mca_btl_ib_core_t mca_btl_ib_core_or_lock(void)
{
    static atomic_int own_lock;
    const mca_btl_ib_core_t *core = mca_btl_ib_find_core();
    return NULL != core
               ? *core
               : (mca_btl_ib_core_t){.lock = &own_lock, .lock_wait = mca_btl_ib_yield_for_lock};
}

/* Ends the job with one line, of which the format gives what follows the host and rank. */
__attribute__((cold, noreturn, format(printf, 1, 2))) static inline void
mca_btl_ib_give_up(const char *format, ...)
{
    char why[512];
    va_list arguments;
    va_start(arguments, format);
    (void) vsnprintf(why, sizeof(why), format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "btl/ib: host %s rank %u %s Ending the job.\n",
            opal_process_info.nodename, OPAL_PROC_MY_NAME.vpid, why);
    _exit(EXIT_FAILURE);
}

__attribute__((cold, noreturn)) static inline void mca_btl_ib_out_of_memory(void)
{
    mca_btl_ib_give_up("is out of memory; run fewer ranks per host.");
}

/* A handler has no caller to return an error to, and its peer would wait for ever. */
BTL_IB_INLINE void *mca_btl_ib_check_allocation(void *memory)
{
    if (OPAL_UNLIKELY(NULL == memory)) {
        mca_btl_ib_out_of_memory();
    }
    return memory;
}

#endif

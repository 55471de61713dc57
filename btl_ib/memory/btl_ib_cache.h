/* Registrations of the program's memory, with every device at once, and their cache.
 * Any thread may call these, with or without the core's lock. */
#ifndef MCA_BTL_IB_CACHE_H
#define MCA_BTL_IB_CACHE_H

#include "btl_ib/btl_ib_core.h"

typedef enum {
    BTL_IB_CACHE_MONITORED, /* the default: where the kernel reports changes of pages */
    BTL_IB_CACHE_OFF,       /* mpi_leave_pinned 0 */
    BTL_IB_CACHE_HOOKED,    /* mpi_leave_pinned 1 */
} mca_btl_ib_cache_mode_t;

/* What the user asked for, whatever other components have made of mpi_leave_pinned since. */
mca_btl_ib_cache_mode_t mca_btl_ib_cache_mode(void);

/* Starts no thread and opens no descriptor; the first registration does. */
void mca_btl_ib_cache_open(mca_btl_ib_cache_mode_t mode);
void mca_btl_ib_cache_close(void);

/* Unpins the stale registrations, or else the idle one used longest ago. False if there is none. */
bool mca_btl_ib_cache_evict(void);
/* Has every buffer registered anew at its next use. */
void mca_btl_ib_cache_forget(void);
/* Unpins the stale registrations. Cheap when there is none. */
void mca_btl_ib_cache_collect(void);

/* Whether `keys` grant atomic access to the eight bytes at `address`. */
bool mca_btl_ib_allows_atomic(const mca_btl_ib_keys_t *keys, uint64_t address);

#endif

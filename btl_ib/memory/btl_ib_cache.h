/* Registrations of the program's memory, with every device at once, and their cache.
 * Any thread may call these, with or without the core's lock. */
#ifndef MCA_BTL_IB_CACHE_H
#define MCA_BTL_IB_CACHE_H

#include "btl_ib/fabric/btl_ib_fabric.h"

typedef struct {
    uint32_t rkeys[BTL_IB_MAX_PORTS];
} mca_btl_ib_keys_t; /* what goes to peers */

typedef struct {
    mca_btl_ib_keys_t keys; /* first, so that the BTL's handle is a pointer to the region */
    uint32_t lkeys[BTL_IB_MAX_PORTS];
} mca_btl_ib_region_t; /* the head of the cache's own entry */

/* Equal to MCA_BTL_REG_FLAG_*. */
enum {
    BTL_IB_LOCAL_WRITE = 1,
    BTL_IB_REMOTE_READ = 2,
    BTL_IB_REMOTE_WRITE = 4,
    BTL_IB_REMOTE_ATOMIC = 8, /* marks a window */
};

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

/* NULL with errno set; ENOMEM once nothing is left to evict. */
mca_btl_ib_region_t *mca_btl_ib_register(void *base, size_t size, unsigned access);
void mca_btl_ib_deregister(mca_btl_ib_region_t *region);
/* Unpins the stale registrations, or else the idle one used longest ago. False if there is none. */
bool mca_btl_ib_cache_evict(void);
/* Unpins the stale registrations. Cheap when there is none. */
void mca_btl_ib_cache_collect(void);
/* Whether a transfer, as opposed to a window, holds a registration. */
bool mca_btl_ib_cache_in_use(void);

/* A window around the eight bytes at `address`, held until it is deregistered; or NULL. */
mca_btl_ib_region_t *mca_btl_ib_hold_window_at(uint64_t address);
/* Whether `keys` grant atomic access to the eight bytes at `address`. */
bool mca_btl_ib_allows_atomic(const mca_btl_ib_keys_t *keys, uint64_t address);

#endif

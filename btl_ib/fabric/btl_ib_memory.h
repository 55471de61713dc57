/* Registration with every device at once, through OPAL's cache. Not for the service thread. */
#ifndef MCA_BTL_IB_MEMORY_H
#define MCA_BTL_IB_MEMORY_H

#include "btl_ib/btl_ib_compat.h"
#include "btl_ib/fabric/btl_ib_fabric.h"

#include <sys/queue.h>

/* What goes to peers. */
struct mca_btl_base_registration_handle_t {
    uint32_t rkeys[BTL_IB_MAX_PORTS];
};

typedef enum {
    BTL_IB_MAPPING_UNKNOWN,
    BTL_IB_MAPPING_PRIVATE,
    BTL_IB_MAPPING_SHARED
} mca_btl_ib_mapping_t;

typedef struct mca_btl_ib_registration {
    mca_rcache_base_registration_t base;
    mca_btl_base_registration_handle_t handle;
    uint32_t lkeys[BTL_IB_MAX_PORTS];
    struct ibv_mr *mrs[BTL_IB_MAX_PORTS];
    _Atomic mca_btl_ib_mapping_t mapping; /* looked up when first needed */
    LIST_ENTRY(mca_btl_ib_registration) link;
} mca_btl_ib_registration_t;

static inline mca_btl_ib_registration_t *
mca_btl_ib_registration_of(mca_btl_base_registration_handle_t *handle)
{
    return (void *) ((char *) handle - offsetof(mca_btl_ib_registration_t, handle));
}

bool mca_btl_ib_memory_open(void);
void mca_btl_ib_memory_close(void);

/* NULL makes ob1 copy instead. `flags` are MCA_BTL_REG_FLAG_*. */
mca_btl_base_registration_handle_t *mca_btl_ib_register(void *base, size_t size, uint32_t flags);
/* A buffer of our own for puts and gets, which may use the room kept back from messages. */
mca_btl_base_registration_handle_t *mca_btl_ib_register_stage(void *base, size_t size);
void mca_btl_ib_deregister(mca_btl_base_registration_handle_t *handle);

/* A window around the eight bytes at `address`, held until it is deregistered; or NULL. */
mca_btl_ib_registration_t *mca_btl_ib_memory_hold_window_at(uint64_t address);
/* Whether `handle` grants atomic access to the eight bytes at `address`. */
bool mca_btl_ib_memory_allows_atomic(const mca_btl_base_registration_handle_t *handle,
                                     uint64_t address);

/* Drops cached registrations until new connections have room under the locked-memory limit. */
void mca_btl_ib_memory_trim(void);

/* A free list whose payload is registered for local use only, and its way to grow. */
void mca_btl_ib_memory_back_list(opal_free_list_t *list);
opal_free_list_item_t *mca_btl_ib_memory_grow_list(opal_free_list_t *list);

/* btl_ib_ucm.c. True once, when UCX has appeared: pages may have changed unheard until then. */
bool mca_btl_ib_ucm_subscribe(void);
void mca_btl_ib_ucm_unsubscribe(void);

#endif

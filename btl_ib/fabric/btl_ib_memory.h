/* Registration of the component's own buffers with every device at once, outside the cache. */
#ifndef MCA_BTL_IB_MEMORY_H
#define MCA_BTL_IB_MEMORY_H

#include "btl_ib/btl_ib_compat.h"
#include "btl_ib/memory/btl_ib_cache.h"

/* What goes to peers. */
struct mca_btl_base_registration_handle_t {
    uint32_t rkeys[BTL_IB_MAX_PORTS];
};

typedef struct {
    mca_rcache_base_registration_t base;
    mca_btl_ib_region_t region;
    struct ibv_mr *mrs[BTL_IB_MAX_PORTS];
} mca_btl_ib_registration_t;

static inline mca_btl_ib_region_t *mca_btl_ib_region_of(mca_btl_base_registration_handle_t *handle)
{
    return (mca_btl_ib_region_t *) handle;
}

/* A buffer of our own for puts and gets, which may use the room kept back from messages. */
mca_btl_base_registration_handle_t *mca_btl_ib_register_stage(void *base, size_t size);
void mca_btl_ib_deregister_stage(mca_btl_base_registration_handle_t *handle);

/* Drops cached registrations until new connections have room under the locked-memory limit. */
void mca_btl_ib_memory_trim(void);

/* A free list whose payload is registered for local use only. */
void mca_btl_ib_memory_back_list(opal_free_list_t *list);

#endif

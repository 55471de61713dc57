#include "btl_ib/fabric/btl_ib_memory.h"

#include "btl_ib/fabric/btl_ib_pinning.h"

#include <errno.h>

static int unpin(mca_rcache_base_module_t *unused, mca_rcache_base_registration_t *entry)
{
    (void) unused;
    mca_btl_ib_registration_t *own = (mca_btl_ib_registration_t *) entry;
    for (int i = 0; i < BTL_IB_MAX_PORTS && NULL != own->mrs[i]; ++i) {
        mca_btl_ib_unpin(own->mrs[i]);
    }
    free(own);
    return OPAL_SUCCESS;
}

static mca_btl_ib_registration_t *pin(void *base, size_t size, int iwarp_access)
{
    mca_btl_ib_registration_t *own = calloc(1, sizeof(*own));
    for (int i = 0; NULL != own && i < mca_btl_ib_fabric.device_count; ++i) {
        mca_btl_ib_device_t *device = &mca_btl_ib_fabric.devices[i];
        int access = IBV_ACCESS_LOCAL_WRITE | (device->iwarp ? iwarp_access : 0);
        while (NULL == (own->mrs[i] = mca_btl_ib_pin(device, base, size, access))) {
            if ((ENOMEM != errno && EAGAIN != errno) || !mca_btl_ib_cache_evict()) {
                unpin(NULL, &own->base);
                return NULL;
            }
        }
        own->region.lkeys[i] = own->mrs[i]->lkey;
    }
    return own;
}

mca_btl_base_registration_handle_t *mca_btl_ib_register_stage(void *base, size_t size)
{
    /* On iWARP the answer to a read arrives as a remote write. */
    mca_btl_ib_registration_t *own = pin(base, size, IBV_ACCESS_REMOTE_WRITE);
    return NULL == own ? NULL : (mca_btl_base_registration_handle_t *) &own->region;
}

void mca_btl_ib_deregister_stage(mca_btl_base_registration_handle_t *handle)
{
    unpin(NULL, (void *) ((char *) handle - offsetof(mca_btl_ib_registration_t, region)));
}

void mca_btl_ib_memory_trim(void)
{
    mca_btl_ib_cache_collect();
    while (!mca_btl_ib_may_pin(0) && mca_btl_ib_cache_evict()) {
    }
}

static int pin_for_list(mca_rcache_base_module_t *unused, void *base, size_t size, uint32_t flags,
                        int32_t access, mca_rcache_base_registration_t **entry)
{
    (void) unused, (void) flags, (void) access;
    *entry = (mca_rcache_base_registration_t *) pin(base, size, 0);
    return NULL == *entry ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_SUCCESS;
}

void mca_btl_ib_memory_back_list(opal_free_list_t *list)
{
    static mca_rcache_base_module_t direct
        = {.rcache_register = pin_for_list, .rcache_deregister = unpin};
    list->fl_rcache = &direct;
}

#include "btl_ib/memory/btl_ib_slab.h"

#include "btl_ib/memory/btl_ib_cache.h"

#include <errno.h>
#include <sys/mman.h>

static LIST_HEAD(, mca_btl_ib_slab) slabs;

bool mca_btl_ib_make_room(mca_btl_ib_resource_t resource, const mca_btl_ib_device_t *device,
                          uint64_t bytes)
{
    int error = errno;
    if (ENOMEM != error && EAGAIN != error) {
        return false;
    }
    /* Without a locked-memory limit, a queue has nothing to gain from the cache. */
    bool competes = BTL_IB_REGIONS == resource || UINT64_MAX != mca_btl_ib_pinning_limit();
    if (competes && mca_btl_ib_cache_evict()) {
        return true;
    }
    mca_btl_ib_note_shortage(resource, device, bytes);
    if (competes) {
        mca_btl_ib_hold_back_pinning();
    }
    errno = error;
    return false;
}

bool mca_btl_ib_find_room_for_buffers(uint64_t bytes)
{
    while (!mca_btl_ib_may_pin_buffers(bytes)) {
        if (!mca_btl_ib_cache_evict()) {
            return false;
        }
    }
    return true;
}

static char *map(size_t size, mca_btl_ib_cause_t *cause)
{
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (MAP_FAILED == base) {
        mca_btl_ib_failed(cause, "mmap", errno);
        mca_btl_ib_note_shortage(BTL_IB_OTHER_MEMORY, NULL, 0);
        return NULL;
    }
    return base;
}

static struct ibv_mr *pin(mca_btl_ib_device_t *device, void *base, size_t size, int access,
                          mca_btl_ib_cause_t *cause)
{
    struct ibv_mr *mr;
    while (NULL == (mr = mca_btl_ib_pin(device, base, size, access))) {
        if (!mca_btl_ib_make_room(BTL_IB_REGIONS, device, size)) {
            mca_btl_ib_failed(cause, "ibv_reg_mr", errno);
            break;
        }
    }
    return mr;
}

struct ibv_mr *mca_btl_ib_pin_new(mca_btl_ib_device_t *device, size_t size, int access,
                                  mca_btl_ib_cause_t *cause)
{
    void *base = map(size, cause);
    struct ibv_mr *mr = NULL != base ? pin(device, base, size, access, cause) : NULL;
    if (NULL != base && NULL == mr) {
        munmap(base, size);
    }
    return mr;
}

void mca_btl_ib_unpin_and_free(struct ibv_mr *mr)
{
    if (NULL != mr) {
        void *base = mr->addr;
        size_t size = mr->length;
        mca_btl_ib_unpin(mr);
        munmap(base, size);
    }
}

static bool pin_slab(mca_btl_ib_slab_t *slab, mca_btl_ib_device_t *device,
                     mca_btl_ib_cause_t *cause)
{
    static const int on_iwarp[] = {
        [BTL_IB_SLAB_READ_INTO] = IBV_ACCESS_REMOTE_WRITE,
        [BTL_IB_SLAB_SCRATCH] = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
    };
    int access = IBV_ACCESS_LOCAL_WRITE | (device->iwarp ? on_iwarp[slab->use] : 0);
    struct ibv_mr *mr = slab->mrs[device->index]
        = pin(device, slab->base, slab->size, access, cause);
    if (NULL != mr) {
        slab->region.lkeys[device->index] = mr->lkey;
    }
    return NULL != mr;
}

int mca_btl_ib_slab_create(mca_btl_ib_slab_t *slab, size_t size, mca_btl_ib_slab_use_t use,
                           mca_btl_ib_cause_t *cause)
{
    *slab = (mca_btl_ib_slab_t){.base = map(size, cause), .size = size, .use = use};
    if (NULL == slab->base) {
        return -1;
    }
    LIST_INSERT_HEAD(&slabs, slab, link);
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        mca_btl_ib_device_t *device = &mca_btl_ib_fabric.devices[i];
        if (!device->stands_by && !pin_slab(slab, device, cause)) {
            mca_btl_ib_slab_destroy(slab);
            return -1;
        }
    }
    return 0;
}

void mca_btl_ib_slab_destroy(mca_btl_ib_slab_t *slab)
{
    for (int i = 0; i < BTL_IB_MAX_DEVICES; ++i) {
        if (NULL != slab->mrs[i]) {
            mca_btl_ib_unpin(slab->mrs[i]);
        }
    }
    if (NULL != slab->base) {
        LIST_REMOVE(slab, link);
        munmap(slab->base, slab->size);
    }
    *slab = (mca_btl_ib_slab_t){.base = NULL};
}

int mca_btl_ib_activate(mca_btl_ib_device_t *device, mca_btl_ib_cause_t *cause)
{
    if (!device->stands_by) {
        return 0;
    }
    mca_btl_ib_slab_t *slab;
    LIST_FOREACH (slab, &slabs, link) {
        if (NULL == slab->mrs[device->index] && !pin_slab(slab, device, cause)) {
            return -1;
        }
    }
    if (BTL_IB_KEYLESS == device->key && mca_btl_ib_fabric.key_count < BTL_IB_MAX_KEYS) {
        device->key = mca_btl_ib_fabric.key_count++;
    }
    device->stands_by = false;
    mca_btl_ib_cache_forget();
    return 0;
}

/* Up to Open MPI 4.1.4, a window within one host gives no handle for a rank's own memory. If we
 * refused the swap, that rank would make it by CPU while the others come through us. In an
 * allocated window, which is shared memory, no rank has a handle and all must be refused. */
#include "btl_ib/btl/btl_ib_osc_rdma.h"

#include "btl_ib/base/btl_ib_maps.h"

#include <stdlib.h>

typedef struct {
    mca_btl_ib_region_t *window; /* it may be a neighbour's, which another thread can free */
    mca_btl_base_rdma_completion_fn_t callback;
    void *data;
} swap_t;

static mca_btl_base_module_atomic_cswap64_fn_t next_cswap;

/* The answer is kept for the next swap, since a lock's word is swapped again and again. */
static bool is_private(const mca_btl_ib_region_t *window, uint64_t address)
{
    static _Thread_local struct {
        mca_btl_ib_keys_t keys;
        uint64_t address;
        bool is_private;
    } last;
    FILE *maps;
    if ((address != last.address || 0 != memcmp(&window->keys, &last.keys, sizeof(last.keys)))
        && NULL != (maps = mca_btl_ib_maps_open())) {
        mca_btl_ib_map_t map;
        last.is_private = mca_btl_ib_maps_next(maps, address, &map) && !map.shared;
        last.keys = window->keys;
        last.address = address;
        fclose(maps);
    }
    return address == last.address && last.is_private;
}

static void on_swapped(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *self, void *local,
                       mca_btl_ib_handle_t *handle, void *context, void *data, int status)
{
    swap_t swap = *(swap_t *) data;
    free(data);
    mca_btl_ib_deregister(swap.window);
    swap.callback(module, self, local, handle, context, swap.data, status);
}

static int cswap(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *endpoint, void *local,
                 uint64_t remote, mca_btl_ib_handle_t *local_handle,
                 mca_btl_ib_handle_t *remote_handle, uint64_t compare, uint64_t value, int flags,
                 int order, mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    uint64_t address = mca_btl_ib_remote_address(remote);
    mca_btl_ib_region_t *window;
    if (NULL != remote_handle
        || 0
               != opal_compare_proc(mca_btl_ib_endpoint_name(mca_btl_ib_from_btl(endpoint)),
                                    OPAL_PROC_MY_NAME)
        || NULL == (window = mca_btl_ib_hold_window_at(address))) {
        return next_cswap(module, endpoint, local, remote, local_handle, remote_handle, compare,
                          value, flags, order, callback, context, data);
    }
    int rc = is_private(window, address) ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_ERR_NOT_SUPPORTED;
    swap_t *swap = OPAL_ERR_NOT_SUPPORTED != rc ? malloc(sizeof(*swap)) : NULL;
    if (NULL != swap) {
        *swap = (swap_t){window, callback, data};
        rc = next_cswap(module, endpoint, local, remote, local_handle,
                        (mca_btl_ib_handle_t *) window, compare, value, flags, order, on_swapped,
                        context, swap);
    }
    if (OPAL_SUCCESS != rc) {
        free(swap);
        mca_btl_ib_deregister(window);
    }
    return rc;
}

void mca_btl_ib_swap_in_own_window(mca_btl_base_module_t *module)
{
    next_cswap = module->btl_atomic_cswap;
    module->btl_atomic_cswap = cswap;
}

/* Up to Open MPI 4.1.4, a window within one host gives no handle for a rank's own memory. If we
 * refused the swap, that rank would make it by CPU while the others come through us. In an
 * allocated window, which is shared memory, no rank has a handle and all must be refused. */
#include "btl_ib/transfer/btl_ib_rdma.h"

#include "btl_ib/memory/btl_ib_maps.h"

#include <stdlib.h>

typedef struct {
    mca_btl_ib_region_t *window; /* it may be a neighbour's, which another thread can free */
    mca_btl_base_rdma_completion_fn_t callback;
    void *data;
} swap_t;

static bool is_private_at(uint64_t address)
{
    FILE *maps = mca_btl_ib_maps_open();
    if (NULL == maps) {
        return false;
    }
    mca_btl_ib_map_t map;
    bool is_private = mca_btl_ib_maps_next(maps, address, &map) && !map.shared;
    fclose(maps);
    return is_private;
}

static void on_swapped(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *self, void *local,
                       mca_btl_ib_handle_t *handle, void *context, void *data, int status)
{
    swap_t swap = *(swap_t *) data;
    free(data);
    mca_btl_ib_deregister(swap.window);
    swap.callback(module, self, local, handle, context, swap.data, status);
}

int mca_btl_ib_swap_in_own_window(mca_btl_base_module_t *module, const mca_btl_ib_order_t *order,
                                  uint64_t address, uint64_t compare, uint64_t value)
{
    address = mca_btl_ib_remote_address(address);
    mca_btl_ib_region_t *window = mca_btl_ib_hold_window_at(address);
    if (NULL == window) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    bool is_private = is_private_at(address);
    swap_t *swap = is_private ? malloc(sizeof(*swap)) : NULL;
    if (NULL == swap) {
        mca_btl_ib_deregister(window);
        return is_private ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_ERR_NOT_SUPPORTED;
    }
    *swap = (swap_t){window, order->callback, order->data};
    return mca_btl_ib_atomic_cswap(module, order->endpoint, order->local, address,
                                   order->local_handle, (mca_btl_ib_handle_t *) window, compare,
                                   value, 0, MCA_BTL_NO_ORDER, on_swapped, order->context, swap);
}

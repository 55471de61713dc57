/* Up to Open MPI 4.1.4, a window within one host gives no handle for a rank's own memory. If we
 * refused the swap, that rank would make it by CPU while the others come through us. In an
 * allocated window, which is shared memory, no rank has a handle and all must be refused. */
#include "btl_ib/transfer/btl_ib_rdma.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    mca_btl_ib_registration_t *window; /* it may be a neighbour's, which another thread can free */
    mca_btl_base_rdma_completion_fn_t callback;
    void *data;
} swap_t;

/* Each line starts like "7f10a000-7f10c000 rw-s", and they come in order of address. */
static mca_btl_ib_mapping_t mapping_at(uint64_t address)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (NULL == maps) {
        return BTL_IB_MAPPING_UNKNOWN;
    }
    mca_btl_ib_mapping_t mapping = BTL_IB_MAPPING_UNKNOWN;
    char end[17], sharing;
    while (BTL_IB_MAPPING_UNKNOWN == mapping
           && 2 == fscanf(maps, "%*[^-]-%16s %*3c%c%*[^\n]", end, &sharing)) {
        if (address < strtoull(end, NULL, 16)) {
            mapping = 's' == sharing ? BTL_IB_MAPPING_SHARED : BTL_IB_MAPPING_PRIVATE;
        }
    }
    fclose(maps);
    return mapping;
}

static void on_swapped(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *self, void *local,
                       mca_btl_ib_handle_t *handle, void *context, void *data, int status)
{
    swap_t swap = *(swap_t *) data;
    free(data);
    mca_btl_ib_deregister(&swap.window->handle);
    swap.callback(module, self, local, handle, context, swap.data, status);
}

int mca_btl_ib_swap_in_own_window(mca_btl_base_module_t *module, const mca_btl_ib_order_t *order,
                                  uint64_t address, uint64_t compare, uint64_t value)
{
    address = mca_btl_ib_remote_address(address);
    mca_btl_ib_registration_t *window = mca_btl_ib_memory_hold_window_at(address);
    if (NULL == window) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    if (BTL_IB_MAPPING_UNKNOWN == window->mapping) {
        window->mapping = mapping_at(address);
    }
    bool is_private = BTL_IB_MAPPING_PRIVATE == window->mapping;
    swap_t *swap = is_private ? malloc(sizeof(*swap)) : NULL;
    if (NULL == swap) {
        mca_btl_ib_deregister(&window->handle);
        return is_private ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_ERR_NOT_SUPPORTED;
    }
    *swap = (swap_t){window, order->callback, order->data};
    return mca_btl_ib_atomic_cswap(module, order->endpoint, order->local, address,
                                   order->local_handle, &window->handle, compare, value, 0,
                                   MCA_BTL_NO_ORDER, on_swapped, order->context, swap);
}

/* The asynchronous events of a device: ports, queue pairs and shared queues that change or fail. */
#ifndef MCA_BTL_IB_ASYNC_H
#define MCA_BTL_IB_ASYNC_H

#include "btl_ib/btl_ib_core.h"
#include "btl_ib/fabric/btl_ib_fabric.h"

void mca_btl_ib_take_async_events(mca_btl_ib_device_t *device);
/* Gives up a device for good. That is a fault if the rank has no other. */
BTL_IB_COLD void mca_btl_ib_lose_device(mca_btl_ib_device_t *device, const char *why);
/* Drops the connections of an address that has changed. With `is_lost`, it takes no new ones. */
void mca_btl_ib_change_address(mca_btl_ib_local_address_t *address, const char *why, bool is_lost);

#endif

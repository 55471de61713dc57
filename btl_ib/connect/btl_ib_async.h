/* The asynchronous events of a device: ports, queue pairs and shared queues that change or fail. */
#ifndef MCA_BTL_IB_ASYNC_H
#define MCA_BTL_IB_ASYNC_H

#include "btl_ib/fabric/btl_ib_fabric.h"

void mca_btl_ib_take_async_events(mca_btl_ib_device_t *device);

#endif

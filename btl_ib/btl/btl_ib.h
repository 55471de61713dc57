/* The BTL: Open MPI's table of functions, built on the core. There is one module, whatever the
 * number of ports. All that is known about descriptors, convertors, ob1 and osc/rdma is in this
 * folder. */
#ifndef MCA_BTL_IB_H
#define MCA_BTL_IB_H

#include "btl_ib/btl/btl_ib_compat.h"

#include "btl_ib/base/btl_ib_log.h"

__attribute__((visibility("default"))) extern mca_btl_base_component_t mca_btl_ib_component;
extern __attribute__((visibility("hidden"))) mca_btl_base_module_t mca_btl_ib_module;

/* Set during finalize, when ob1 and osc/rdma must not be called any more. */
extern __attribute__((visibility("hidden"))) bool mca_btl_ib_finalizing;

static const mca_btl_ib_core_t mca_btl_ib_core = BTL_IB_CORE_TABLE;
#define BTL_IB_LOCK()   mca_btl_ib_lock(&mca_btl_ib_core)
#define BTL_IB_UNLOCK() mca_btl_ib_unlock(&mca_btl_ib_core)

/* Open MPI leaves these two types to the BTL. They are the core's endpoint and region. */
typedef struct mca_btl_base_endpoint_t mca_btl_ib_btl_endpoint_t;
typedef mca_btl_base_registration_handle_t mca_btl_ib_handle_t;

static inline mca_btl_ib_endpoint_t *mca_btl_ib_from_btl(mca_btl_ib_btl_endpoint_t *endpoint)
{
    return (mca_btl_ib_endpoint_t *) endpoint;
}

static inline mca_btl_ib_btl_endpoint_t *mca_btl_ib_to_btl(mca_btl_ib_endpoint_t *endpoint)
{
    return (mca_btl_ib_btl_endpoint_t *) endpoint;
}

#endif

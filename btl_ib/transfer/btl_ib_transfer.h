/* Peers and messages, as the btl layer sees them. Most of these go straight into the module table.
 */
#ifndef MCA_BTL_IB_TRANSFER_H
#define MCA_BTL_IB_TRANSFER_H

#include "btl_ib/connect/btl_ib_connect.h"

typedef struct mca_btl_base_endpoint_t mca_btl_ib_endpoint_t;
typedef mca_btl_base_registration_handle_t mca_btl_ib_handle_t;

/* What only the btl layer can do. */
typedef struct {
    mca_btl_base_module_t *module;
    /* Fetches the peer's start-up record and calls mca_btl_ib_peer_describe, if it can. */
    void (*look_up)(mca_btl_ib_peer_t *peer);
    void (*end_job)(void);
} mca_btl_ib_upper_t;

void mca_btl_ib_transfer_open(mca_btl_ib_upper_t upper);
/* Lets sent messages arrive, says goodbye and frees everything, in bounded time. */
void mca_btl_ib_transfer_close(void);
/* From now on peers can connect. Ends the job if they cannot. */
void mca_btl_ib_transfer_listen(void);

/* The same endpoint for the same process, every time; NULL if no path leads there. */
mca_btl_ib_endpoint_t *mca_btl_ib_endpoint_for(opal_process_name_t name);

int mca_btl_ib_progress(void);

mca_btl_base_descriptor_t *mca_btl_ib_alloc(mca_btl_base_module_t *module,
                                            mca_btl_ib_endpoint_t *endpoint, uint8_t order,
                                            size_t size, uint32_t flags);
int mca_btl_ib_free(mca_btl_base_module_t *module, mca_btl_base_descriptor_t *descriptor);
mca_btl_base_descriptor_t *mca_btl_ib_prepare_src(mca_btl_base_module_t *module,
                                                  mca_btl_ib_endpoint_t *endpoint,
                                                  opal_convertor_t *convertor, uint8_t order,
                                                  size_t reserve, size_t *size, uint32_t flags);
int mca_btl_ib_send(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint,
                    mca_btl_base_descriptor_t *descriptor, mca_btl_base_tag_t tag);
int mca_btl_ib_sendi(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint,
                     opal_convertor_t *convertor, void *header, size_t header_size,
                     size_t payload_size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
                     mca_btl_base_descriptor_t **descriptor);

/* The local handle of a buffer that could not be pinned. It must not reach a peer, or
 * mca_btl_ib_deregister. */
extern mca_btl_ib_handle_t mca_btl_ib_no_registration;

int mca_btl_ib_put(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint, void *local,
                   uint64_t remote, mca_btl_ib_handle_t *local_handle,
                   mca_btl_ib_handle_t *remote_handle, size_t size, int flags, int order,
                   mca_btl_base_rdma_completion_fn_t callback, void *context, void *data);
int mca_btl_ib_get(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint, void *local,
                   uint64_t remote, mca_btl_ib_handle_t *local_handle,
                   mca_btl_ib_handle_t *remote_handle, size_t size, int flags, int order,
                   mca_btl_base_rdma_completion_fn_t callback, void *context, void *data);
int mca_btl_ib_atomic_fop(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint,
                          void *local, uint64_t remote, mca_btl_ib_handle_t *local_handle,
                          mca_btl_ib_handle_t *remote_handle, mca_btl_base_atomic_op_t op,
                          uint64_t operand, int flags, int order,
                          mca_btl_base_rdma_completion_fn_t callback, void *context, void *data);
int mca_btl_ib_atomic_op(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint,
                         uint64_t remote, mca_btl_ib_handle_t *remote_handle,
                         mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order,
                         mca_btl_base_rdma_completion_fn_t callback, void *context, void *data);
int mca_btl_ib_atomic_cswap(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint,
                            void *local, uint64_t remote, mca_btl_ib_handle_t *local_handle,
                            mca_btl_ib_handle_t *remote_handle, uint64_t compare, uint64_t value,
                            int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
                            void *context, void *data);

#endif

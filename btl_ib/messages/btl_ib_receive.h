/* Incoming packets, from a ring or a receive buffer: checked, put in order and delivered. */
#ifndef MCA_BTL_IB_RECEIVE_H
#define MCA_BTL_IB_RECEIVE_H

#include "btl_ib/connect/btl_ib_connection.h"

/* Shared buffers that have been used since the completion queues were last found empty. */
extern __attribute__((visibility("hidden"))) unsigned mca_btl_ib_receive_burst;

/* For a ring whose next stamp has appeared. False if the record is not whole yet. */
bool mca_btl_ib_receive_from_ring(mca_btl_ib_endpoint_t *endpoint);
/* If the peer's ring holds an earlier packet, delivers that and returns false. The caller then
 * tries this completion again. */
bool mca_btl_ib_receive_is_next(mca_btl_ib_connection_t *connection,
                                const struct ibv_wc *completion);
void mca_btl_ib_on_receive(mca_btl_ib_connection_t *connection, uint64_t wr_id, uint32_t length);
/* For the expected packet, put together from datagrams. The counts in its header mean nothing. */
void mca_btl_ib_receive_packet(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_traffic_t *traffic,
                               void *packet, size_t length);
/* For a shared buffer whose completion brought no packet. */
void mca_btl_ib_recycle_shared(mca_btl_ib_receives_t *receives, uint64_t wr_id);

#endif

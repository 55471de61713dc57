/* Soft-iWARP accepts a connection before it starts to read the socket, and overlooks what arrives
 * in between until more does. So on iWARP the initiator reads a byte from its peer, again and again
 * until that is answered, before it uses the connection. */
#ifndef MCA_BTL_IB_PROBE_H
#define MCA_BTL_IB_PROBE_H

#include "btl_ib/connect/btl_ib_connection.h"

#define BTL_IB_PROBE_INTERVAL (400 * BTL_IB_MS)

/* Tells the initiator what it may read. */
static inline void mca_btl_ib_probe_offer(mca_btl_ib_connection_t *connection)
{
    connection->sent.probe_address = (uintptr_t) mca_btl_ib_scratch.base;
    connection->sent.probe_rkey = mca_btl_ib_scratch.mrs[connection->device->index]->rkey;
}

/* Posts another read, unless one has been answered or the send queue is full. */
static inline int mca_btl_ib_probe(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t *cause)
{
    if (connection->probe.answered > 0 || connection->probe.posted == connection->qp.send_depth) {
        return 0;
    }
    struct ibv_sge byte = {(uintptr_t) mca_btl_ib_scratch.base, 1,
                           mca_btl_ib_scratch.region.lkeys[connection->device->index]};
    struct ibv_send_wr read = {.wr_id = BTL_IB_WORK_RDMA,
                               .sg_list = &byte,
                               .num_sge = 1,
                               .opcode = IBV_WR_RDMA_READ,
                               .send_flags = IBV_SEND_SIGNALED,
                               .wr.rdma = {connection->probe.address, connection->probe.rkey}};
    struct ibv_send_wr *refused;
    ++connection->probe.posted;
    int error = ibv_post_send(connection->qp.verbs, &read, &refused);
    return 0 == error ? 0 : mca_btl_ib_failed(cause, "ibv_post_send", abs(error));
}

/* Counts a read's completion. Returns true for the last. */
static inline bool mca_btl_ib_probe_answered(mca_btl_ib_connection_t *connection)
{
    return ++connection->probe.answered == connection->probe.posted;
}

#endif

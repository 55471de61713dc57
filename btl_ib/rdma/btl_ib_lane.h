/* Segments on the RDMA lanes to one peer: posting, completion, and posting again after a loss. */
#ifndef MCA_BTL_IB_LANE_H
#define MCA_BTL_IB_LANE_H

#include "btl_ib/messages/btl_ib_endpoint.h"
#include "btl_ib/rdma/btl_ib_ask.h"

typedef struct mca_btl_ib_rdma_lane {
    mca_btl_ib_segment_list_t waiting, posted;
    unsigned room; /* for more segments in the send queue */
    bool usable, worked;
    uint64_t load; /* the bytes that it has moved, and a packet's worth for each segment */
    /* Kept after it has failed, as long as what it posted may yet complete. */
    mca_btl_ib_connection_t *connection;

    bool confirms; /* a put is complete only once a later read is */
    bool confirming, in_follow_up;
    mca_btl_ib_segment_t *unconfirmed; /* the last put posted since the last such read */
    mca_btl_ib_segment_t *confirmed_through;
    struct mca_btl_ib_rdma_lane *next_follow_up;
} mca_btl_ib_rdma_lane_t;

typedef struct mca_btl_ib_rdma {
    /* By lane index. The message lane takes the work of those that can get no queue pair. */
    mca_btl_ib_rdma_lane_t lanes[BTL_IB_LANE_NOTICE];
    uint8_t refused;
    int stripes; /* the lanes that share a large transfer */
    uint32_t speeds[BTL_IB_MAX_RAILS];
    uint32_t longest_segment;
    mca_btl_ib_asked_t asked;
} mca_btl_ib_rdma_t;

/* NULL, and a fault, if the process is out of memory. */
BTL_IB_COLD mca_btl_ib_rdma_t *mca_btl_ib_rdma_create(mca_btl_ib_endpoint_t *endpoint);

static inline mca_btl_ib_rdma_t *mca_btl_ib_rdma_of(mca_btl_ib_endpoint_t *endpoint)
{
    return OPAL_LIKELY(NULL != endpoint->rdma) ? endpoint->rdma : mca_btl_ib_rdma_create(endpoint);
}

void mca_btl_ib_lane_submit(mca_btl_ib_endpoint_t *endpoint, int index,
                            mca_btl_ib_segment_t *segment);
/* For the successful completion of a segment or a confirming read. */
void mca_btl_ib_on_rdma(mca_btl_ib_connection_t *connection, uint64_t wr_id);
/* Posts the confirming reads, one for all the puts of a progress call. */
void mca_btl_ib_confirm_puts(void);

/* These take any connection, and ignore one that RDMA does not use. */
void mca_btl_ib_lane_on_ready(const mca_btl_ib_connection_t *connection);
void mca_btl_ib_lane_on_loss(mca_btl_ib_connection_t *connection);
/* Once no more of its requests can succeed: takes back the rest, to post them again. */
void mca_btl_ib_lane_settle(mca_btl_ib_connection_t *connection);
/* Moves the work of these lanes to the message connection, for as long as that lasts. */
void mca_btl_ib_lanes_refused(mca_btl_ib_endpoint_t *endpoint, unsigned lanes);
/* For a peer that is closing: its new segments wait. */
void mca_btl_ib_lanes_pause(mca_btl_ib_endpoint_t *endpoint);
/* Finds a way for the segments that wait without a connection. */
void mca_btl_ib_lanes_resume(mca_btl_ib_endpoint_t *endpoint);
/* Whether a segment is posted, or a lane is being connected. */
bool mca_btl_ib_lanes_are_in_use(const mca_btl_ib_endpoint_t *endpoint);
/* The load of all lanes since the last call. */
uint64_t mca_btl_ib_take_rdma_load(mca_btl_ib_endpoint_t *endpoint);

/* Whether segments wait for room in a send queue, to any peer. */
bool mca_btl_ib_segments_wait(void);
/* Whether an operation with this peer is unfinished. */
bool mca_btl_ib_rdma_is_busy(const mca_btl_ib_endpoint_t *endpoint);
/* Completes them all as failed. The peer must have no connection left. */
void mca_btl_ib_rdma_cancel(mca_btl_ib_endpoint_t *endpoint);
/* Once nothing is unfinished and no connection is left. */
void mca_btl_ib_rdma_free(mca_btl_ib_endpoint_t *endpoint);

#endif

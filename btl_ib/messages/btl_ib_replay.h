/* Replay: on a new connection, each end first sends again what is unacknowledged. The receiver
 * drops what it already has, so every packet is delivered exactly once. */
#ifndef MCA_BTL_IB_REPLAY_H
#define MCA_BTL_IB_REPLAY_H

#include "btl_ib/connect/btl_ib_connection.h"
#include "btl_ib/messages/btl_ib_buffer.h"
#include "btl_ib/messages/btl_ib_sequence.h"

typedef struct {
    bool active;
    mca_btl_ib_buffer_t *next; /* to be posted */
    /* The adapter may still read a packet that the peer acknowledges meanwhile, because the peer
     * had it from the old connection. So such an ACK takes effect only when the replay has ended.
     */
    uint32_t acked;
    uint32_t first, end; /* the numbers that the connection's replay covers */
} mca_btl_ib_replay_t;

/* Moves the packets in inline slots into buffers, once their connection has ended. False, and a
 * fault, if the process is out of memory. */
bool mca_btl_ib_retain_inline_packets(mca_btl_ib_endpoint_t *endpoint);
/* On a connection that has just been attached. The next flush posts the packets. */
void mca_btl_ib_replay_start(mca_btl_ib_endpoint_t *endpoint);
void mca_btl_ib_replay_post(mca_btl_ib_endpoint_t *endpoint);
/* When every packet has been delivered again, or the connection is lost. */
void mca_btl_ib_replay_end(mca_btl_ib_endpoint_t *endpoint);
/* Whether the connection had nothing to replay, or got some of it through. */
bool mca_btl_ib_replay_has_worked(const mca_btl_ib_endpoint_t *endpoint);

/* For an ACK that arrives while the replay is active. */
static inline void mca_btl_ib_replay_note_ack(mca_btl_ib_replay_t *replay, uint32_t acked)
{
    if (mca_btl_ib_is_after(acked, replay->acked)) {
        replay->acked = acked;
    }
}

/* The latest ACK, whether or not it has taken effect. */
static inline uint32_t mca_btl_ib_latest_ack(const mca_btl_ib_replay_t *replay,
                                             const mca_btl_ib_sequence_t *sequence)
{
    return replay->active ? replay->acked : sequence->acked;
}

/* The number of the first packet that this connection has not carried yet. */
static inline uint32_t mca_btl_ib_posted_through(const mca_btl_ib_replay_t *replay,
                                                 const mca_btl_ib_sequence_t *sequence)
{
    return replay->active && NULL != replay->next ? replay->next->seq : sequence->next;
}

#endif

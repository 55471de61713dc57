/* From a packet to a work request: the send queue of one peer, and the peer's ring. */
#ifndef MCA_BTL_IB_SEND_H
#define MCA_BTL_IB_SEND_H

#include "btl_ib/connect/btl_ib_connection.h"
#include "btl_ib/messages/btl_ib_buffer.h"

enum {
    /* Packets not known to have arrived. That is enough to fill a link. Further messages wait, and
     * are packed together when room returns. */
    BTL_IB_IN_FLIGHT = 16,
    /* Entries of the send queue that are left to RDMA, for a peer that gets no other connection. */
    BTL_IB_ENTRIES_FOR_RDMA = 4,
};

typedef struct {
    struct ibv_send_wr wr;
    struct ibv_sge sge;
} mca_btl_ib_work_t;

/* A short packet for the peer's ring goes inline, so it needs no pinned buffer. It is built in the
 * slot that its number gives it, and stays there until it is acknowledged. */
typedef struct {
    mca_btl_ib_work_t work; /* an inline write, complete but for its place and length */
    uint16_t lengths[BTL_IB_SEND_WINDOW];
    _Alignas(8) char packets[BTL_IB_SEND_WINDOW][BTL_IB_SHORT_SLOT];
} mca_btl_ib_inline_slots_t;

/* The ring that the peer has offered. */
typedef struct {
    bool checked;
    uint16_t limit;        /* the longest packet that it takes; 0 without a ring */
    uint16_t inline_limit; /* the same for an inline slot */
    uint32_t slot_size, rkey;
    unsigned inline_left; /* packets that may yet go from inline slots without another check */
    uint64_t address;
    mca_btl_ib_inline_slots_t *slots;
} mca_btl_ib_remote_ring_t;

typedef struct {
    bool clear;       /* a new message may go at once: there is a way, and nothing is ahead */
    bool by_datagram; /* for want of a connection */
    bool urgent;      /* the backlog may go past the limit on packets in flight */
    bool corked;
    uint16_t unsignalled, signal_every, max_inline, queue_depth;
    uint32_t queue_room;
    struct ibv_qp *qp; /* NULL without a working connection */
    mca_btl_ib_traffic_t *traffic;
    mca_btl_ib_connection_t *connection; /* kept after a failure, until its event is handled */
    mca_btl_ib_buffer_queue_t retained;  /* the unacknowledged packets, but for inline ones */
    mca_btl_ib_buffer_t *reserved;
} mca_btl_ib_sender_t;

static inline bool mca_btl_ib_can_send(const mca_btl_ib_sender_t *sender)
{
    return OPAL_LIKELY(NULL != sender->qp) || sender->by_datagram;
}

/* Whether a signalled request has yet to complete. */
static inline bool mca_btl_ib_has_signalled_sends(const mca_btl_ib_sender_t *sender)
{
    return sender->queue_room + sender->unsignalled < sender->queue_depth;
}

void mca_btl_ib_sender_attach(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_connection_t *connection);
void mca_btl_ib_sender_detach(mca_btl_ib_endpoint_t *endpoint);
/* Drops the connection. What follows from that arrives as an event. */
BTL_IB_COLD void mca_btl_ib_sender_fail(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_cause_t cause,
                                        bool blame_path);
/* Starts to write into the ring that the peer has offered; NULL stops. */
void mca_btl_ib_use_ring(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_control_t *offer);

/* Numbers and retains a pinned buffer whose length, tag and flags are set, and describes its work
 * request. There must be room for it. */
void mca_btl_ib_prepare_packet(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_buffer_t *buffer,
                               mca_btl_ib_work_t *work);
/* The same for one message, which is posted too. */
void mca_btl_ib_post_alone(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_buffer_t *buffer);
/* Sends a retained packet again, signalled. */
void mca_btl_ib_post_again(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_buffer_t *buffer);
/* Posts a request that carries no numbered packet. Its completion will show that the packets
 * before `through` have arrived. */
void mca_btl_ib_post_unnumbered(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_work_t *work,
                                uint32_t through, bool signal);
/* Posts a chain of prepared requests. */
void mca_btl_ib_post(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_work_t *first);

#endif

/* Packets to a peer that has no connection, cut into datagrams.
 *
 * The receiver takes them in order only, and says how far it has got. If it finds a gap, the sender
 * goes back there and halves its window. A sender that hears nothing does not resend, since the
 * peer may only be slow: it asks, less and less often, and then on other paths. */
#ifndef MCA_BTL_IB_FLOW_H
#define MCA_BTL_IB_FLOW_H

#include "btl_ib/connect/btl_ib_peer.h"
#include "btl_ib/messages/btl_ib_buffer.h"
#include "btl_ib/messages/btl_ib_ud_header.h"
#include "btl_ib/queues/btl_ib_ud_qp.h"

enum {
    BTL_IB_FIRST_UD_WINDOW = 16, /* datagrams that may be unacknowledged */
    BTL_IB_WIDEST_UD_WINDOW = 64,
    /* Each time that a peer has sent or received so many, it is considered for a connection. */
    BTL_IB_PACKETS_TO_CONNECT = 16,
};

typedef struct {
    mca_btl_ib_ud_qp_t *qp;
    struct ibv_ah *handle; /* NULL if it could not be made */
    uint32_t remote_number;
    uint32_t longest_fragment;
} mca_btl_ib_ud_route_t;

/* It exists only while datagrams are under way, in either direction. */
typedef struct mca_btl_ib_flow {
    mca_btl_ib_ud_route_t route;
    int path;      /* the route's, or -1 if it is the way back of a datagram */
    int error;     /* why the route has no handle */
    bool is_guess; /* its path has yet to answer */

    /* Sending: acked <= cursor <= highest. */
    mca_btl_ib_place_t acked, cursor, highest;
    uint8_t round;
    bool has_asked;                 /* so that a peer which polls should not be long */
    bool awaits_reply;              /* even with nothing unacknowledged */
    bool is_silent, has_timed_out;  /* for the layers above, which hear of them by an event */
    bool has_tried_connecting;      /* since the last question */
    mca_btl_ib_time_t silent_since; /* 0 if there has been progress since the timer ran */
    mca_btl_ib_time_t asked_at;

    /* Receiving. */
    char *partial; /* the packet that is being put together */
    uint32_t partial_length;
    mca_btl_ib_place_t partial_end;
    int gap_round; /* the peer's round in which it has been told of the gap, or -1 */
} mca_btl_ib_flow_t;

/* Finds or makes it. NULL, and a fault, if the process is out of memory. */
mca_btl_ib_flow_t *mca_btl_ib_flow_of(mca_btl_ib_endpoint_t *endpoint);
/* Has the peer's packets go by datagram if it has no connection and they can, starting with the
 * unacknowledged ones at the next flush. Returns whether they do. */
bool mca_btl_ib_use_datagrams(mca_btl_ib_endpoint_t *endpoint);
/* For a peer that is gone. */
void mca_btl_ib_stop_datagrams(mca_btl_ib_endpoint_t *endpoint);

/* Numbers and retains a packet whose length, tag and flags are set. */
void mca_btl_ib_flow_add(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_buffer_t *buffer);
/* Sends as much of the retained packets as the window allows. */
void mca_btl_ib_flow_transmit(mca_btl_ib_endpoint_t *endpoint);
void mca_btl_ib_flow_send_ack(mca_btl_ib_endpoint_t *endpoint);
/* Wakes the peer and asks for a reply, again and again until one comes or time runs out. */
void mca_btl_ib_flow_ask(mca_btl_ib_endpoint_t *endpoint);

/* A datagram as it came, with its way back. */
typedef struct {
    mca_btl_ib_ud_header_t *header;
    uint32_t size; /* of the fragment that follows the header */
    mca_btl_ib_ud_qp_t *qp;
    uint32_t remote_number;
} mca_btl_ib_ud_arrival_t;

/* Takes in what a datagram says of our own. The endpoint must have a flow. */
void mca_btl_ib_flow_hear(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_ud_arrival_t *arrival);
void mca_btl_ib_flow_reply(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_ud_arrival_t *arrival,
                           unsigned flags);
/* How far this end has got in the peer's packets. */
mca_btl_ib_place_t mca_btl_ib_flow_received(const mca_btl_ib_endpoint_t *endpoint);

/* Frees a flow that has nothing left to do. Returns whether it waits for the peer. */
bool mca_btl_ib_flow_run_timer(mca_btl_ib_endpoint_t *endpoint);

#endif

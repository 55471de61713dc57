/* A connection: one reliable queue pair to a peer, from the first request until it is freed. */
#ifndef MCA_BTL_IB_CONNECTION_H
#define MCA_BTL_IB_CONNECTION_H

#include "btl_ib/connect/btl_ib_peer.h"
#include "btl_ib/memory/btl_ib_slab.h"
#include "btl_ib/queues/btl_ib_qp.h"

#include <sys/queue.h>

struct mca_btl_ib_connection {
    /* What a completion needs. */
    uint32_t qp_number;
    mca_btl_ib_state_t state;
    const mca_btl_ib_device_t *device;
    mca_btl_ib_endpoint_t *endpoint; /* set by the layers above when it becomes ready */
    mca_btl_ib_port_t *port;
    uint8_t remote_key; /* which of the peer's keys applies; unchecked */
    unsigned readers;   /* handlers that are looking at its receive buffers */
    mca_btl_ib_qp_t qp;
    mca_btl_ib_connection_t *next_in_bucket;

    mca_btl_ib_peer_t *peer;
    mca_btl_ib_lane_t *lane; /* NULL once it has been dropped */
    int lane_index;
    mca_btl_ib_path_t path;
    bool initiator;       /* this end sent the request, and then the ready-to-use packet */
    bool established;     /* the handshake was completed */
    bool lost_unnoticed;  /* its port was changed, which the peer cannot see */
    bool was_closed;      /* it was dropped on purpose, so it is no loss */
    bool suspect;         /* its path has been given up: start no atomic on it */
    uint8_t peer_credits; /* 0 if the peer receives on an SRQ */
    mca_btl_ib_handshake_t sent;
    mca_btl_ib_time_t since; /* when it was established, or dropped */
    mca_btl_ib_cause_t cause;

    /* Memory of the layers above that the queue pair can reach, and that is freed after it. */
    struct ibv_mr *ring, *acks;

    struct {
        uint64_t address;
        uint32_t rkey;
        uint8_t posted, answered;
    } probe;
    struct { /* of a message connection; see core/btl_ib_closing.h */
        bool active, fin_sent, fin_heard, has_said_goodbye;
        uint8_t keepalives;
        mca_btl_ib_time_t since;
    } closing;
    struct {
        bool flushed;
        unsigned sweep;
        uint32_t expected; /* the next packet from its ring */
    } drain;

    struct rdma_cm_id *cm_id;
    struct mca_btl_ib_connect_thread *thread;
    /* iWARP can destroy neither id nor queue pair until a connect has ended. A connection that is
     * dropped before that is parked. */
    bool connect_is_out;
    LIST_ENTRY(mca_btl_ib_connection) parked, in_state, in_holders;

    bool in_events;
    mca_btl_ib_connection_t *next_event;
};

typedef LIST_HEAD(, mca_btl_ib_connection) mca_btl_ib_connection_list_t;

/* Those in the state BTL_IB_ACCEPTED, those that are closing, and those that are parked. */
extern mca_btl_ib_connection_list_t mca_btl_ib_accepted, mca_btl_ib_closing, mca_btl_ib_parked;
/* The established message connections. Each list has the newest first. */
extern mca_btl_ib_connection_list_t mca_btl_ib_holders;
/* A page for results that nobody reads. It exists from the first connection on. */
extern mca_btl_ib_slab_t mca_btl_ib_scratch;

/* Becomes the lane's connection, in the state BTL_IB_CONNECTING and with its handshake begun. */
mca_btl_ib_connection_t *mca_btl_ib_connection_create(mca_btl_ib_lane_t *lane,
                                                      mca_btl_ib_path_t path, bool initiator,
                                                      bool may_share_receives,
                                                      mca_btl_ib_cause_t *cause);
/* Completes the handshake of one that we ask for, as a new attempt. */
void mca_btl_ib_connection_prepare_request(mca_btl_ib_connection_t *connection);
/* What the two handshakes settle. The route is left to the method. */
mca_btl_ib_qp_terms_t mca_btl_ib_connection_terms(const mca_btl_ib_connection_t *connection,
                                                  const mca_btl_ib_handshake_t *heard);
/* The handshake is complete: on to BTL_IB_READY, or first to BTL_IB_ACCEPTED. */
void mca_btl_ib_connection_establish(mca_btl_ib_connection_t *connection);
/* From BTL_IB_ACCEPTED, when the peer's first packet arrives. */
void mca_btl_ib_connection_confirm(mca_btl_ib_connection_t *connection);
/* On to BTL_IB_DRAINING, with an event. One that cannot have completions is freed at once. One that
 * has sent its FIN takes the peer's other connections with it. */
void mca_btl_ib_connection_drop(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t cause);
/* From BTL_IB_DRAINING, once its completions have been polled. */
void mca_btl_ib_connection_release(mca_btl_ib_connection_t *connection);
/* Returns false if the connection was parked, and may have been freed now. */
bool mca_btl_ib_connection_connect_ended(mca_btl_ib_connection_t *connection);

enum {
    BTL_IB_CONNECTION_BUCKETS = 1024
};
extern __attribute__((visibility("hidden")))
mca_btl_ib_connection_t *mca_btl_ib_connections[BTL_IB_CONNECTION_BUCKETS];

/* Adapters deal out numbers in strides, so the higher bits count too. */
static inline mca_btl_ib_connection_t **mca_btl_ib_connection_bucket(uint32_t qp_number)
{
    return &mca_btl_ib_connections[qp_number * 2654435761U >> 22];
}

static inline mca_btl_ib_connection_t *mca_btl_ib_connection_find(const mca_btl_ib_device_t *device,
                                                                  uint32_t qp_number)
{
    mca_btl_ib_connection_t *found = *mca_btl_ib_connection_bucket(qp_number);
    while (NULL != found
           && OPAL_UNLIKELY(qp_number != found->qp_number || device != found->device)) {
        found = found->next_in_bucket;
    }
    return found;
}

#endif

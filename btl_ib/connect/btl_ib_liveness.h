/* Tells a peer that is stopped from one that is dead, or behind a dead fabric.
 *
 * A rank that a debugger or the batch system has stopped answers no request or datagram. So each
 * rank also listens on a TCP port, which carries no MPI data. The kernel completes a connection to
 * it even while the process is stopped, and refuses one once it has ended. Only a running process
 * replies. */
#ifndef MCA_BTL_IB_LIVENESS_H
#define MCA_BTL_IB_LIVENESS_H

#include "btl_ib/connect/btl_ib_peer.h"

typedef enum {
    BTL_IB_PEER_UNKNOWN, /* TCP does not reach it either, or it has not been asked */
    BTL_IB_PEER_ASKED,   /* it has yet to reply, and may be stopped */
    BTL_IB_PEER_RUNNING,
    BTL_IB_PEER_FINALIZING,
    BTL_IB_PEER_ENDED,
} mca_btl_ib_peer_status_t;

/* Returns the descriptor to watch for mca_btl_ib_liveness_reply, or -1 if there is no socket. */
int mca_btl_ib_liveness_open(mca_btl_ib_tcp_address_t *address);
void mca_btl_ib_liveness_close(void);
void mca_btl_ib_liveness_reply(void);
/* From now on the reply says that this process needs no more messages. */
void mca_btl_ib_liveness_set_finalizing(void);

/* What the peer has said at or after that time. Asks it if it has said nothing since. */
mca_btl_ib_peer_status_t mca_btl_ib_peer_status(mca_btl_ib_peer_t *peer, mca_btl_ib_time_t since);
/* What it said last. */
mca_btl_ib_peer_status_t mca_btl_ib_last_peer_status(const mca_btl_ib_peer_t *peer);
bool mca_btl_ib_peer_is_stopped(const mca_btl_ib_peer_t *peer);
/* Whether a wait for the peer that began at `since` has lasted for `limit`. The wait starts again
 * whenever the peer is found stopped. Call it regularly. */
bool mca_btl_ib_has_timed_out(mca_btl_ib_peer_t *peer, mca_btl_ib_time_t since,
                              mca_btl_ib_time_t limit);

/* Tells the peers that have not heard over the fabric that this process is leaving. That is done
 * when mca_btl_ib_liveness_is_asking turns false. */
void mca_btl_ib_liveness_say_goodbye(void);

/* Follows up the open questions. */
void mca_btl_ib_liveness_poll(void);
bool mca_btl_ib_liveness_is_asking(void);

#endif

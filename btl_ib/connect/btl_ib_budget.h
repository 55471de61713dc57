/* The bound on a rank's reliable queue pairs. This says whether there is room for another; who
 * deserves it, and who must make way, is decided in core/btl_ib_admission.c. */
#ifndef MCA_BTL_IB_BUDGET_H
#define MCA_BTL_IB_BUDGET_H

#include "btl_ib/connect/btl_ib_peer.h"

typedef struct {
    unsigned limit;
    unsigned draining;                 /* queue pairs that will soon be destroyed */
    const mca_btl_ib_peer_t *promised; /* the last place is kept for this peer */
    mca_btl_ib_time_t promised_at;
    /* For a while after the adapter has refused a queue pair, this replaces the limit. */
    unsigned ceiling;
    mca_btl_ib_time_t refused_at;
} mca_btl_ib_budget_t;

extern __attribute__((visibility("hidden"))) mca_btl_ib_budget_t mca_btl_ib_budget;

/* Once the UD queue pairs exist. */
void mca_btl_ib_budget_open(void);
/* For a connection to this peer that datagrams could replace. */
bool mca_btl_ib_has_room_for(const mca_btl_ib_peer_t *peer);
/* For this lane's next connection. With `is_needed`, its peer has no datagrams. */
bool mca_btl_ib_budget_allows(const mca_btl_ib_lane_t *lane, bool is_needed);
/* For a while, allows `spare` fewer queue pairs than the rank has now. */
void mca_btl_ib_budget_note_refusal(unsigned spare);
/* Keeps the last place for this peer, for a while. */
void mca_btl_ib_budget_promise(const mca_btl_ib_peer_t *peer);

#endif

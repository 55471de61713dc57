/* What an endpoint does after a delay: the delayed ACK, waking a peer, and keepalives. */
#ifndef MCA_BTL_IB_TIMERS_H
#define MCA_BTL_IB_TIMERS_H

#include "btl_ib/base/btl_ib_clock.h"
#include "btl_ib/btl_ib_core.h"

typedef struct {
    bool listed;
    uint8_t ack_passes; /* runs of the timers for which an ACK has been owed */
    uint32_t ack_mark;
    struct {
        bool active, woken;
        bool counted; /* `through` is final, since the backlog has been empty */
        uint32_t through, acked;
        mca_btl_ib_time_t since; /* when `acked` last grew */
    } solicit;
    mca_btl_ib_endpoint_t *next;
} mca_btl_ib_timers_t;

/* Returns whether an endpoint has work that should not wait for the next MPI call. */
bool mca_btl_ib_run_endpoint_timers(void);
/* A rank that only waits would never learn that its peer has died. After some seconds without a
 * message from anyone, this sends a keepalive to every connected peer, and to some others. */
void mca_btl_ib_run_keepalive_timer(void);

#endif

/* The lock of MPI_Win_lock, at its target. Requests are granted in the order in which they arrive.
 */
#ifndef MCA_OSC_IB_QUEUE_H
#define MCA_OSC_IB_QUEUE_H

#include "osc_ib/osc_ib.h"

/* For a request from this origin, which may be the rank itself. Each returns false if the request
 * makes no sense. */
bool mca_osc_ib_queue_join(mca_osc_ib_peer_t *origin, bool exclusive);
bool mca_osc_ib_queue_release(mca_osc_ib_window_t *window);
void mca_osc_ib_queue_overtake(mca_osc_ib_peer_t *origin);

/* A rank that shares the target's memory needs no message while nobody waits. These return false if
 * it has to send one. */
bool mca_osc_ib_try_lock(mca_osc_ib_locks_t *locks, bool exclusive);
bool mca_osc_ib_try_unlock(mca_osc_ib_locks_t *locks);

#endif

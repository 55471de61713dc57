/* The lock of MPI_Win_lock, at its target. Requests are granted in the order in which they arrive.
 *
 * That alone can deadlock a program: a reader waits behind a writer, the writer for an earlier
 * reader, and that one for the first. So a reader that has waited long asks to overtake, and asks
 * again each time that its wait has doubled. */
#ifndef MCA_OSC_IB_QUEUE_H
#define MCA_OSC_IB_QUEUE_H

#include "osc_ib/osc_ib.h"

/* For a request from this origin, which may be the rank itself. Each returns false if the request
 * makes no sense. */
bool mca_osc_ib_queue_join(mca_osc_ib_peer_t *origin, bool exclusive);
bool mca_osc_ib_queue_release(mca_osc_ib_peer_t *origin);
void mca_osc_ib_queue_overtake(mca_osc_ib_peer_t *origin, unsigned doublings);

/* A rank that shares the target's memory needs no message while nobody waits. These return false if
 * it has to send one. */
bool mca_osc_ib_try_lock(mca_osc_ib_locks_t *locks, bool exclusive);
bool mca_osc_ib_try_unlock(mca_osc_ib_locks_t *locks);

#endif

/* One pass over rings, completion queues and timers, by an MPI thread or by the service thread. */
#ifndef MCA_BTL_IB_PROGRESS_H
#define MCA_BTL_IB_PROGRESS_H

#include "btl_ib/btl_ib_core.h"

enum {
    BTL_IB_ACTIVE = 1,    /* peers can connect, so there may be something to poll */
    BTL_IB_HELD_FIRST = 2 /* the same, and the service thread has held messages */
};

typedef struct {
    atomic_uchar active;    /* 0, or one of those; a progress call tells them apart by one test */
    atomic_bool in_service; /* the service thread has the lock */
    unsigned polls;         /* by MPI threads */
} mca_btl_ib_progress_t;

extern __attribute__((visibility("hidden"))) mca_btl_ib_progress_t mca_btl_ib_progress_state;

/* Polls once, and does the part of the due work that any thread may do. Returns the events. */
int mca_btl_ib_poll(void);
/* Returns whether work is pending that should not wait for the next MPI call. */
bool mca_btl_ib_run_timers(void);
/* Each returns how many have run. The second needs an MPI thread. */
int mca_btl_ib_run_background_completions(void);
int mca_btl_ib_run_completions(void);
/* Forgets the completions that have been polled but not handled. */
void mca_btl_ib_progress_close(void);

#endif

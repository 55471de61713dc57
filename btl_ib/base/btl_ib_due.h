/* Work that the lower layers leave for the end of a progress call. It is one word, so that a call
 * with nothing to do pays one test. */
#ifndef MCA_BTL_IB_DUE_H
#define MCA_BTL_IB_DUE_H

#include "btl_ib/base/btl_ib_watchdog.h"
#include "btl_ib/btl_ib_core.h"

enum {
    /* The service thread can do these. */
    BTL_IB_DUE_EVENTS = 1 << 0,        /* of connections and peers */
    BTL_IB_DUE_BACKGROUND = 1 << 1,    /* completions that may run on it */
    BTL_IB_DUE_CONFIRMATIONS = 1 << 2, /* the reads that confirm puts */
    BTL_IB_DUE_FOR_ANY_THREAD = (1 << 3) - 1,
    /* These wait for an MPI thread. */
    BTL_IB_DUE_LOOKUPS = 1 << 3, /* of the start-up records of peers that have connected */
    BTL_IB_DUE_FAULTS = 1 << 4,
    BTL_IB_DUE_HELD_MESSAGES = 1 << 5,
    BTL_IB_DUE_COMPLETIONS = 1 << 6,
    /* Peers wait for a connection to be closed or made, so a rank that polls runs its timers often.
     */
    BTL_IB_DUE_TURNOVER = 1 << 7,
};

extern __attribute__((visibility("hidden"))) unsigned mca_btl_ib_due;

/* Returns whether the task is due, and clears it. */
static inline bool mca_btl_ib_due_take(unsigned task)
{
    bool due = mca_btl_ib_due & task;
    if (due) {
        mca_btl_ib_due &= ~task;
    }
    return due;
}

typedef struct {
    mca_btl_ib_completion_t *head, **tail;
} mca_btl_ib_completion_queue_t;

/* What mca_btl_ib_complete has queued, indexed by the completion's `background`. */
extern __attribute__((visibility("hidden"))) mca_btl_ib_completion_queue_t mca_btl_ib_completed[2];

static inline void mca_btl_ib_queue_completion(mca_btl_ib_completion_t *completion)
{
    mca_btl_ib_completion_queue_t *queue = &mca_btl_ib_completed[completion->background];
    completion->next = NULL;
    *queue->tail = completion;
    queue->tail = &completion->next;
    if (OPAL_LIKELY(!completion->background)) {
        mca_btl_ib_due |= BTL_IB_DUE_COMPLETIONS;
    } else {
        mca_btl_ib_due |= BTL_IB_DUE_BACKGROUND;
        mca_btl_ib_watchdog_start();
    }
}

static inline mca_btl_ib_completion_t *
mca_btl_ib_next_completion(mca_btl_ib_completion_queue_t *queue)
{
    mca_btl_ib_completion_t *completion = queue->head;
    if (NULL != completion && NULL == (queue->head = completion->next)) {
        queue->tail = &queue->head;
    }
    return completion;
}

#endif

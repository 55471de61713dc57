/* The states of a connection, and the rule that picks one when requests cross. Needs no device.
 *
 * Each end numbers its attempts on a lane. A request that is newer than any heard so far means that
 * its sender has given up the old connection, so it replaces that one. If both ends are connecting,
 * the attempt of the leading end wins. Requests and replies may be lost, doubled or late. */
#ifndef MCA_BTL_IB_STATE_H
#define MCA_BTL_IB_STATE_H

#include <stdbool.h>
#include <stdint.h>

/* docs/design.md has the diagram. */
typedef enum {
    BTL_IB_READY,      /* it carries data */
    BTL_IB_CONNECTING, /* our request is out */
    BTL_IB_PROBING,    /* the peer has accepted, and must answer a read first; iWARP only */
    BTL_IB_ACCEPTED,   /* we have accepted, and wait for the peer's ready-to-use packet */
    BTL_IB_DRAINING,   /* it has failed, and may still have completions to poll */
    BTL_IB_CLOSED,     /* it is kept only until a blocked rdma_connect ends */
} mca_btl_ib_state_t;

typedef struct {
    uint32_t ours;   /* our latest attempt */
    uint32_t theirs; /* the peer's latest that we have dealt with */
} mca_btl_ib_attempts_t;

/* What this end has on the lane when a request arrives. */
typedef enum {
    BTL_IB_HAS_ACCEPTED, /* a connection that came of the peer's request */
    BTL_IB_HAS_PRIORITY, /* an unanswered request of its own, and it leads */
    BTL_IB_HAS_NEITHER,
} mca_btl_ib_standing_t;

typedef enum {
    BTL_IB_DO_ACCEPT, /* and drop the lane's connection, if it has one */
    BTL_IB_DO_REPEAT, /* send the last accept again */
    BTL_IB_DO_REJECT,
} mca_btl_ib_verdict_t;

static inline bool mca_btl_ib_attempt_is_new(const mca_btl_ib_attempts_t *attempts,
                                             uint32_t attempt)
{
    return (int32_t) (attempt - attempts->theirs) > 0;
}

static inline mca_btl_ib_verdict_t mca_btl_ib_judge_request(mca_btl_ib_attempts_t *attempts,
                                                            uint32_t attempt,
                                                            mca_btl_ib_standing_t standing)
{
    if (!mca_btl_ib_attempt_is_new(attempts, attempt)) {
        return BTL_IB_HAS_ACCEPTED == standing && attempt == attempts->theirs ? BTL_IB_DO_REPEAT
                                                                              : BTL_IB_DO_REJECT;
    }
    attempts->theirs = attempt;
    return BTL_IB_HAS_PRIORITY == standing ? BTL_IB_DO_REJECT : BTL_IB_DO_ACCEPT;
}

/* An accept withdraws its sender's own attempts, so that a late one cannot undo the connection. */
static inline void mca_btl_ib_withdraw_attempts(mca_btl_ib_attempts_t *attempts, uint32_t through)
{
    if (mca_btl_ib_attempt_is_new(attempts, through)) {
        attempts->theirs = through;
    }
}

#endif

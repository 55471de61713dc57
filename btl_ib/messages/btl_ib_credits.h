/* Exact credits for a connection without an SRQ, so that no send finds the peer without a buffer.
 *
 * Every packet says how many receives its sender has posted again. Messages leave the last credit
 * alone, and a pure ACK spends it only to hand credits back. So if both ends have spent their last,
 * one is about to get more, and no pattern of traffic deadlocks. One further receive is set aside
 * for the packet that wakes a peer which has stopped polling. */
#ifndef MCA_BTL_IB_CREDITS_H
#define MCA_BTL_IB_CREDITS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint16_t depth;          /* the peer's receives that we may use; 0 if it has an SRQ */
    uint16_t spent, repaid;  /* our sends, and the peer's reposts that we know of */
    uint16_t reposted, told; /* our reposts, and those that the peer has been told of */
    uint16_t threshold;      /* so many untold reposts are worth a pure ACK */
    uint16_t wake_mark;      /* `spent` after the last wake-up */
    bool waking;             /* that wake-up's credit has not come back */
    bool owes_wake;          /* we owe the credit for the peer's last wake-up */
} mca_btl_ib_credits_t;

static inline mca_btl_ib_credits_t mca_btl_ib_credits_start(unsigned own_depth, unsigned peer_depth)
{
    return (mca_btl_ib_credits_t){.depth = 0 != peer_depth ? peer_depth - 1 : 0,
                                  .threshold = 0 != own_depth ? own_depth / 2 : UINT16_MAX};
}

static inline uint16_t mca_btl_ib_credits_left(const mca_btl_ib_credits_t *credits)
{
    return credits->depth + credits->waking + credits->repaid - credits->spent;
}

static inline bool mca_btl_ib_credits_allow_message(const mca_btl_ib_credits_t *credits)
{
    return 0 == credits->depth || mca_btl_ib_credits_left(credits) > 1;
}

static inline bool mca_btl_ib_credits_allow_ack(const mca_btl_ib_credits_t *credits)
{
    return mca_btl_ib_credits_allow_message(credits)
           || (1 == mca_btl_ib_credits_left(credits) && credits->reposted != credits->told);
}

/* Takes the receive that is set aside, if it is free. The send must then be counted as any other.
 */
static inline bool mca_btl_ib_credits_take_wake(mca_btl_ib_credits_t *credits)
{
    if (credits->waking) {
        return false;
    }
    credits->waking = 0 != credits->depth;
    credits->wake_mark = credits->spent + 1;
    return true;
}

static inline bool mca_btl_ib_credits_owed(const mca_btl_ib_credits_t *credits)
{
    return (uint16_t) (credits->reposted - credits->told) >= credits->threshold;
}

/* Returns the value for the header of a packet that is about to go. */
static inline uint16_t mca_btl_ib_credits_tell(mca_btl_ib_credits_t *credits)
{
    return credits->told = credits->reposted;
}

/* False if the peer claims more than was sent. A ring packet can overtake a pure ACK, so an old
 * figure is no fault. */
static inline bool mca_btl_ib_credits_hear(mca_btl_ib_credits_t *credits, uint16_t reposted)
{
    int16_t gain = (int16_t) (reposted - credits->repaid);
    if (gain > (uint16_t) (credits->spent - credits->repaid)) {
        return false;
    }
    if (gain > 0) {
        credits->repaid += gain;
        credits->waking &= (int16_t) (credits->repaid - credits->wake_mark) < 0;
    }
    return true;
}

#endif

/* Exact credits for a link without an SRQ: no send ever finds the peer without a buffer.
 *
 * Every packet says how many receives its sender has reposted. Messages leave the last credit
 * alone, and a bare packet spends it only to hand credits back; so of two ends that have both
 * spent their last, one is about to get more, and no pattern of traffic deadlocks. */
#ifndef MCA_BTL_IB_CREDITS_H
#define MCA_BTL_IB_CREDITS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint16_t depth;          /* of the peer's receive queue; 0 if it has an SRQ */
    uint16_t spent, repaid;  /* our sends, and the peer's reposts that we know of */
    uint16_t reposted, told; /* our reposts, and those that the peer has been told of */
    uint16_t threshold;      /* so many untold reposts are worth a bare packet */
} mca_btl_ib_credits_t;

static inline mca_btl_ib_credits_t mca_btl_ib_credits_start(unsigned own_depth, unsigned peer_depth)
{
    return (mca_btl_ib_credits_t){.depth = peer_depth,
                                  .threshold = 0 != own_depth ? own_depth / 2 : UINT16_MAX};
}

static inline uint16_t mca_btl_ib_credits_left(const mca_btl_ib_credits_t *credits)
{
    return credits->depth + credits->repaid - credits->spent;
}

static inline bool mca_btl_ib_credits_allow_message(const mca_btl_ib_credits_t *credits)
{
    return 0 == credits->depth || mca_btl_ib_credits_left(credits) > 1;
}

static inline bool mca_btl_ib_credits_allow_bare(const mca_btl_ib_credits_t *credits)
{
    return mca_btl_ib_credits_allow_message(credits)
           || (1 == mca_btl_ib_credits_left(credits) && credits->reposted != credits->told);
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

/* False if the peer claims more than was sent. A ring packet can overtake a bare one, so an old
 * figure is no fault. */
static inline bool mca_btl_ib_credits_hear(mca_btl_ib_credits_t *credits, uint16_t reposted)
{
    int16_t gain = (int16_t) (reposted - credits->repaid);
    if (gain > (uint16_t) (credits->spent - credits->repaid)) {
        return false;
    }
    credits->repaid += gain > 0 ? gain : 0;
    return true;
}

#endif

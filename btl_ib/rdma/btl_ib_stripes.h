/* How one put or get is shared among rails. */
#ifndef MCA_BTL_IB_STRIPES_H
#define MCA_BTL_IB_STRIPES_H

#include <stddef.h>
#include <stdint.h>

/* Below this, a second request costs more than its half of the transfer saves. */
enum {
    BTL_IB_STRIPE_FROM = 64 << 10,
    BTL_IB_STRIPE_UNIT = 4096
};

/* Fills in each rail's bytes, in proportion to its speed. The first rail takes the remainder. */
static inline void mca_btl_ib_stripe(size_t size, const uint32_t *speeds, int rails, size_t *shares)
{
    uint64_t total = 0;
    for (int i = 0; i < rails; ++i) {
        total += speeds[i];
    }
    shares[0] = size;
    for (int i = 1; i < rails; ++i) {
        uint64_t units = size < BTL_IB_STRIPE_FROM ? 0 : size / BTL_IB_STRIPE_UNIT;
        shares[i]
            = (units / total * speeds[i] + units % total * speeds[i] / total) * BTL_IB_STRIPE_UNIT;
        shares[0] -= shares[i];
    }
}

#endif

/* Pinned areas that a target lends to the origin of a long accumulate. The origin puts its operand
 * there by RDMA, one half at a time, while the target applies the other half. */
#ifndef MCA_OSC_IB_LANDING_H
#define MCA_OSC_IB_LANDING_H

#include "osc_ib/osc_ib.h"

enum {
    OSC_IB_HALF_AREA = 256 << 10
};

/* The address is 0 if no area is free or can be pinned. */
mca_osc_ib_loan_t mca_osc_ib_lend_area(const mca_osc_ib_peer_t *origin);
/* NULL unless that origin has borrowed the area. With `returns`, the loan ends. */
const char *mca_osc_ib_landed_at(const mca_osc_ib_peer_t *origin, const mca_osc_ib_landed_t *landed,
                                 bool returns);
void mca_osc_ib_landing_close(void);

#endif

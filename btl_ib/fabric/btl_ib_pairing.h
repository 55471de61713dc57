/* Which of our addresses talks to which of a peer's. Both ends compute the same answer. */
#ifndef MCA_BTL_IB_PAIRING_H
#define MCA_BTL_IB_PAIRING_H

#include "btl_ib/fabric/btl_ib_address.h"

enum {
    BTL_IB_MAX_PATHS = BTL_IB_MAX_PORTS * BTL_IB_MAX_PORTS
};

typedef struct {
    uint8_t local, remote; /* indices into the two address lists */
} mca_btl_ib_path_t;

typedef struct {
    /* First the rails, which share no port, best first; then paths to fall back on. */
    mca_btl_ib_path_t *paths;
    const char *reason; /* why none pairs, if none does */
    uint16_t path_count;
    uint8_t rail_count;
    bool misconfigured; /* none pairs, though the two have one kind of network */
} mca_btl_ib_pairing_t;

/* Exactly one of the two ends passes `leading` as true. The caller sets `paths`, with room for
 * BTL_IB_MAX_PATHS. */
void mca_btl_ib_pair(const mca_btl_ib_address_t *local, int local_count,
                     const mca_btl_ib_address_t *remote, int remote_count, bool leading,
                     mca_btl_ib_pairing_t *pairing);

/* Why these two were paired. */
const char *mca_btl_ib_path_reason(const mca_btl_ib_address_t *a, const mca_btl_ib_address_t *b);

#endif

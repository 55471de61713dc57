/* One put, get or accumulate, while its call hands it on: to RDMA, or in packed pieces. */
#ifndef MCA_OSC_IB_TRANSFER_H
#define MCA_OSC_IB_TRANSFER_H

#include "osc_ib/osc_ib_request.h"

typedef struct {
    mca_osc_ib_peer_t *peer;
    mca_osc_ib_request_t *request; /* made only if it is needed */
    size_t size;                   /* of the packed data */
    size_t element;                /* an accumulate is cut only between elements */
    uint8_t op, type;
    bool fetches;
    /* The operand is unused by OSC_IB_READ, and the result unless it fetches. */
    mca_osc_ib_cursor_t target, operand, result;
} mca_osc_ib_transfer_t;

/* All of these run on an MPI thread, and may release the lock for a while. */

/* osc_ib_packed.c. Both take any access, and are done with the operand when they return. */
void mca_osc_ib_send_packed(mca_osc_ib_transfer_t *transfer);
/* For a peer whose memory this process shares. Returns an error class. */
int mca_osc_ib_apply_packed(mca_osc_ib_transfer_t *transfer);

/* osc_ib_rdma.c. Both return false, having moved nothing, if the access has to be packed. */
/* For a put or get. */
bool mca_osc_ib_start_rdma(mca_osc_ib_transfer_t *transfer, const mca_osc_ib_buffer_t *local,
                           const mca_osc_ib_buffer_t *target);
/* For an accumulate that fetches nothing. It is done with the operand when it returns. */
bool mca_osc_ib_accumulate_by_rdma(mca_osc_ib_transfer_t *transfer,
                                   const mca_osc_ib_buffer_t *operand);

#endif

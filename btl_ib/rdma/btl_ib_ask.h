/* Segments that go as messages, for the target to carry out: all those to a peer without a
 * connection, and atomics that the target's adapter cannot be asked for. */
#ifndef MCA_BTL_IB_ASK_H
#define MCA_BTL_IB_ASK_H

#include "btl_ib/messages/btl_ib_packet.h"
#include "btl_ib/rdma/btl_ib_segment.h"

/* A longer put or get is asked for piece by piece, so that the rest can go by RDMA once the peer
 * has a connection. */
enum {
    BTL_IB_LONGEST_ASK = 128 << 10
};

typedef struct {
    mca_btl_ib_segment_list_t segments; /* in the order of their requests */
    size_t bytes;
    uint32_t last_id;
} mca_btl_ib_asked_t;

/* Two pieces keep the path busy. */
static inline bool mca_btl_ib_may_ask(const mca_btl_ib_asked_t *asked)
{
    return asked->bytes < (size_t) 2 * BTL_IB_LONGEST_ASK;
}

void mca_btl_ib_ask(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_asked_t *asked,
                    mca_btl_ib_segment_t *segment);
/* Takes in a reply. False if it fits no request. */
bool mca_btl_ib_on_answer(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_asked_t *asked,
                          const mca_btl_ib_control_t *answer, const char *data, size_t size);
/* Sends data behind copies of `control`, whose address advances with it. The data must stay as it
 * is until the peer has it all. */
void mca_btl_ib_send_data(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_control_t control,
                          const char *data, size_t size);

#endif

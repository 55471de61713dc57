/* The numbering of the packets to and from one peer. The numbers belong to the peer and not to a
 * connection, which is what lets a new connection carry on where a lost one ended. */
#ifndef MCA_BTL_IB_SEQUENCE_H
#define MCA_BTL_IB_SEQUENCE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    /* Sending: acked <= delivered <= next. */
    uint32_t next;
    uint32_t delivered; /* as far as the adapter or the peer has said */
    uint32_t acked;     /* as far as the peer has said; only these packets are freed */
    /* Receiving: ack_sent <= expected. */
    uint32_t expected, ack_sent;
    uint32_t ack_every; /* so many unacknowledged packets are worth a pure ACK */
    bool ack_urged;
} mca_btl_ib_sequence_t;

/* The numbers wrap round. */
static inline bool mca_btl_ib_is_after(uint32_t a, uint32_t b)
{
    return (int32_t) (a - b) > 0;
}

static inline uint32_t mca_btl_ib_in_flight(const mca_btl_ib_sequence_t *sequence)
{
    return sequence->next - sequence->delivered;
}

static inline uint32_t mca_btl_ib_unacknowledged(const mca_btl_ib_sequence_t *sequence)
{
    return sequence->next - sequence->acked;
}

static inline bool mca_btl_ib_owes_ack(const mca_btl_ib_sequence_t *sequence)
{
    return sequence->ack_urged || sequence->expected != sequence->ack_sent;
}

#endif

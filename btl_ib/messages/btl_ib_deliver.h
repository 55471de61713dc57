/* From a received message to its handler. What the service thread receives for a handler that needs
 * an MPI thread is copied and held, in order, until the next MPI call. */
#ifndef MCA_BTL_IB_DELIVER_H
#define MCA_BTL_IB_DELIVER_H

#include "btl_ib/btl_ib_core.h"
#include "btl_ib/fabric/btl_ib_fabric.h"
#include "btl_ib/messages/btl_ib_packet.h"

/* The reasons why a message cannot go straight to its handler. */
enum {
    BTL_IB_ON_SERVICE_THREAD = 1 << 0,
    BTL_IB_HOLDING = 1 << 1,   /* older messages are held */
    BTL_IB_UNPACKING = 1 << 2, /* a handler has released the lock in the middle of a packet */
    BTL_IB_CLOSING = 1 << 3,   /* messages are dropped */
};

typedef struct {
    unsigned diverted; /* those reasons */
    size_t held_bytes;
    mca_btl_ib_handler_t *handlers[256];
} mca_btl_ib_delivery_t;

extern __attribute__((visibility("hidden"))) mca_btl_ib_delivery_t mca_btl_ib_delivery;

void mca_btl_ib_delivery_open(void);
/* Drops what is held, and all that arrives from now on. */
void mca_btl_ib_delivery_close(void);

void mca_btl_ib_divert(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_traffic_t *traffic, uint8_t tag,
                       char *message, size_t size);
void mca_btl_ib_deliver_packed(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_traffic_t *traffic,
                               char *parts, const char *end);
/* Whether the service thread would have to hold any of this packet's messages. */
bool mca_btl_ib_would_hold(mca_btl_ib_header_t *packet, size_t length);
/* On an MPI thread. Returns how many there were. */
int mca_btl_ib_deliver_held(void);
/* For the handlers of the core's own messages. Rejects one of the wrong size. */
bool mca_btl_ib_control_read(mca_btl_ib_endpoint_t *from, const void *message, size_t size,
                             mca_btl_ib_control_t *control);

BTL_IB_INLINE void mca_btl_ib_deliver(mca_btl_ib_endpoint_t *endpoint,
                                      mca_btl_ib_traffic_t *traffic, uint8_t tag, char *message,
                                      size_t size)
{
    ++traffic->receive_messages;
    traffic->receive_bytes += size;
    if (OPAL_LIKELY(0 == mca_btl_ib_delivery.diverted)) {
        mca_btl_ib_delivery.handlers[tag](endpoint, tag, message, size);
    } else {
        mca_btl_ib_divert(endpoint, traffic, tag, message, size);
    }
}

/* From here on pure ACKs are withheld, so each peer can send at most one more send window. */
static inline bool mca_btl_ib_holds_enough(void)
{
    return mca_btl_ib_delivery.held_bytes > 8 << 20;
}

/* From here on the service thread receives nothing, however many peers there are. */
static inline bool mca_btl_ib_holds_too_much(void)
{
    return mca_btl_ib_delivery.held_bytes > 64 << 20;
}

#endif

/* Messages that could not go at once. When room returns, they are packed and posted together. */
#ifndef MCA_BTL_IB_BACKLOG_H
#define MCA_BTL_IB_BACKLOG_H

#include "btl_ib/connect/btl_ib_connection.h"
#include "btl_ib/messages/btl_ib_buffer.h"

typedef struct {
    mca_btl_ib_buffer_queue_t waiting;
    size_t bytes;
} mca_btl_ib_backlog_t;

/* Sends one of the core's own messages. */
void mca_btl_ib_send_control(mca_btl_ib_endpoint_t *endpoint, uint8_t tag,
                             const mca_btl_ib_control_t *control);
/* Has new messages wait for the next flush, so that they can share a packet. */
void mca_btl_ib_cork(mca_btl_ib_endpoint_t *endpoint);
/* Posts what can be posted: the replay, waiting messages, and an ACK that is due. */
void mca_btl_ib_flush(mca_btl_ib_endpoint_t *endpoint);
/* For the completion of a send, which makes room. */
void mca_btl_ib_on_sent(mca_btl_ib_connection_t *connection, uint64_t wr_id);

/* Whether a message waits that is not BTL_IB_DISPENSABLE. */
bool mca_btl_ib_has_backlog(const mca_btl_ib_endpoint_t *endpoint);
/* Completes every waiting message as failed. */
void mca_btl_ib_backlog_cancel(mca_btl_ib_endpoint_t *endpoint);

#endif

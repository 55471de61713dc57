#include "btl_ib/messages/btl_ib_ack.h"

#include "btl_ib/messages/btl_ib_deliver.h"
#include "btl_ib/messages/btl_ib_endpoint.h"
#include "btl_ib/messages/btl_ib_flow.h"

static bool can_post(const mca_btl_ib_endpoint_t *endpoint)
{
    return NULL != endpoint->sender.qp && endpoint->sender.queue_room > 0;
}

static void post_pure_ack(mca_btl_ib_endpoint_t *endpoint, unsigned flags)
{
    bool wake = flags & BTL_IB_WAKE;
    mca_btl_ib_header_t header = {.flags = BTL_IB_PURE_ACK | flags};
    mca_btl_ib_put_ack(endpoint, &header);
    mca_btl_ib_work_t work = {.wr = {.sg_list = &work.sge,
                                     .num_sge = 1,
                                     .opcode = IBV_WR_SEND,
                                     .send_flags = wake ? IBV_SEND_SOLICITED : 0},
                              .sge = {.addr = (uintptr_t) &header, .length = sizeof(header)}};
    const mca_btl_ib_connection_t *connection = endpoint->sender.connection;
    const struct ibv_mr *page = connection->acks;
    if (NULL == page) {
        work.wr.send_flags |= IBV_SEND_INLINE;
    } else {
        /* The page holds more headers than the send queue does requests, so this one is free. */
        mca_btl_ib_header_t *place = page->addr;
        place += endpoint->credits.spent % (page->length / sizeof(header));
        *place = header;
        work.sge = (struct ibv_sge){(uintptr_t) place, sizeof(header), page->lkey};
    }
    ++endpoint->credits.spent;
    mca_btl_ib_post_unnumbered(
        endpoint, &work,
        mca_btl_ib_posted_through(&endpoint->connected->replay, &endpoint->sequence), wake);
}

void mca_btl_ib_send_ack(mca_btl_ib_endpoint_t *endpoint)
{
    /* Without ACKs, senders stop at the end of their send window. That needs no retries. */
    if (OPAL_UNLIKELY(mca_btl_ib_holds_enough())) {
        return;
    }
    if (endpoint->sender.by_datagram) {
        mca_btl_ib_flow_send_ack(endpoint);
    } else if (can_post(endpoint) && mca_btl_ib_credits_allow_ack(&endpoint->credits)) {
        post_pure_ack(endpoint, 0);
    }
}

static bool post_wake(mca_btl_ib_endpoint_t *endpoint, unsigned flags)
{
    if (!can_post(endpoint) || !mca_btl_ib_credits_take_wake(&endpoint->credits)) {
        return false;
    }
    post_pure_ack(endpoint, BTL_IB_WAKE | flags);
    return true;
}

bool mca_btl_ib_send_wake(mca_btl_ib_endpoint_t *endpoint)
{
    if (endpoint->sender.by_datagram) {
        mca_btl_ib_flow_ask(endpoint);
        return true;
    }
    return post_wake(endpoint, BTL_IB_ACK_NOW);
}

bool mca_btl_ib_send_fin(mca_btl_ib_endpoint_t *endpoint, bool is_leaving)
{
    return post_wake(endpoint, BTL_IB_FIN | (is_leaving ? BTL_IB_GOODBYE : 0));
}

/* An empty write needs no buffer and no key. Not every iWARP adapter takes one, so there a pure ACK
 * serves, as long as it leaves enough credits for messages. */
void mca_btl_ib_send_keepalive(mca_btl_ib_endpoint_t *endpoint)
{
    if (!can_post(endpoint) || endpoint->connected->replay.active) {
        return;
    }
    if (!endpoint->sender.connection->device->iwarp) {
        mca_btl_ib_work_t work = {.wr.opcode = IBV_WR_RDMA_WRITE};
        mca_btl_ib_post_unnumbered(endpoint, &work, endpoint->sequence.next, true);
    } else if (!mca_btl_ib_is_closing(endpoint)
               && mca_btl_ib_credits_left(&endpoint->credits) > endpoint->credits.depth / 4) {
        mca_btl_ib_send_ack(endpoint);
    }
}

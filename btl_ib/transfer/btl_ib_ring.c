/* Who gets a ring. Polling memory beats polling for a completion, but every ring slows idle
 * progress, so only the busiest few peers have one. A ring belongs to one link and ends with it. */
#include "btl_ib/fabric/btl_ib_pinning.h"
#include "btl_ib/transfer/btl_ib_endpoint.h"

#include <sys/param.h>

enum {
    PACKETS_TO_EARN = 16,
    EPOCH_PACKETS = 4096, /* from peers without a ring, between reviews of those with one */
    LEAST_INLINE = 48,    /* a short record; a write that the adapter must fetch gains little */
};

static mca_btl_ib_transfer_t *const transfer = &mca_btl_ib_transfer;
static uint32_t ringless_packets;

/* The same at both ends. Offers are replayed like any message, and an old link's is void. */
static uint32_t link_id(const mca_btl_ib_link_t *link, bool ours)
{
    return link->attempt << 1 | (link->dialled == ours);
}

BTL_IB_COLD static void offer(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_pipe_t *pipe = endpoint->pipe;
    if (!mca_btl_ib_may_pin((uint64_t) BTL_IB_WINDOW * BTL_IB_SHORT_SLOT)) {
        return;
    }
    bool checked = !mca_btl_ib_may_pin((uint64_t) BTL_IB_WINDOW * BTL_IB_LONG_SLOT)
                   || !mca_btl_ib_qp_places_in_order(&pipe->link->qp);
    size_t slot_size = mca_btl_ib_ring_slot_size(checked);
    mca_btl_ib_cause_t ignored; /* sends still work */
    pipe->ring = mca_btl_ib_pin_new(pipe->port->device, BTL_IB_WINDOW * slot_size,
                                    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, &ignored);
    if (NULL == pipe->ring) {
        return;
    }
    endpoint->ring = (char *) pipe->ring->addr + slot_size;
    endpoint->own_slot_size = slot_size;
    endpoint->ring_pipe = pipe;
    endpoint->ring_recalled = false;
    endpoint->ring_mark = endpoint->expected - EPOCH_PACKETS; /* safe from the next review */
    endpoint->own_ring_checked = checked;
    for (uint32_t slot = 0; slot < BTL_IB_WINDOW; ++slot) {
        *mca_btl_ib_ring_seq(endpoint, slot) = endpoint->expected - 1;
    }
    transfer->ringed[transfer->ring_count++] = endpoint;
    mca_btl_ib_explain("polling a ring for rank %u, %s", endpoint->peer->name.vpid,
                       checked ? "with checksums" : "filled in order");
    mca_btl_ib_send_control(endpoint, &(mca_btl_ib_control_t){.kind = BTL_IB_RING_OFFER,
                                                              .checked = checked,
                                                              .id = link_id(pipe->link, true),
                                                              .address = (uintptr_t) endpoint->ring,
                                                              .rkeys = {pipe->ring->rkey}});
}

/* Recalls the quietest ring if the challenger has been several times as busy. */
BTL_IB_COLD static void review(const mca_btl_ib_endpoint_t *challenger)
{
    mca_btl_ib_endpoint_t *quietest = NULL;
    uint32_t fewest = challenger->heat / 4;
    for (int i = 0; i < transfer->ring_count; ++i) {
        mca_btl_ib_endpoint_t *holder = transfer->ringed[i];
        uint32_t packets = holder->expected - holder->ring_mark;
        holder->ring_mark = holder->expected;
        if (packets < fewest && !holder->ring_recalled && holder->ring_pipe == holder->pipe) {
            fewest = packets;
            quietest = holder;
        }
    }
    if (NULL != quietest) {
        quietest->ring_recalled = true;
        mca_btl_ib_send_control(quietest,
                                &(mca_btl_ib_control_t){.kind = BTL_IB_RING_RECALL,
                                                        .id = link_id(quietest->pipe->link, true)});
    }
}

void mca_btl_ib_ring_consider(mca_btl_ib_endpoint_t *endpoint)
{
    uint32_t epoch = ringless_packets++ / EPOCH_PACKETS;
    endpoint->heat = epoch == endpoint->heat_epoch ? endpoint->heat + 1 : 1;
    endpoint->heat_epoch = epoch;
    if (NULL == endpoint->qp || endpoint->max_inline < LEAST_INLINE || transfer->closing) {
        return;
    }
    if (transfer->ring_count < mca_btl_ib_settings.max_rings) {
        if (0 == endpoint->heat % PACKETS_TO_EARN) {
            offer(endpoint);
        }
    } else if (0 == ringless_packets % EPOCH_PACKETS) {
        review(endpoint);
    }
}

void mca_btl_ib_ring_stop_polling(mca_btl_ib_endpoint_t *endpoint)
{
    for (int i = 0; i < transfer->ring_count; ++i) {
        if (endpoint == transfer->ringed[i]) {
            transfer->ringed[i] = transfer->ringed[--transfer->ring_count];
        }
    }
    endpoint->ring = NULL;
    endpoint->ring_pipe = NULL;
}

static void take_offer(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_control_t *offer)
{
    int trailer = (int) mca_btl_ib_ring_record_size(0, offer->checked);
    endpoint->ring_checked = offer->checked;
    endpoint->ring_slot_size = mca_btl_ib_ring_slot_size(offer->checked);
    endpoint->ring_limit = endpoint->ring_slot_size - trailer;
    endpoint->ring_address = offer->address;
    endpoint->ring_rkey = offer->rkeys[0];
    if (NULL == endpoint->drafts
        && NULL == (endpoint->drafts = malloc(sizeof(*endpoint->drafts)))) {
        return; /* frags still work */
    }
    /* Drafts are not pinned, so they go inline. */
    endpoint->draft_limit = MAX(MIN(endpoint->max_inline, BTL_IB_SHORT_SLOT) / 8 * 8 - trailer, 0);
    mca_btl_ib_request_t *request = &endpoint->drafts->request;
    *request = (mca_btl_ib_request_t){.wr = {.wr_id = BTL_IB_WORK_SEND,
                                             .sg_list = &request->sge,
                                             .num_sge = 1,
                                             .opcode = IBV_WR_RDMA_WRITE,
                                             .send_flags = IBV_SEND_INLINE,
                                             .wr.rdma.rkey = endpoint->ring_rkey}};
}

void mca_btl_ib_ring_on_control(mca_btl_ib_endpoint_t *endpoint,
                                const mca_btl_ib_control_t *control)
{
    mca_btl_ib_pipe_t *pipe = endpoint->pipe;
    bool ours = BTL_IB_RING_RETURN == control->kind;
    if (NULL == pipe || control->id != link_id(pipe->link, ours)) {
        return;
    }
    if (BTL_IB_RING_OFFER == control->kind) {
        take_offer(endpoint, control);
    } else if (BTL_IB_RING_RECALL == control->kind) {
        endpoint->ring_limit = endpoint->draft_limit = 0;
        mca_btl_ib_send_control(
            endpoint, &(mca_btl_ib_control_t){.kind = BTL_IB_RING_RETURN, .id = control->id});
    } else if (pipe == endpoint->ring_pipe) {
        /* This came as a send, after the last write. */
        mca_btl_ib_explain("took back the ring of rank %u", endpoint->peer->name.vpid);
        mca_btl_ib_ring_stop_polling(endpoint);
        mca_btl_ib_unpin_and_free(pipe->ring);
        pipe->ring = NULL;
    }
}

#include "btl_ib/messages/btl_ib_ud_receive.h"

#include "btl_ib/connect/btl_ib_async.h"
#include "btl_ib/connect/btl_ib_events.h"
#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/messages/btl_ib_deliver.h"
#include "btl_ib/messages/btl_ib_endpoint.h"
#include "btl_ib/messages/btl_ib_flow.h"
#include "btl_ib/messages/btl_ib_receive.h"

enum {
    POLL_BATCH = 16
};

static mca_btl_ib_traffic_t *traffic_of(const mca_btl_ib_ud_arrival_t *arrival)
{
    return &mca_btl_ib_port_of(arrival->qp->address)->traffic;
}

/* NULL for a stranger, as from an earlier job that had the same queue pair number. */
static mca_btl_ib_endpoint_t *sender_of(const mca_btl_ib_ud_header_t *header)
{
    const opal_process_name_t name = {header->jobid, header->vpid};
    mca_btl_ib_peer_t *peer;
    if (OPAL_LIKELY(mca_btl_ib_listeners.token == header->token)) {
        if (NULL == (peer = mca_btl_ib_peer_get(name))) {
            mca_btl_ib_fault_of_malloc();
            return NULL;
        }
    } else if (NULL == (peer = mca_btl_ib_peer_find(name)) || !mca_btl_ib_has_record(peer)
               || peer->token != header->token) {
        mca_btl_ib_explain("turned away a datagram from outside this job");
        return NULL;
    }
    peer->buffer_size = header->buffer_size;
    return mca_btl_ib_endpoint_of(peer);
}

/* A rank that holds enough still takes what its service thread can serve, such as puts. */
static bool takes(void *packet, size_t length)
{
    return OPAL_LIKELY(!mca_btl_ib_holds_enough()) || !mca_btl_ib_would_hold(packet, length);
}

/* A handler may release the lock, after which the flow may be gone. */
static void deliver(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_ud_arrival_t *arrival,
                    void *packet)
{
    if (OPAL_UNLIKELY(0 == (arrival->header->at.seq + 1) % BTL_IB_PACKETS_TO_CONNECT)) {
        mca_btl_ib_announce_peer(endpoint->peer);
    }
    mca_btl_ib_receive_packet(endpoint, traffic_of(arrival), packet, arrival->header->length);
}

/* The fragment may overlap what is here, since another path can have another MTU. */
static void reassemble(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_ud_arrival_t *arrival)
{
    mca_btl_ib_flow_t *flow = endpoint->flow;
    const mca_btl_ib_ud_header_t *header = arrival->header;
    if (0 == mca_btl_ib_flow_received(endpoint).offset) {
        free(flow->partial);
        flow->partial_length = header->length;
        flow->partial_end = header->at;
        if (NULL == (flow->partial = malloc(header->length))) {
            mca_btl_ib_fault_of_malloc();
            return;
        }
    } else if (header->length != flow->partial_length) {
        mca_btl_ib_reject(endpoint, "fragments that disagree on their packet's length");
        return;
    }
    char *packet = flow->partial;
    mca_btl_ib_copy(packet + header->at.offset, (const char *) (header + 1), arrival->size);
    traffic_of(arrival)->copied_bytes += arrival->size;
    const mca_btl_ib_place_t end = {header->at.seq, header->at.offset + arrival->size};
    if (end.offset < header->length) {
        flow->partial_end = end;
    } else if (takes(packet, header->length)) {
        flow->partial = NULL;
        deliver(endpoint, arrival, packet);
        free(packet);
    }
}

/* For a fragment, or a question. */
static void on_fragment(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_ud_arrival_t *arrival)
{
    mca_btl_ib_flow_t *flow = endpoint->flow;
    mca_btl_ib_ud_header_t *header = arrival->header;
    mca_btl_ib_place_t have = mca_btl_ib_flow_received(endpoint);
    const mca_btl_ib_place_t end = {header->at.seq, header->at.offset + arrival->size};
    bool asks = header->flags & BTL_IB_UD_ASK;
    unsigned flags = mca_btl_ib_holds_enough() ? BTL_IB_UD_BUSY : 0;
    if (OPAL_UNLIKELY(mca_btl_ib_place_is_after(header->at, have))) {
        /* The rest of the sender's window will be beyond the same gap. If this rank has made the
         * gap itself, the sender should not hurry to fill it. */
        if (0 == flags || 0 == arrival->size) {
            flags |= BTL_IB_UD_GAP;
            asks |= header->round != flow->gap_round;
            flow->gap_round = header->round;
        }
    } else if (OPAL_LIKELY(end.seq == have.seq && end.offset > have.offset)) {
        flow->gap_round = -1;
        if (arrival->size < header->length) {
            reassemble(endpoint, arrival);
        } else if (takes(header + 1, header->length)) {
            deliver(endpoint, arrival, header + 1);
        }
    }
    if (asks) {
        mca_btl_ib_flow_reply(endpoint, arrival, flags);
    }
}

static void on_goodbye(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_ud_arrival_t *arrival)
{
    if (!endpoint->peer->gone && (arrival->header->flags & BTL_IB_UD_GOODBYE)) {
        mca_btl_ib_peer_left(endpoint->peer);
    }
    if (!(arrival->header->flags & BTL_IB_UD_REPLY)) {
        mca_btl_ib_flow_reply(endpoint, arrival, 0);
    }
}

static void on_datagram(const mca_btl_ib_ud_arrival_t *arrival)
{
    const mca_btl_ib_ud_header_t *header = arrival->header;
    mca_btl_ib_endpoint_t *endpoint = sender_of(header);
    if (OPAL_UNLIKELY(NULL == endpoint)) {
        return;
    }
    if (OPAL_UNLIKELY(endpoint->peer->gone || (header->flags & BTL_IB_UD_GOODBYE)
                      || mca_btl_ib_listeners.leaving)) {
        on_goodbye(endpoint, arrival);
        return;
    }
    if (OPAL_UNLIKELY(NULL == mca_btl_ib_flow_of(endpoint))) {
        return;
    }
    mca_btl_ib_flow_hear(endpoint, arrival);
    if (OPAL_UNLIKELY(!endpoint->sender.by_datagram)) {
        (void) mca_btl_ib_use_datagrams(endpoint);
    }
    if (arrival->size > 0 || (header->flags & BTL_IB_UD_ASK)) {
        on_fragment(endpoint, arrival);
    }
    mca_btl_ib_flush(endpoint);
}

/* After a datagram it returns at once, unless they come in a burst. */
static int poll_queue(mca_btl_ib_ud_qp_t *qp)
{
    union {
        mca_btl_ib_ud_header_t header;
        char bytes[BTL_IB_LONGEST_DATAGRAM];
    } copy;
    mca_btl_ib_ud_arrival_t arrival = {.header = &copy.header, .qp = qp};
    int count = 0;
    for (uint32_t size; count < (qp->burst > 1 ? POLL_BATCH : 1)
                        && mca_btl_ib_ud_receive(qp, copy.bytes, &size, &arrival.remote_number);
         ++count) {
        ++traffic_of(&arrival)->completions;
        if (mca_btl_ib_ud_header_is_sound(&copy.header, size, mca_btl_ib_settings.buffer_size)) {
            arrival.size = size - sizeof(copy.header);
            traffic_of(&arrival)->copied_bytes += arrival.size;
            on_datagram(&arrival);
        } else {
            mca_btl_ib_explain("turned away a datagram that makes no sense");
        }
    }
    if (OPAL_UNLIKELY(qp->has_failed)) {
        mca_btl_ib_lose_device(mca_btl_ib_port_of(qp->address)->device,
                               "its UD queue pair cannot be restarted");
    }
    return count;
}

int mca_btl_ib_poll_datagrams(unsigned addresses)
{
    int count = 0;
    for (; 0 != addresses; addresses &= addresses - 1) {
        count += poll_queue(&mca_btl_ib_ud_qps.at[__builtin_ctz(addresses)]);
    }
    return count;
}

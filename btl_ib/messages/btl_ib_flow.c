#include "btl_ib/messages/btl_ib_flow.h"

#include "btl_ib/base/btl_ib_watchdog.h"
#include "btl_ib/connect/btl_ib_budget.h"
#include "btl_ib/connect/btl_ib_events.h"
#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/connect/btl_ib_liveness.h"
#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/messages/btl_ib_endpoint.h"
#include "btl_ib/queues/btl_ib_handles.h"

#include <errno.h>
#include <sys/param.h>

/* How long an ACK may take that was asked for, and one that a peer's service thread may send. */
#define REPLY_TIME       BTL_IB_MS
#define DELAYED_ACK_TIME (3 * BTL_IB_WATCHDOG_PERIOD / 2)
#define LONGEST_PAUSE    (400 * BTL_IB_MS)
/* After so much silence other paths are tried, and then a connection. */
#define PATH_TIME   (250 * BTL_IB_MS)
#define SILENT_TIME BTL_IB_SECOND

enum {
    MOST_BACKOFF = 9
};

/* Routes */

static mca_btl_ib_ud_route_t route_to(mca_btl_ib_ud_qp_t *qp, const mca_btl_ib_address_t *remote,
                                      uint32_t number)
{
    uint32_t mtu = 128U << MIN(qp->address->wire.mtu, remote->mtu);
    return (mca_btl_ib_ud_route_t){qp, mca_btl_ib_handle_for(qp->address, remote), number,
                                   mtu - sizeof(mca_btl_ib_ud_header_t)};
}

static mca_btl_ib_ud_route_t route_back(const mca_btl_ib_ud_arrival_t *arrival)
{
    const mca_btl_ib_ud_header_t *header = arrival->header;
    mca_btl_ib_address_t sender
        = {.lid = header->lid,
           .fabric = arrival->qp->address->wire.fabric,
           .flags = header->flags & BTL_IB_UD_GRH ? BTL_IB_ADDRESS_NEEDS_GRH : 0,
           .mtu = header->mtu};
    memcpy(sender.gid, header->gid, sizeof(sender.gid));
    return route_to(arrival->qp, &sender, arrival->remote_number);
}

static void set_route(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_ud_route_t route, int path)
{
    endpoint->flow->route = route;
    endpoint->flow->path = path;
    endpoint->flow->error = NULL == route.handle ? errno : 0;
    if (endpoint->sender.by_datagram) {
        endpoint->sender.traffic = &mca_btl_ib_port_of(route.qp->address)->traffic;
    }
}

static void choose_route(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_peer_t *peer = endpoint->peer;
    int index = mca_btl_ib_choose_datagram_path(peer);
    if (index >= 0 && (index != endpoint->flow->path || NULL == endpoint->flow->route.handle)) {
        mca_btl_ib_path_t path = peer->host->pairing.paths[index];
        set_route(endpoint,
                  route_to(&mca_btl_ib_ud_qps.at[path.local], &peer->host->addresses[path.remote],
                           mca_btl_ib_numbers_of(peer)[path.remote].ud),
                  index);
    }
}

static void start_afresh(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_flow_t *flow = endpoint->flow;
    flow->acked = flow->cursor = flow->highest = (mca_btl_ib_place_t){endpoint->sequence.acked, 0};
    flow->silent_since = 0;
    flow->is_silent = flow->has_timed_out = flow->awaits_reply = false;
}

mca_btl_ib_flow_t *mca_btl_ib_flow_of(mca_btl_ib_endpoint_t *endpoint)
{
    if (OPAL_LIKELY(NULL != endpoint->flow)) {
        return endpoint->flow;
    }
    if (NULL == (endpoint->flow = malloc(sizeof(*endpoint->flow)))) {
        mca_btl_ib_fault_of_malloc();
        return NULL;
    }
    *endpoint->flow = (mca_btl_ib_flow_t){.path = -1, .gap_round = -1};
    start_afresh(endpoint);
    choose_route(endpoint);
    mca_btl_ib_start_timers(endpoint);
    mca_btl_ib_note_contact(endpoint->peer);
    return endpoint->flow;
}

static void free_flow(mca_btl_ib_endpoint_t *endpoint)
{
    if (NULL != endpoint->flow) {
        free(endpoint->flow->partial);
        free(endpoint->flow);
        endpoint->flow = NULL;
    }
}

bool mca_btl_ib_use_datagrams(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_sender_t *sender = &endpoint->sender;
    mca_btl_ib_peer_t *peer = endpoint->peer;
    if (sender->by_datagram || NULL != sender->connection || peer->gone) {
        return sender->by_datagram;
    }
    int path = mca_btl_ib_choose_datagram_path(peer);
    const mca_btl_ib_ud_qp_t *qp = NULL != endpoint->flow ? endpoint->flow->route.qp : NULL;
    if (NULL == qp && path < 0) {
        return false;
    }
    qp = NULL != qp ? qp : &mca_btl_ib_ud_qps.at[peer->host->pairing.paths[path].local];
    sender->by_datagram = true;
    sender->clear = NULL == endpoint->backlog.waiting.head;
    sender->queue_room = 1; /* the window of datagrams is the only limit */
    sender->traffic = &mca_btl_ib_port_of(qp->address)->traffic;
    endpoint->credits = mca_btl_ib_credits_start(0, 0);
    endpoint->sequence.delivered = endpoint->sequence.acked;
    if (NULL != endpoint->flow) {
        start_afresh(endpoint);
    }
    return true;
}

void mca_btl_ib_stop_datagrams(mca_btl_ib_endpoint_t *endpoint)
{
    endpoint->sender.by_datagram = false;
    mca_btl_ib_block(endpoint);
    free_flow(endpoint);
}

/* Sending */

mca_btl_ib_place_t mca_btl_ib_flow_received(const mca_btl_ib_endpoint_t *endpoint)
{
    const mca_btl_ib_flow_t *flow = endpoint->flow;
    uint32_t expected = endpoint->sequence.expected;
    return NULL != flow && NULL != flow->partial && expected == flow->partial_end.seq
               ? flow->partial_end
               : (mca_btl_ib_place_t){expected, 0};
}

/* Fills in all but the fields of a fragment. NULL if nothing can be sent just now. */
BTL_IB_INLINE mca_btl_ib_ud_header_t *begin(mca_btl_ib_endpoint_t *endpoint,
                                            const mca_btl_ib_ud_route_t *route, unsigned flags)
{
    const mca_btl_ib_peer_t *peer = endpoint->peer;
    mca_btl_ib_ud_header_t *header
        = NULL != route->handle ? mca_btl_ib_ud_reserve(route->qp) : NULL;
    if (OPAL_UNLIKELY(NULL == header)) {
        return NULL;
    }
    const mca_btl_ib_address_t *ours = &route->qp->address->wire;
    flags |= ours->flags & BTL_IB_ADDRESS_NEEDS_GRH ? BTL_IB_UD_GRH : 0;
    flags |= mca_btl_ib_listeners.leaving || peer->gone ? BTL_IB_UD_GOODBYE : 0;
    flags |= mca_btl_ib_has_room_for(peer) ? BTL_IB_UD_ROOM : 0;
    flags |= peer == mca_btl_ib_budget.promised ? BTL_IB_UD_KEPT : 0;
    *header = (mca_btl_ib_ud_header_t){
        .version = BTL_IB_WIRE_VERSION,
        .flags = flags,
        .address = route->qp - mca_btl_ib_ud_qps.at,
        .mtu = ours->mtu,
        .lid = ours->lid,
        .token = mca_btl_ib_has_record(peer) ? peer->token : mca_btl_ib_listeners.token,
        .jobid = OPAL_PROC_MY_NAME.jobid,
        .vpid = OPAL_PROC_MY_NAME.vpid,
        .buffer_size = mca_btl_ib_settings.buffer_size,
        .ack = mca_btl_ib_flow_received(endpoint)};
    memcpy(header->gid, ours->gid, sizeof(header->gid));
    endpoint->sequence.ack_sent = endpoint->sequence.expected;
    endpoint->sequence.ack_urged = false;
    return header;
}

BTL_IB_INLINE void post(const mca_btl_ib_ud_route_t *route, uint32_t size, bool wakes)
{
    mca_btl_ib_traffic_t *traffic = &mca_btl_ib_port_of(route->qp->address)->traffic;
    ++traffic->work_requests;
    ++traffic->datagrams;
    mca_btl_ib_ud_post(route->qp, route->handle, route->remote_number,
                       sizeof(mca_btl_ib_ud_header_t) + size, wakes);
}

BTL_IB_INLINE bool send_fragment(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_buffer_t *buffer,
                                 bool asks)
{
    mca_btl_ib_flow_t *flow = endpoint->flow;
    mca_btl_ib_ud_header_t *header = begin(endpoint, &flow->route, asks ? BTL_IB_UD_ASK : 0);
    if (OPAL_UNLIKELY(NULL == header)) {
        flow->has_asked = true; /* so that the timer comes back soon */
        return false;
    }
    uint32_t offset = flow->cursor.offset;
    uint32_t size = MIN(buffer->length - offset, flow->route.longest_fragment);
    header->round = flow->round;
    header->length = buffer->length;
    header->at = flow->cursor;
    mca_btl_ib_copy((char *) (header + 1), (const char *) mca_btl_ib_header_of(buffer) + offset,
                    size);
    post(&flow->route, size, false);
    flow->has_asked |= asks;
    flow->cursor = offset + size < buffer->length ? (mca_btl_ib_place_t){buffer->seq, offset + size}
                                                  : (mca_btl_ib_place_t){buffer->seq + 1, 0};
    endpoint->sender.traffic->copied_bytes += size;
    if (OPAL_LIKELY(mca_btl_ib_place_is_after(flow->cursor, flow->highest))) {
        flow->highest = flow->cursor;
    } else {
        ++endpoint->sender.traffic->retransmissions;
    }
    return true;
}

static void note_progress(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_place_t acked)
{
    mca_btl_ib_flow_t *flow = endpoint->flow;
    flow->acked = acked;
    if (mca_btl_ib_place_is_after(acked, flow->cursor)) {
        flow->cursor = acked;
    }
    flow->has_asked &= acked.seq != endpoint->sequence.next;
    flow->silent_since = 0;
    flow->is_silent = flow->has_timed_out = false;
    endpoint->ud.backoff /= 2;
    endpoint->ud.window += endpoint->ud.window < BTL_IB_WIDEST_UD_WINDOW;
    endpoint->ud.is_lossy &= endpoint->ud.window < BTL_IB_WIDEST_UD_WINDOW;
}

/* An ACK can also come by a connection that has just been made, or lost. */
BTL_IB_INLINE void catch_up(mca_btl_ib_endpoint_t *endpoint)
{
    if (OPAL_UNLIKELY(mca_btl_ib_is_after(endpoint->sequence.acked, endpoint->flow->acked.seq))) {
        note_progress(endpoint, (mca_btl_ib_place_t){endpoint->sequence.acked, 0});
    }
}

void mca_btl_ib_flow_transmit(mca_btl_ib_endpoint_t *endpoint)
{
    const mca_btl_ib_buffer_t *buffer = endpoint->sender.retained.head;
    mca_btl_ib_flow_t *flow = NULL != buffer ? mca_btl_ib_flow_of(endpoint) : NULL;
    if (NULL == flow || NULL == flow->route.qp || endpoint->sequence.next == flow->cursor.seq) {
        return;
    }
    catch_up(endpoint);
    mca_btl_ib_watchdog_start();
    unsigned window = endpoint->ud.window, out = 0, packets = 0;
    for (uint32_t from = flow->acked.offset; NULL != buffer; buffer = buffer->next, from = 0) {
        uint32_t sent = buffer->seq == flow->cursor.seq ? flow->cursor.offset : buffer->length;
        out += sent > from ? howmany(sent - from, flow->route.longest_fragment) : 0;
        ++packets;
        /* It asks half-way to either limit, so that the reply comes before it has to stop. */
        for (; buffer->seq == flow->cursor.seq; ++out) {
            bool is_last = buffer->length - flow->cursor.offset <= flow->route.longest_fragment;
            bool asks = out + 1 == window || out + 1 == window / 2
                        || (is_last && 0 == packets % (BTL_IB_IN_FLIGHT / 2));
            if (out >= window || !send_fragment(endpoint, buffer, asks)) {
                flow->has_asked = true;
                return;
            }
        }
    }
}

void mca_btl_ib_flow_add(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_buffer_t *buffer)
{
    mca_btl_ib_header_t *header = mca_btl_ib_header_of(buffer);
    buffer->seq = endpoint->sequence.next++;
    header->seq = (uint16_t) buffer->seq;
    header->ack = header->reposted = 0;
    mca_btl_ib_buffer_push(&endpoint->sender.retained, buffer);
    if (OPAL_UNLIKELY(0 == endpoint->sequence.next % BTL_IB_PACKETS_TO_CONNECT)) {
        mca_btl_ib_announce_peer(endpoint->peer);
    }
}

void mca_btl_ib_flow_send_ack(mca_btl_ib_endpoint_t *endpoint)
{
    const mca_btl_ib_flow_t *flow = mca_btl_ib_flow_of(endpoint);
    if (NULL == flow || NULL == begin(endpoint, &flow->route, 0)) {
        /* The peer will ask, and its question brings a way back. */
        endpoint->sequence.ack_sent = endpoint->sequence.expected;
        endpoint->sequence.ack_urged = false;
        return;
    }
    post(&flow->route, 0, false);
}

static void send_question(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_flow_t *flow = endpoint->flow;
    mca_btl_ib_ud_header_t *header = begin(endpoint, &flow->route, BTL_IB_UD_ASK);
    flow->has_asked = true;
    flow->asked_at = mca_btl_ib_now();
    if (NULL != header) {
        header->round = flow->round;
        header->at = flow->cursor;
        post(&flow->route, 0, true);
    }
}

void mca_btl_ib_flow_ask(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_flow_t *flow = mca_btl_ib_flow_of(endpoint);
    if (NULL != flow) {
        flow->awaits_reply = true;
        send_question(endpoint);
        mca_btl_ib_watchdog_start();
    }
}

void mca_btl_ib_flow_reply(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_ud_arrival_t *arrival,
                           unsigned flags)
{
    const mca_btl_ib_ud_route_t route = route_back(arrival);
    mca_btl_ib_ud_header_t *header = begin(endpoint, &route, BTL_IB_UD_REPLY | flags);
    if (NULL != header) {
        header->round = arrival->header->round;
        post(&route, 0, false);
    }
}

/* What the peer says */

static bool was_sent(const mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_place_t place)
{
    if (0 == place.offset) {
        return !mca_btl_ib_is_after(place.seq, endpoint->sequence.next);
    }
    const mca_btl_ib_buffer_t *buffer = endpoint->sender.retained.head;
    while (NULL != buffer && place.seq != buffer->seq) {
        buffer = buffer->next;
    }
    return NULL != buffer && place.offset < buffer->length;
}

static void on_reply(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_ud_arrival_t *arrival)
{
    mca_btl_ib_flow_t *flow = endpoint->flow;
    mca_btl_ib_peer_t *peer = endpoint->peer;
    const mca_btl_ib_ud_header_t *header = arrival->header;
    if (OPAL_UNLIKELY(0 != peer->silent_paths)) {
        int path = mca_btl_ib_path_index(
            peer, (mca_btl_ib_path_t){arrival->qp - mca_btl_ib_ud_qps.at, header->address});
        peer->silent_paths &= path >= 0 ? ~(1U << path) : ~0U;
        choose_route(endpoint);
    }
    /* A path may carry questions and yet lose long datagrams, so other replies end no silence. */
    if ((header->flags & BTL_IB_UD_BUSY) || 0 == mca_btl_ib_unacknowledged(&endpoint->sequence)) {
        flow->silent_since = 0;
        flow->is_silent = flow->has_timed_out = false;
    }
    flow->awaits_reply &= mca_btl_ib_listeners.leaving;
    if ((header->flags & BTL_IB_UD_GAP) && header->round == flow->round
        && mca_btl_ib_place_is_after(flow->cursor, flow->acked)) {
        ++flow->round;
        flow->cursor = flow->acked;
        endpoint->ud.window = MAX(endpoint->ud.window / 2, 1);
        endpoint->ud.is_lossy = true;
    }
}

void mca_btl_ib_flow_hear(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_ud_arrival_t *arrival)
{
    mca_btl_ib_flow_t *flow = endpoint->flow;
    mca_btl_ib_place_t ack = arrival->header->ack;
    endpoint->ud.peer_has_room = arrival->header->flags & BTL_IB_UD_ROOM;
    endpoint->ud.peer_keeps_room = arrival->header->flags & BTL_IB_UD_KEPT;
    if (OPAL_UNLIKELY(flow->path < 0)) {
        set_route(endpoint, route_back(arrival), -1);
    }
    if (!endpoint->sender.by_datagram) {
        ack.offset = 0; /* a connection sends whole packets */
    }
    catch_up(endpoint);
    if (mca_btl_ib_place_is_after(ack, flow->acked)) {
        if (OPAL_UNLIKELY(!was_sent(endpoint, ack))) {
            mca_btl_ib_reject(endpoint, "an acknowledgement of what was never sent");
            return;
        }
        mca_btl_ib_take_ack(endpoint, ack.seq);
        note_progress(endpoint, ack);
    }
    if (arrival->header->flags & BTL_IB_UD_REPLY) {
        on_reply(endpoint, arrival);
    }
}

/* The timer */

/* Up to half as long again, so that many senders to one receiver do not keep in step. */
static mca_btl_ib_time_t pause_of(const mca_btl_ib_endpoint_t *endpoint)
{
    const mca_btl_ib_flow_t *flow = endpoint->flow;
    /* Soon after one loss, silence more likely means another than a delayed ACK. */
    bool is_due = flow->has_asked || endpoint->ud.is_lossy;
    mca_btl_ib_time_t pause
        = MAX(REPLY_TIME << endpoint->ud.backoff, is_due ? REPLY_TIME : DELAYED_ACK_TIME);
    pause = MIN(pause, LONGEST_PAUSE);
    return pause + pause * ((uint32_t) flow->asked_at * 2654435761U >> 24) / 512;
}

static void on_silence(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_time_t now)
{
    mca_btl_ib_flow_t *flow = endpoint->flow;
    mca_btl_ib_peer_t *peer = endpoint->peer;
    if (!peer->looked_up) {
        flow->silent_since = now; /* without its record, there is no asking whether it is stopped */
    }
    mca_btl_ib_time_t silence = now - flow->silent_since;
    if (flow->path >= 0
        && (NULL == flow->route.handle
            || (silence >= PATH_TIME && !mca_btl_ib_peer_is_stopped(peer)))) {
        peer->silent_paths |= 1U << flow->path;
    }
    choose_route(endpoint);
    flow->is_silent = silence >= MIN(SILENT_TIME, mca_btl_ib_timeout() / 4);
    flow->has_timed_out = mca_btl_ib_has_timed_out(peer, flow->silent_since, mca_btl_ib_timeout());
    if (flow->is_silent) {
        flow->has_tried_connecting = false;
        mca_btl_ib_announce_peer(peer);
    }
    endpoint->ud.backoff += endpoint->ud.backoff < MOST_BACKOFF;
    send_question(endpoint);
}

bool mca_btl_ib_flow_run_timer(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_flow_t *flow = endpoint->flow;
    mca_btl_ib_peer_t *peer = endpoint->peer;
    catch_up(endpoint);
    if (endpoint->sender.by_datagram && !peer->has_fault
        && (flow->awaits_reply || endpoint->ud.is_owed_answers
            || 0 != mca_btl_ib_unacknowledged(&endpoint->sequence))) {
        mca_btl_ib_time_t now = mca_btl_ib_now();
        if (0 == flow->silent_since) {
            flow->silent_since = flow->asked_at = now;
        } else if (now - flow->asked_at >= pause_of(endpoint)) {
            on_silence(endpoint, now);
        }
        return true;
    }
    /* Without the peer's record, only the flow knows the way back. */
    bool is_needed = 0 != mca_btl_ib_flow_received(endpoint).offset
                     || (endpoint->sender.by_datagram
                         && (flow->path < 0 || mca_btl_ib_owes_ack(&endpoint->sequence)));
    if (flow->path < 0) {
        choose_route(endpoint);
    }
    if (!is_needed) {
        free_flow(endpoint);
        if (NULL != endpoint->rdma || NULL != peer->lanes) {
            mca_btl_ib_announce_peer(peer);
        }
    }
    return false;
}

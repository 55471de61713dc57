#include "btl_ib/core/btl_ib_dispatch.h"

#include "btl_ib/connect/btl_ib_events.h"
#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/core/btl_ib_lookup.h"
#include "btl_ib/core/btl_ib_recovery.h"
#include "btl_ib/rdma/btl_ib_lane.h"
#include "btl_ib/connect/btl_ib_initiate.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/core/btl_ib_admission.h"
#include "btl_ib/core/btl_ib_closing.h"
#include "btl_ib/messages/btl_ib_flow.h"

/* Time for an adapter to flush a halted queue pair. Many never raise the event that says so, and
 * destroying it sooner can discard completions, and shared buffers with them. */
#define FLUSH_TIME (100 * BTL_IB_MS)
/* One that was never used, or was closed in order, holds no shared buffer. Others may be waiting
 * for its place. */
#define IDLE_FLUSH_TIME BTL_IB_MS

unsigned mca_btl_ib_sweeps;
static mca_btl_ib_connection_list_t draining;

static void on_ready(mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_endpoint_t *endpoint = connection->endpoint;
    if (BTL_IB_LANE_MESSAGES == connection->lane_index) {
        mca_btl_ib_ring_stop_polling(endpoint);
        mca_btl_ib_sender_attach(endpoint, connection);
        mca_btl_ib_replay_start(endpoint);
        if (endpoint->connected->replay.active && connection->device->iwarp) {
            mca_btl_ib_solicit(endpoint); /* only an ACK can show that this connection works */
        }
        mca_btl_ib_start_timers(endpoint);
        mca_btl_ib_flush(endpoint);
    }
    if (BTL_IB_READY == connection->state) {
        mca_btl_ib_note_recovery(connection);
        mca_btl_ib_lane_on_ready(connection);
    }
    if (mca_btl_ib_listeners.leaving) {
        mca_btl_ib_start_closing(endpoint);
    }
}

/* Returns whether the connection carried what it was given. */
static bool detach(mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_endpoint_t *endpoint = connection->endpoint;
    mca_btl_ib_replay_end(endpoint);
    bool worked = mca_btl_ib_replay_has_worked(endpoint);
    mca_btl_ib_sender_detach(endpoint);
    mca_btl_ib_note_loss(connection);
    if (mca_btl_ib_retain_inline_packets(endpoint) && mca_btl_ib_use_datagrams(endpoint)) {
        mca_btl_ib_flush(endpoint);
        /* From now on it is the datagrams that show whether the peer can be reached. */
        if (!connection->was_closed || mca_btl_ib_listeners.leaving) {
            mca_btl_ib_flow_ask(endpoint);
        }
    }
    return worked;
}

static void on_loss(mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_endpoint_t *endpoint = connection->endpoint;
    mca_btl_ib_peer_t *peer = connection->peer;
    if (BTL_IB_LANE_MESSAGES != connection->lane_index) {
        mca_btl_ib_note_loss(connection);
        mca_btl_ib_lane_on_loss(connection);
        /* Even if idle here: the peer would post on its end until its retries ran out. */
        if (connection->lost_unnoticed && !connection->was_closed
            && !mca_btl_ib_lane_is_one_way(peer, connection->lane_index)) {
            mca_btl_ib_connect(peer, connection->lane_index, true);
        }
        return;
    }
    if (peer->is_parting) {
        mca_btl_ib_peer_left(peer);
    }
    bool worked = connection == endpoint->sender.connection && detach(connection);
    if (!connection->was_closed) {
        mca_btl_ib_reconnect_messages(endpoint, worked);
    } else if (!endpoint->sender.by_datagram
               && (NULL != endpoint->backlog.waiting.head
                   || 0 != mca_btl_ib_unacknowledged(&endpoint->sequence))) {
        mca_btl_ib_connect(peer, BTL_IB_LANE_MESSAGES, true);
    }
    mca_btl_ib_lane_on_loss(connection);
    mca_btl_ib_lanes_resume(endpoint);
}

static void on_connection_event(mca_btl_ib_connection_t *connection)
{
    if (BTL_IB_DRAINING == connection->state) {
        LIST_INSERT_HEAD(&draining, connection, in_state);
    }
    mca_btl_ib_endpoint_t *endpoint
        = connection->established ? mca_btl_ib_endpoint_of(connection->peer) : NULL;
    if (NULL != endpoint && mca_btl_ib_endpoint_expand(endpoint)) {
        connection->endpoint = endpoint;
        (BTL_IB_READY == connection->state ? on_ready : on_loss)(connection);
    }
}

/* For a peer that is not gone. */
static void review(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_peer_t *peer = endpoint->peer;
    const mca_btl_ib_connection_t *connection = endpoint->sender.connection;
    unsigned refused = peer->refused_lanes;
    peer->refused_lanes = 0;
    mca_btl_ib_check_timeouts(endpoint);
    if (0 != refused) {
        mca_btl_ib_lanes_refused(endpoint, refused);
    }
    if (peer->needs_room) {
        peer->needs_room = false;
        mca_btl_ib_make_room_for_connection();
    }
    if (NULL != connection && (connection->closing.fin_heard || peer->is_parting)) {
        mca_btl_ib_start_closing(endpoint);
        (void) mca_btl_ib_run_closing_timers();
    } else if (peer->is_parting) {
        mca_btl_ib_peer_left(peer);
    } else if (endpoint->sender.by_datagram && !peer->has_fault) {
        mca_btl_ib_consider_connecting(endpoint);
    }
}

static void on_peer_event(mca_btl_ib_peer_t *peer)
{
    mca_btl_ib_endpoint_t *endpoint = mca_btl_ib_endpoint_of(peer);
    mca_btl_ib_look_up_later(peer);
    if (NULL == endpoint) {
        return;
    }
    (peer->gone ? mca_btl_ib_on_departure : review)(endpoint);
    peer->timed_out_lanes = 0;
    mca_btl_ib_trim(endpoint);
}

void mca_btl_ib_handle_events(void)
{
    while (mca_btl_ib_due_take(BTL_IB_DUE_EVENTS)) {
        for (mca_btl_ib_connection_t *next; NULL != (next = mca_btl_ib_next_connection_event());) {
            on_connection_event(next);
        }
        /* One at a time, since it may drop connections, whose events must come first. */
        mca_btl_ib_peer_t *peer = mca_btl_ib_next_peer_event();
        if (NULL != peer) {
            on_peer_event(peer);
            mca_btl_ib_due |= BTL_IB_DUE_EVENTS;
        }
    }
}

void mca_btl_ib_on_failed_work(mca_btl_ib_connection_t *connection, enum ibv_wc_status status)
{
    mca_btl_ib_cause_t cause = {ibv_wc_status_str(status), 0};
    switch (status) {
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
    case IBV_WC_REM_ACCESS_ERR:
        mca_btl_ib_fault(connection->peer, connection->port, "failed in a transfer with", cause,
                         BTL_IB_CURE_BUFFER);
        break;
    case IBV_WC_LOC_LEN_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_RNR_RETRY_EXC_ERR:
        mca_btl_ib_fault(connection->peer, connection->port, "failed in a transfer with", cause,
                         BTL_IB_CURE_RELEASE);
        break;
    default: /* a new connection may cure it, and otherwise the timeout ends the tries */
        break;
    }
    bool used = NULL != connection->endpoint;
    mca_btl_ib_connection_fail(connection, cause, IBV_WC_RETRY_EXC_ERR == status);
    mca_btl_ib_handle_events();
    if (used) {
        mca_btl_ib_lane_settle(connection);
    }
}

/* After the flush, the completion queues must have been emptied from start to end. */
static bool is_drained(mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_time_t flush_time
        = connection->was_closed || !connection->established ? IDLE_FLUSH_TIME : FLUSH_TIME;
    if (!connection->drain.flushed && mca_btl_ib_now() - connection->since >= flush_time) {
        connection->drain.flushed = true;
        connection->drain.sweep = mca_btl_ib_sweeps;
    }
    const mca_btl_ib_endpoint_t *endpoint = connection->endpoint;
    bool ring_has_more = NULL != endpoint && connection == endpoint->connected->ring.connection
                         && endpoint->sequence.expected != connection->drain.expected;
    if (ring_has_more) {
        connection->drain.expected = endpoint->sequence.expected;
        connection->drain.sweep = mca_btl_ib_sweeps;
    }
    return connection->drain.flushed && mca_btl_ib_sweeps - connection->drain.sweep >= 2
           && 0 == connection->readers;
}

bool mca_btl_ib_release_drained(bool all)
{
    mca_btl_ib_connection_t *next = LIST_FIRST(&draining);
    while (NULL != next) {
        mca_btl_ib_connection_t *connection = next;
        next = LIST_NEXT(connection, in_state);
        if (!all && !is_drained(connection)) {
            continue;
        }
        LIST_REMOVE(connection, in_state);
        if (NULL != connection->endpoint) {
            mca_btl_ib_lane_settle(connection);
            if (connection == connection->endpoint->connected->ring.connection) {
                mca_btl_ib_ring_stop_polling(connection->endpoint);
            }
        }
        mca_btl_ib_connection_release(connection);
    }
    return !LIST_EMPTY(&draining);
}

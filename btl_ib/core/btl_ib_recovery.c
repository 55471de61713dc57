#include "btl_ib/core/btl_ib_recovery.h"

#include "btl_ib/base/btl_ib_thread.h"
#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_initiate.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/connect/btl_ib_liveness.h"
#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/core/btl_ib_lookup.h"
#include "btl_ib/rdma/btl_ib_lane.h"
#include "btl_ib/connect/btl_ib_budget.h"
#include "btl_ib/core/btl_ib_admission.h"
#include "btl_ib/messages/btl_ib_flow.h"

#include <errno.h>
#include <stdio.h>
#include <time.h>

/* A job that is itself finalizing is through well within this. */
#define FINALIZE_TIME (10 * BTL_IB_SECOND)

/* Several lanes and peers that one fault takes down make one line. */
enum {
    SAME_FAULT_SECONDS = 30
};

typedef struct departure {
    mca_btl_ib_endpoint_t *endpoint;
    mca_btl_ib_time_t since;
    struct departure *next;
} departure_t;

static time_t port_told_at[BTL_IB_MAX_PORTS];
static departure_t *departures;
static mca_btl_ib_watcher_t *watchers;

static mca_btl_ib_lane_t *lane_of(const mca_btl_ib_connection_t *connection)
{
    return &connection->peer->lanes[connection->lane_index];
}

void mca_btl_ib_note_loss(const mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_loss_t *loss = &lane_of(connection)->loss;
    if (NULL == loss->port && !connection->peer->gone && !connection->was_closed) {
        *loss = (mca_btl_ib_loss_t){connection->port, connection->cause};
    }
}

static void append_loss(mca_btl_ib_text_t *line, const mca_btl_ib_lane_t *lane)
{
    mca_btl_ib_append(line, "host %s rank %u port %s lost its connection to ", mca_btl_ib_host(),
                      OPAL_PROC_MY_NAME.vpid, lane->loss.port->name);
    mca_btl_ib_append_peer(line, lane->peer);
    mca_btl_ib_append(line, " (");
    mca_btl_ib_append_cause(line, lane->loss.cause);
    mca_btl_ib_append(line, ")");
}

void mca_btl_ib_note_recovery(const mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_endpoint_t *endpoint = connection->endpoint;
    mca_btl_ib_lane_t *lane = lane_of(connection);
    const mca_btl_ib_port_t *port = lane->loss.port;
    if (NULL == port) {
        return;
    }
    mca_btl_ib_fabric.totals.recoveries += 1;
    time_t now = time(NULL);
    if (port != endpoint->connected->told_port
        || now - endpoint->connected->told_at > SAME_FAULT_SECONDS) {
        endpoint->connected->told_port = port;
        endpoint->connected->told_at = now;
        /* Of the two ends only the initiator tells, and only of its first peer on that port. */
        time_t *told_at = &port_told_at[port - mca_btl_ib_fabric.ports];
        if (connection->initiator && now - *told_at > SAME_FAULT_SECONDS) {
            *told_at = now;
            mca_btl_ib_text_t line = {0};
            append_loss(&line, lane);
            mca_btl_ib_say("%s and recovered on port %s", line.text, connection->port->name);
        }
    }
    lane->loss.port = NULL;
}

static bool is_busy(const mca_btl_ib_endpoint_t *endpoint)
{
    return mca_btl_ib_has_backlog(endpoint) || mca_btl_ib_rdma_is_busy(endpoint);
}

/* A process of another job may end at any time after MPI_Comm_disconnect, which nobody tells us of.
 */
static bool may_have_parted(const mca_btl_ib_endpoint_t *endpoint)
{
    return OPAL_PROC_MY_NAME.jobid != endpoint->peer->name.jobid && !is_busy(endpoint)
           && 0 == mca_btl_ib_unacknowledged(&endpoint->sequence);
}

void mca_btl_ib_reconnect_messages(mca_btl_ib_endpoint_t *endpoint, bool worked)
{
    /* Even with nothing to send: what the peer sent may have been lost without its knowing. */
    if (!endpoint->peer->gone
        && (0 != mca_btl_ib_settings.recovery_timeout || !may_have_parted(endpoint))) {
        mca_btl_ib_reconnect(&endpoint->peer->lanes[BTL_IB_LANE_MESSAGES], worked);
    }
}

static void on_timeout(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_lane_t *timed_out)
{
    mca_btl_ib_peer_t *peer = endpoint->peer;
    const mca_btl_ib_lane_t *lost = peer->lanes;
    mca_btl_ib_text_t text = {0};
    if (NULL != lost->loss.port && may_have_parted(endpoint)) {
        /* Say nothing about a running peer: it reports its own lost messages. */
        if (BTL_IB_PEER_RUNNING != mca_btl_ib_last_peer_status(peer)) {
            append_loss(&text, lost);
            mca_btl_ib_say("%s, which seems to have ended without MPI_Finalize; nothing was on its "
                           "way there, so this job goes on",
                           text.text);
        }
        peer->lanes[BTL_IB_LANE_MESSAGES].failing_since = 0;
        mca_btl_ib_stop_datagrams(endpoint);
        return;
    }
    while (NULL == lost->loss.port && lost < &peer->lanes[BTL_IB_LANE_NOTICE]) {
        ++lost;
    }
    if (NULL != lost->loss.port) {
        mca_btl_ib_append_cause(&text, lost->loss.cause);
        mca_btl_ib_append(&text, " on %s, then ", lost->loss.port->name);
    }
    mca_btl_ib_failure_t failure = timed_out->failure;
    mca_btl_ib_append(&text, "%s", failure.cause.what);
    failure.cause.what = text.text;
    char event[64];
    (void) snprintf(event, sizeof(event), "found no path within %d s to",
                    (int) (mca_btl_ib_timeout() / BTL_IB_SECOND));
    if (ENOMEM == failure.cause.error) {
        mca_btl_ib_fault_of_shortage(peer, event, &failure);
    } else {
        mca_btl_ib_fault(peer, failure.port, event, failure.cause, BTL_IB_CURE_FABRIC);
    }
}

/* A connection has been tried too if there was room, and its failure says more than silence. */
static void on_datagram_timeout(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_peer_t *peer = endpoint->peer;
    mca_btl_ib_lane_t *lane = mca_btl_ib_lanes_of(peer);
    if (NULL == lane) {
        mca_btl_ib_fault_of_malloc();
        return;
    }
    const mca_btl_ib_flow_t *flow = endpoint->flow;
    /* A shortage explains the silence only if the peer has told of it meanwhile. */
    bool peer_has_told = lane->failure.at_peer && lane->failure.time >= flow->silent_since;
    if (NULL == lane->failure.cause.what || BTL_IB_FULL_DETAIL != lane->failure.detail
        || (ENOMEM == lane->failure.cause.error && !peer_has_told)) {
        lane->failure = (mca_btl_ib_failure_t){
            .cause = {0 != flow->error ? "ibv_create_ah" : "no answer", flow->error},
            .port = mca_btl_ib_port_of(flow->route.qp->address)};
    }
    lane->wanted = false;
    if (NULL != lane->connection) {
        mca_btl_ib_connection_drop(lane->connection, lane->failure.cause);
    }
    peer->timed_out_lanes |= 1U << lane->index;
    on_timeout(endpoint, lane);
}

/* Once, since it is most likely the same with other peers. */
static void tell_of_datagrams(const mca_btl_ib_lane_t *lane)
{
    static bool has_told;
    if (!has_told) {
        has_told = true;
        mca_btl_ib_text_t line = {0};
        mca_btl_ib_append_peer(&line, lane->peer);
        mca_btl_ib_append(&line, " (");
        mca_btl_ib_append_cause(&line, lane->failure.cause);
        mca_btl_ib_say(
            "host %s rank %u cannot connect to %s), and carries on with datagrams, which "
            "are slower. Run btl-ib-doctor on both hosts.",
            mca_btl_ib_host(), OPAL_PROC_MY_NAME.vpid, line.text);
    }
}

void mca_btl_ib_check_timeouts(mca_btl_ib_endpoint_t *endpoint)
{
    unsigned lanes = endpoint->peer->timed_out_lanes;
    const mca_btl_ib_lane_t *timed_out
        = 0 != lanes ? &endpoint->peer->lanes[__builtin_ctz(lanes)] : NULL;
    const mca_btl_ib_flow_t *flow = endpoint->flow;
    if (endpoint->peer->has_fault) {
        return;
    }
    if (!endpoint->sender.by_datagram) {
        if (NULL != timed_out) {
            on_timeout(endpoint, timed_out);
        }
    } else if (NULL != flow && flow->has_timed_out) {
        on_datagram_timeout(endpoint);
    } else if (NULL != timed_out && (NULL == flow || !flow->is_silent)) {
        tell_of_datagrams(timed_out);
    }
}

void mca_btl_ib_on_departure(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_stop_datagrams(endpoint);
    if (endpoint->peer == mca_btl_ib_budget.promised) {
        mca_btl_ib_budget.promised = NULL;
    }
    if (endpoint->recovery.listed) {
        return;
    }
    departure_t *departure = malloc(sizeof(*departure));
    if (NULL == departure) {
        mca_btl_ib_fault_of_malloc();
        return;
    }
    *departure = (departure_t){endpoint, mca_btl_ib_now(), departures};
    departures = departure;
    endpoint->recovery.listed = true;
}

void mca_btl_ib_cancel_all(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_backlog_cancel(endpoint);
    mca_btl_ib_rdma_cancel(endpoint);
}

/* Returns whether the endpoint needs looking at again. */
static bool wind_up(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_time_t gone_since)
{
    /* Until its last packets have been polled, they may yet acknowledge ours. */
    if (endpoint->peer->connections > 0) {
        return true;
    }
    mca_btl_ib_release_through(endpoint, endpoint->sequence.next);
    if (endpoint->recovery.reported || !is_busy(endpoint)) {
        mca_btl_ib_cancel_all(endpoint);
        mca_btl_ib_trim(endpoint);
        return false;
    }
    if (mca_btl_ib_now() - gone_since > FINALIZE_TIME) {
        mca_btl_ib_fault(endpoint->peer, NULL, "cannot finish a transfer with",
                         (mca_btl_ib_cause_t){"it has finalized", 0}, BTL_IB_CURE_PROGRAM);
    }
    return true;
}

void mca_btl_ib_run_departure_timers(void)
{
    for (departure_t **at = &departures; NULL != *at;) {
        departure_t *departure = *at;
        if (wind_up(departure->endpoint, departure->since)) {
            at = &departure->next;
        } else {
            departure->endpoint->recovery.listed = false;
            *at = departure->next;
            free(departure);
        }
    }
}

void mca_btl_ib_recovery_close(void)
{
    while (NULL != departures) {
        departure_t *departure = departures;
        departures = departure->next;
        free(departure);
    }
    watchers = NULL;
}

void mca_btl_ib_watch_peers(mca_btl_ib_watcher_t *watcher)
{
    watcher->next = watchers;
    watchers = watcher;
}

void mca_btl_ib_report_faults(void)
{
    mca_btl_ib_peer_t *peer;
    mca_btl_ib_text_t line;
    while (mca_btl_ib_next_fault(&peer, &line)) {
        mca_btl_ib_endpoint_t *endpoint = NULL != peer ? mca_btl_ib_endpoint_of(peer) : NULL;
        mca_btl_ib_leave();
        mca_btl_ib_owner.on_fault(endpoint, line.text);
        mca_btl_ib_enter();
        if (NULL != endpoint) {
            endpoint->recovery.reported = true;
            mca_btl_ib_peer_left(peer);
            for (mca_btl_ib_watcher_t *next = watchers; NULL != next; next = next->next) {
                next->on_loss(next, endpoint);
            }
        }
    }
}

#include "btl_ib/connect/btl_ib_initiate.h"

#include "btl_ib/base/btl_ib_watchdog.h"
#include "btl_ib/connect/btl_ib_events.h"
#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/connect/btl_ib_liveness.h"
#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/connect/btl_ib_probe.h"
#include "btl_ib/connect/btl_ib_survey.h"
#include "btl_ib/connect/btl_ib_budget.h"
#include "btl_ib/base/btl_ib_due.h"

#include <errno.h>
#include <sys/param.h>

#define ATTEMPT_TIME  (3 * BTL_IB_SECOND) /* doubles, twice, as rounds over all paths fail */
#define FIRST_PAUSE   (10 * BTL_IB_MS)
#define LONGEST_PAUSE BTL_IB_SECOND
#define FIRST_REPEAT  (20 * BTL_IB_MS)
#define ROOM_PAUSE    (BTL_IB_MS / 2)

enum {
    TRIES_WHILE_DRAINING = 6,
    MOST_DOUBLINGS = 8,
};

static mca_btl_ib_lane_t *wanted;

/* Time can run out with no attempt having failed. */
static void forget_failure(mca_btl_ib_lane_t *lane, const mca_btl_ib_port_t *port)
{
    lane->failure = (mca_btl_ib_failure_t){.cause.what = "each new connection fails in turn",
                                           .port = port,
                                           .detail = BTL_IB_SOME_DETAIL};
}

static bool has_datagrams(const mca_btl_ib_lane_t *lane)
{
    return mca_btl_ib_has_datagram_path(lane->peer) && !lane->peer->is_deaf_to_datagrams
           && !mca_btl_ib_is_self(lane->peer);
}

static void do_without(mca_btl_ib_lane_t *lane)
{
    lane->wanted = false;
    lane->peer->refused_lanes |= 1U << lane->index;
    mca_btl_ib_announce_peer(lane->peer);
}

static void try_again_later(mca_btl_ib_lane_t *lane, mca_btl_ib_failure_t failure)
{
    mca_btl_ib_text_t why = {0};
    mca_btl_ib_append_cause(&why, failure.cause);
    mca_btl_ib_explain("an attempt to reach rank %u on %s ended: %s", lane->peer->name.vpid,
                       failure.port->name, why.text);
    if (failure.detail <= lane->failure.detail) {
        lane->failure = failure;
        lane->failure.time = mca_btl_ib_now();
    }
    lane->tries += lane->tries < UINT8_MAX;
    lane->next_try = mca_btl_ib_now() + MIN(FIRST_PAUSE << MIN(lane->tries, 10), LONGEST_PAUSE);
    lane->wanted = BTL_IB_LANE_NOTICE != lane->index;
    if (ENOMEM != failure.cause.error) {
        return;
    }
    if (mca_btl_ib_lane_is_optional(lane)) {
        do_without(lane);
    } else if (has_datagrams(lane)) {
        /* The queue pair of a lost connection is free once it has drained. */
        lane->wanted &= NULL != lane->loss.port && lane->tries < TRIES_WHILE_DRAINING;
    }
}

/* The budget is full, here or at the peer. */
static void wait_for_room(mca_btl_ib_lane_t *lane)
{
    if (mca_btl_ib_lane_is_optional(lane)) {
        do_without(lane);
    } else if (has_datagrams(lane)) {
        lane->wanted = false;
    } else {
        /* Two full ranks can refuse each other, and must not do so in step for ever. */
        mca_btl_ib_time_t now = mca_btl_ib_now();
        mca_btl_ib_time_t spread = ROOM_PAUSE << MIN(lane->refusals, MOST_DOUBLINGS);
        lane->next_try = now + ROOM_PAUSE + ((uint32_t) now * 2654435761U >> 8) % spread;
        lane->waits_for_room = true;
        mca_btl_ib_due |= BTL_IB_DUE_TURNOVER;
    }
}

static void doubt_path(const mca_btl_ib_lane_t *lane, int path, mca_btl_ib_time_t silence)
{
    if (0 == lane->only_path && BTL_IB_LANE_NOTICE != lane->index) {
        mca_btl_ib_doubt_path(lane->peer, path, silence);
    }
}

static void fail_attempt(mca_btl_ib_connection_t *connection, mca_btl_ib_failure_t failure,
                         bool blame_path)
{
    mca_btl_ib_lane_t *lane = connection->lane;
    failure.port = connection->port;
    int path = mca_btl_ib_path_index(lane->peer, connection->path);
    mca_btl_ib_connection_drop(connection, failure.cause);
    if (blame_path) {
        lane->peer->suspect_paths |= mca_btl_ib_path_bit(path);
        doubt_path(lane, path, UINT64_MAX);
    }
    try_again_later(lane, failure);
}

static void fail_on_path(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t cause)
{
    fail_attempt(connection, (mca_btl_ib_failure_t){.cause = cause}, true);
}

/* Sends the request or the probe, for the first time or again. */
static void transmit(mca_btl_ib_connection_t *connection, mca_btl_ib_time_t now)
{
    mca_btl_ib_lane_t *lane = connection->lane;
    const mca_btl_ib_method_t *method = mca_btl_ib_listener_of(connection)->method;
    mca_btl_ib_cause_t cause;
    int rc;
    if (BTL_IB_PROBING == connection->state) {
        lane->next_repeat = now + BTL_IB_PROBE_INTERVAL;
        rc = mca_btl_ib_probe(connection, &cause);
    } else {
        lane->next_repeat
            = method->lossy ? now + FIRST_REPEAT + (now - lane->tried_at) / 4 : UINT64_MAX;
        rc = method->request(connection, &cause);
    }
    if (0 != rc) {
        fail_on_path(connection, cause);
    }
}

static void attempt(mca_btl_ib_lane_t *lane, mca_btl_ib_time_t now)
{
    mca_btl_ib_peer_t *peer = lane->peer;
    if (BTL_IB_LANE_ATOMICS == lane->index && 0 == lane->only_path
        && mca_btl_ib_lane_is_optional(lane) && !mca_btl_ib_reaches_anchor(peer)) {
        do_without(lane);
        return;
    }
    mca_btl_ib_path_t path = mca_btl_ib_choose_path(lane);
    const mca_btl_ib_local_address_t *local = &mca_btl_ib_fabric.addresses[path.local];
    const mca_btl_ib_address_t *remote = &peer->host->addresses[path.remote];
    const mca_btl_ib_port_t *port = mca_btl_ib_port_of(local);
    if (BTL_IB_FULL_DETAIL != lane->failure.detail) {
        lane->failure.port = port;
    }
    lane->tried_at = now;
    if (!mca_btl_ib_budget_allows(lane, !has_datagrams(lane))) {
        wait_for_room(lane);
        peer->needs_room = lane->waits_for_room;
        mca_btl_ib_announce_peer(peer);
        return;
    }

    /* An adapter without an SRQ may not retry for a missing buffer either, so it needs credits. */
    mca_btl_ib_cause_t cause;
    mca_btl_ib_connection_t *connection = mca_btl_ib_connection_create(
        lane, path, true, remote->flags & BTL_IB_ADDRESS_HAS_SRQ, &cause);
    if (NULL == connection) {
        try_again_later(lane, (mca_btl_ib_failure_t){.cause = cause,
                                                     .port = port,
                                                     .shortage = mca_btl_ib_last_shortage()});
        return;
    }
    mca_btl_ib_connection_prepare_request(connection);
    connection->sent.is_needed = !has_datagrams(lane);
    for (int i = 0; i < mca_btl_ib_fabric.address_count; ++i) {
        connection->sent.down_addresses
            |= (uint32_t) !mca_btl_ib_is_up(&mca_btl_ib_fabric.addresses[i]) << i;
    }
    lane->next_try = now + (ATTEMPT_TIME << MIN(lane->tries / peer->host->pairing.path_count, 2));
    transmit(connection, now);
}

static void end_silent_attempt(mca_btl_ib_lane_t *lane, mca_btl_ib_time_t now)
{
    bool cut_short
        = now < lane->next_try && lane->tried_at > lane->failing_since + mca_btl_ib_timeout() / 2;
    mca_btl_ib_failure_t silence
        = {.cause.what = "no answer", .detail = cut_short ? BTL_IB_NO_DETAIL : BTL_IB_FULL_DETAIL};
    /* Try the fastest path twice, since a busy host replies slowly. */
    bool deserves_second_try
        = 0 == lane->tries && mca_btl_ib_is_fastest_path(lane->peer, lane->connection->path);
    fail_attempt(lane->connection, silence, !deserves_second_try);
}

static void question_path(mca_btl_ib_lane_t *lane, mca_btl_ib_time_t now)
{
    mca_btl_ib_connection_t *connection = lane->connection;
    if (0 == lane->only_path && mca_btl_ib_is_wrong_guess(connection)) {
        fail_attempt(connection, (mca_btl_ib_failure_t){.cause.what = "no answer"}, false);
        lane->next_try = now;
    } else {
        doubt_path(lane, mca_btl_ib_path_index(lane->peer, connection->path), now - lane->tried_at);
    }
}

/* A peer that has connected to us can be called back only once its record is here. */
static bool has_addresses(mca_btl_ib_lane_t *lane, mca_btl_ib_time_t now)
{
    if (!lane->peer->looked_up) {
        lane->failing_since = now;
    } else if (0 == lane->peer->host->pairing.path_count) {
        lane->wanted = false;
        mca_btl_ib_fault(lane->peer, NULL, "cannot call back",
                         (mca_btl_ib_cause_t){"its start-up record is missing", 0},
                         BTL_IB_CURE_RELEASE);
    }
    return lane->peer->host->pairing.path_count > 0;
}

static void run_timer(mca_btl_ib_lane_t *lane, mca_btl_ib_time_t now)
{
    mca_btl_ib_peer_t *peer = lane->peer;
    if (!has_addresses(lane, now) || (lane->waits_for_room && now < lane->next_try)) {
        return;
    }
    if (lane->waits_for_room) {
        lane->waits_for_room = false;
        lane->failing_since = MIN(lane->failing_since + now - lane->tried_at, now);
    }
    bool timed_out = BTL_IB_LANE_NOTICE != lane->index
                     && mca_btl_ib_has_timed_out(peer, lane->failing_since, mca_btl_ib_timeout());
    if (mca_btl_ib_peer_is_stopped(peer) && BTL_IB_LANE_NOTICE != lane->index) {
        return; /* more requests would only pile up in its queue */
    }
    if (NULL != lane->connection && (now >= lane->next_try || timed_out)) {
        end_silent_attempt(lane, now);
    } else if (NULL != lane->connection && BTL_IB_CONNECTING == lane->connection->state) {
        question_path(lane, now);
    }
    if (!lane->wanted) {
        return; /* a notice, which has had its attempt */
    }
    if (timed_out) {
        lane->wanted = false;
        peer->timed_out_lanes |= 1U << lane->index;
        mca_btl_ib_announce_peer(peer);
    } else if (NULL != lane->connection && now >= lane->next_repeat) {
        transmit(lane->connection, now);
    } else if (NULL == lane->connection && now >= lane->next_try) {
        attempt(lane, now);
    }
}

void mca_btl_ib_initiate_timers(void)
{
    for (mca_btl_ib_lane_t **at = &wanted; NULL != *at;) {
        mca_btl_ib_lane_t *lane = *at;
        if (lane->wanted) {
            run_timer(lane, mca_btl_ib_now());
            at = &lane->next_wanted;
        } else {
            lane->listed = false;
            *at = lane->next_wanted;
            if (0 == lane->peer->connections) {
                mca_btl_ib_announce_peer(lane->peer);
            }
        }
    }
}

bool mca_btl_ib_is_initiating(void)
{
    return NULL != wanted;
}

void mca_btl_ib_initiate_cancel(void)
{
    for (; NULL != wanted; wanted = wanted->next_wanted) {
        wanted->wanted = wanted->listed = false;
    }
}

void mca_btl_ib_connect(mca_btl_ib_peer_t *peer, int index, bool anew)
{
    if (peer->gone) {
        mca_btl_ib_announce_peer(peer);
        return;
    }
    if (NULL == mca_btl_ib_lanes_of(peer)) {
        mca_btl_ib_fault_of_malloc();
        return;
    }
    mca_btl_ib_lane_t *lane = &peer->lanes[index];
    if (lane->wanted || mca_btl_ib_listeners.leaving) {
        return;
    }
    mca_btl_ib_time_t now = mca_btl_ib_now();
    anew |= 0 == lane->failing_since;
    if (anew) {
        lane->failing_since = now;
    }
    if (anew || BTL_IB_FULL_DETAIL != lane->failure.detail) {
        forget_failure(lane, lane->failure.port);
    }
    if (NULL != lane->connection) {
        return; /* the peer was quicker */
    }
    lane->wanted = true;
    lane->waits_for_room = false;
    lane->tries = lane->refusals = 0;
    lane->next_try = now;
    if (!lane->listed) {
        lane->listed = true;
        lane->next_wanted = wanted;
        wanted = lane;
    }
    mca_btl_ib_watchdog_start();
    run_timer(lane, now);
}

void mca_btl_ib_reconnect(mca_btl_ib_lane_t *lane, bool anew)
{
    if (NULL != lane->loss.port && 0 == mca_btl_ib_settings.recovery_timeout) {
        mca_btl_ib_fault(lane->peer, lane->loss.port, "lost its connection, with recovery off, to",
                         lane->loss.cause, BTL_IB_CURE_FABRIC);
    } else {
        mca_btl_ib_connect(lane->peer, lane->index, anew);
    }
}

void mca_btl_ib_notify(mca_btl_ib_peer_t *peer)
{
    /* A survey's trials count as connections, but have lanes of their own. */
    if (0 == peer->connections || NULL == peer->lanes || peer->gone
        || 0 == peer->host->pairing.path_count || mca_btl_ib_is_self(peer)) {
        return;
    }
    mca_btl_ib_lane_t *lane = &peer->lanes[BTL_IB_LANE_NOTICE];
    if (NULL != lane->connection) {
        mca_btl_ib_connection_drop(lane->connection,
                                   (mca_btl_ib_cause_t){"a newer notice replaces it", 0});
    }
    lane->wanted = false;
    mca_btl_ib_connect(peer, BTL_IB_LANE_NOTICE, true);
}

mca_btl_ib_connection_t *mca_btl_ib_awaiting(const mca_btl_ib_handshake_t *reply)
{
    mca_btl_ib_peer_t *peer
        = mca_btl_ib_peer_find((opal_process_name_t){reply->jobid, reply->vpid});
    if (NULL == peer || BTL_IB_REQUEST == reply->kind || reply->token != peer->token) {
        return NULL;
    }
    mca_btl_ib_connection_t *connection = mca_btl_ib_connection_on(peer, reply->lane);
    if (NULL != connection && BTL_IB_CONNECTING == connection->state
        && reply->attempt == connection->sent.attempt) {
        return connection;
    }
    return BTL_IB_LANE_NOTICE == reply->lane ? mca_btl_ib_survey_awaiting(reply) : NULL;
}

/* The other end sends nothing until the ready-to-use packet arrives. Only then does it know that
 * our queue pair can receive, and iWARP forbids it to speak first. */
static void finish(mca_btl_ib_connection_t *connection)
{
    struct ibv_send_wr ready_to_use = {.wr_id = BTL_IB_WORK_SEND, .opcode = IBV_WR_SEND};
    struct ibv_send_wr *refused;
    int error = !mca_btl_ib_lane_is_one_way(connection->peer, connection->lane_index)
                    ? ibv_post_send(connection->qp.verbs, &ready_to_use, &refused)
                    : 0;
    if (0 != error) {
        fail_on_path(connection, (mca_btl_ib_cause_t){"ibv_post_send", abs(error)});
        return;
    }
    forget_failure(connection->lane, connection->port);
    mca_btl_ib_connection_establish(connection);
    mca_btl_ib_note_detour(connection);
}

static void on_rejection(mca_btl_ib_connection_t *connection, const mca_btl_ib_handshake_t *reply)
{
    if (BTL_IB_REJECTED_GONE == reply->reason) {
        mca_btl_ib_peer_left(connection->peer);
    } else if (BTL_IB_LANE_NOTICE == connection->lane_index) {
        connection->lane->wanted = false;
        mca_btl_ib_connection_drop(connection, (mca_btl_ib_cause_t){"the peer has heard", 0});
    } else if (BTL_IB_REJECTED_FULL == reply->reason) {
        mca_btl_ib_lane_t *lane = connection->lane;
        mca_btl_ib_connection_drop(connection, (mca_btl_ib_cause_t){"the peer has no room", 0});
        lane->refusals += lane->refusals < UINT8_MAX;
        wait_for_room(lane);
    } else if (BTL_IB_REJECTED_BUSY == reply->reason) {
        fail_attempt(connection,
                     (mca_btl_ib_failure_t){.cause.what = "the peer is connecting to this rank",
                                            .detail = BTL_IB_SOME_DETAIL},
                     false);
    } else {
        fail_attempt(
            connection,
            (mca_btl_ib_failure_t){.cause = {"the peer could not set up its end", reply->error},
                                   .shortage = {reply->held, reply->limit, reply->resource},
                                   .at_peer = true},
            false);
    }
}

void mca_btl_ib_on_reply(mca_btl_ib_connection_t *connection, const mca_btl_ib_handshake_t *reply)
{
    if (mca_btl_ib_is_trial(connection)) {
        mca_btl_ib_survey_on_reply(connection, reply);
        return;
    }
    if (BTL_IB_ACCEPT != reply->kind || BTL_IB_LANE_NOTICE == connection->lane_index) {
        on_rejection(connection, reply);
        return;
    }
    /* Two fabrics can have the same LIDs. */
    mca_btl_ib_cause_t cause = {"another of the peer's ports has answered", 0};
    if (reply->address != connection->path.remote
        || 0
               != mca_btl_ib_listener_of(connection)
                      ->method->connect_qp(connection, reply, NULL, &cause)) {
        fail_on_path(connection, cause);
        return;
    }
    connection->peer_credits = reply->credits;
    connection->remote_key = reply->key;
    mca_btl_ib_withdraw_attempts(&connection->lane->attempts, reply->withdrawn);
    if (!connection->device->iwarp) {
        finish(connection);
        return;
    }
    mca_btl_ib_time_t now = mca_btl_ib_now();
    connection->state = BTL_IB_PROBING;
    connection->probe.address = reply->probe_address;
    connection->probe.rkey = reply->probe_rkey;
    connection->lane->next_try = MAX(connection->lane->next_try, now + ATTEMPT_TIME);
    transmit(connection, now);
}

void mca_btl_ib_on_probed(mca_btl_ib_connection_t *connection, enum ibv_wc_status status)
{
    if (IBV_WC_SUCCESS != status) {
        fail_on_path(connection, (mca_btl_ib_cause_t){ibv_wc_status_str(status), 0});
    } else if (mca_btl_ib_probe_answered(connection)) {
        finish(connection);
    }
}

void mca_btl_ib_on_error(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t cause)
{
    if (mca_btl_ib_is_trial(connection)) {
        mca_btl_ib_survey_on_reply(connection, NULL);
    } else if (BTL_IB_CONNECTING == connection->state || BTL_IB_PROBING == connection->state) {
        fail_on_path(connection, cause);
    } else {
        mca_btl_ib_connection_fail(connection, cause, false);
    }
}

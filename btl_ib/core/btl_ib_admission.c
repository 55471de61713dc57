#include "btl_ib/core/btl_ib_admission.h"

#include "btl_ib/connect/btl_ib_budget.h"
#include "btl_ib/connect/btl_ib_initiate.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/core/btl_ib_closing.h"
#include "btl_ib/messages/btl_ib_flow.h"
#include "btl_ib/rdma/btl_ib_lane.h"
#include "btl_ib/connect/btl_ib_liveness.h"

#include <sys/param.h>

/* A new connection gets so long to do what it was made for. */
#define SHORTEST_LIFE (2 * BTL_IB_MS)
/* A close that takes longer may be waiting for a stopped peer. */
#define CLOSING_TIME (20 * BTL_IB_MS)

enum {
    SCORE_TO_DISPLACE = 4096,
    MARGIN = 4,
    BYTES_PER_POINT = 8192,
};

static uint16_t halvings;

static unsigned score_of(mca_btl_ib_endpoint_t *endpoint)
{
    uint32_t packets = endpoint->sequence.next + endpoint->sequence.expected;
    uint16_t missed = halvings - endpoint->usage.halvings;
    uint64_t score = endpoint->usage.score >> MIN(missed, 16);
    score += packets - endpoint->usage.packets;
    score += mca_btl_ib_take_rdma_load(endpoint) / BYTES_PER_POINT;
    endpoint->usage.packets = packets;
    endpoint->usage.halvings = halvings;
    return endpoint->usage.score = MIN(score, UINT16_MAX);
}

/* NULL if none can be closed just now. One with work waiting counts as the busiest. */
static mca_btl_ib_endpoint_t *find_quietest(unsigned *its_score)
{
    mca_btl_ib_endpoint_t *quietest = NULL;
    mca_btl_ib_time_t now = mca_btl_ib_now();
    const mca_btl_ib_connection_t *connection;
    LIST_FOREACH (connection, &mca_btl_ib_holders, in_holders) {
        mca_btl_ib_endpoint_t *holder = connection->endpoint;
        if (NULL == holder || connection->closing.active
            || now - connection->since < SHORTEST_LIFE) {
            continue;
        }
        unsigned score = score_of(holder);
        holder->ud.wins = 0;
        if (mca_btl_ib_has_backlog(holder) || mca_btl_ib_rdma_is_busy(holder)) {
            score += UINT16_MAX;
        }
        if (NULL == quietest || score <= *its_score) {
            quietest = holder;
            *its_score = score;
        }
    }
    return quietest;
}

static bool room_is_coming(void)
{
    const mca_btl_ib_connection_t *newest = LIST_FIRST(&mca_btl_ib_closing);
    return mca_btl_ib_budget.draining > 0
           || (NULL != newest && mca_btl_ib_now() - newest->closing.since < CLOSING_TIME);
}

void mca_btl_ib_make_room_for_connection(void)
{
    unsigned score;
    mca_btl_ib_endpoint_t *quietest = room_is_coming() ? NULL : find_quietest(&score);
    if (NULL != quietest) {
        ++halvings;
        mca_btl_ib_start_closing(quietest);
    }
}

/* The challenger's own end may have no room to give, so it displaces others less and less often. */
static void challenge(mca_btl_ib_endpoint_t *challenger, unsigned score)
{
    unsigned lowest = 0;
    mca_btl_ib_endpoint_t *quietest = find_quietest(&lowest);
    ++halvings;
    if (NULL != mca_btl_ib_budget.promised || mca_btl_ib_has_room_for(challenger->peer)
        || NULL == quietest || lowest >= score / MARGIN) {
        return;
    }
    unsigned wins = ++challenger->ud.wins;
    if (challenger->ud.peer_keeps_room || 0 == (wins & (wins - 1))) {
        mca_btl_ib_explain("rank %u has earned the connection of rank %u",
                           challenger->peer->name.vpid, quietest->peer->name.vpid);
        mca_btl_ib_budget_promise(challenger->peer);
        mca_btl_ib_start_closing(quietest);
    }
}

/* A fabric may carry connections and no datagrams. If the peer is known to run, that is worth
 * another's connection. */
static void try_connection_instead(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_peer_t *peer = endpoint->peer;
    mca_btl_ib_flow_t *flow = endpoint->flow;
    const mca_btl_ib_lane_t *lane = peer->lanes;
    peer->is_deaf_to_datagrams
        = 0 != mca_btl_ib_budget.limit && BTL_IB_PEER_RUNNING == mca_btl_ib_last_peer_status(peer);
    if (flow->has_tried_connecting
        || !(peer->is_deaf_to_datagrams || mca_btl_ib_has_room_for(peer))) {
        return;
    }
    flow->has_tried_connecting = true;
    bool is_same_outage
        = NULL != lane && (NULL != lane->loss.port || lane->failing_since >= flow->silent_since);
    mca_btl_ib_connect(peer, BTL_IB_LANE_MESSAGES, !is_same_outage);
}

void mca_btl_ib_consider_connecting(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_peer_t *peer = endpoint->peer;
    const mca_btl_ib_lane_t *lane = peer->lanes;
    if (!mca_btl_ib_has_record(peer) || mca_btl_ib_is_self(peer) || mca_btl_ib_listeners.leaving
        || (NULL != lane && (lane->wanted || NULL != lane->connection))) {
        return;
    }
    if (NULL != endpoint->flow && endpoint->flow->is_silent) {
        try_connection_instead(endpoint);
        return;
    }
    peer->is_deaf_to_datagrams = false;
    unsigned score = score_of(endpoint);
    /* The ends do not reach the mark at the same time, so the second does with less. */
    bool is_awaited = endpoint->ud.peer_keeps_room && !mca_btl_ib_has_room_for(peer)
                      && NULL == mca_btl_ib_budget.promised;
    if (score >= SCORE_TO_DISPLACE / (is_awaited ? MARGIN : 1)) {
        challenge(endpoint, score);
    }
    /* Both ends count the same packets, so one holds back, lest their requests cross. */
    if (score >= BTL_IB_PACKETS_TO_CONNECT * (mca_btl_ib_leads(peer) ? 1U : 4U)
        && endpoint->ud.peer_has_room && mca_btl_ib_has_room_for(peer)) {
        endpoint->ud.peer_has_room = false; /* until it says so again */
        peer->suspect_paths |= peer->silent_paths;
        mca_btl_ib_connect(peer, BTL_IB_LANE_MESSAGES, true);
    }
}

void mca_btl_ib_trim(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_peer_t *peer = endpoint->peer;
    if (peer->connections > 0 || NULL != endpoint->flow || mca_btl_ib_rdma_is_busy(endpoint)) {
        return;
    }
    mca_btl_ib_rdma_free(endpoint);
    mca_btl_ib_lanes_free(peer);
    if (NULL == peer->lanes) {
        mca_btl_ib_endpoint_shrink(endpoint);
    }
}

/* The end that dials: the choice of path, attempts, timers and giving up. */
#include "btl_ib/connect/btl_ib_method.h"

#include <limits.h>
#include <sys/param.h>

enum {
    ATTEMPT_MS = 3000, /* doubles, twice, as rounds over all paths fail */
    FIRST_PAUSE_MS = 10,
    LONGEST_PAUSE_MS = 1000,
    FIRST_REPEAT_MS = 20,
    MOST_RENEWALS = 3,
};

static mca_btl_ib_connector_t *const connector = &mca_btl_ib_connector;

static unsigned paths_allowed(const mca_btl_ib_lane_t *lane)
{
    return BTL_IB_LANE_ATOMICS == lane->index ? lane->peer->atomic_paths
                                              : (1U << lane->peer->pairing.path_count) - 1;
}

static unsigned paths_with_port_up(const mca_btl_ib_pairing_t *pairing)
{
    unsigned up = 0;
    for (int i = 0; i < pairing->path_count; ++i) {
        const mca_btl_ib_local_address_t *address
            = &mca_btl_ib_fabric.addresses[pairing->paths[i].local];
        up |= (unsigned) !mca_btl_ib_port_of(address)->down << i;
    }
    return up;
}

static unsigned paths_of_rails(const mca_btl_ib_peer_t *peer)
{
    unsigned used = 0;
    for (int i = BTL_IB_LANE_RDMA; i < BTL_IB_LANE_NOTICE; ++i) {
        int path = NULL != peer->lanes[i].link ? mca_btl_ib_path_of(peer->lanes[i].link) : -1;
        used |= path >= 0 ? 1U << path : 0;
    }
    return used;
}

static unsigned prefer(unsigned paths, unsigned preferred)
{
    return 0 != (paths & preferred) ? paths & preferred : paths;
}

static int choose_path(mca_btl_ib_lane_t *lane)
{
    mca_btl_ib_peer_t *peer = lane->peer;
    unsigned paths = prefer(paths_allowed(lane), paths_with_port_up(&peer->pairing));
    if (0 == (paths & ~peer->suspect_paths)) {
        peer->suspect_paths &= ~paths; /* all have failed: go round again */
    }
    paths &= ~peer->suspect_paths;
    if (BTL_IB_LANE_RDMA <= lane->index && lane->index < BTL_IB_LANE_NOTICE) {
        paths
            = prefer(prefer(paths, ~paths_of_rails(peer)), 1U << (lane->index - BTL_IB_LANE_RDMA));
    } else if (BTL_IB_LANE_NOTICE == lane->index) {
        paths = prefer(paths, 1U << peer->lanes[BTL_IB_LANE_MESSAGES].last_path >> 1);
    }
    return __builtin_ctz(paths);
}

/* Time can run out with no attempt having failed. */
static void forget_failure(mca_btl_ib_lane_t *lane, const mca_btl_ib_port_t *port)
{
    lane->failure = (mca_btl_ib_failure_t){.cause.what = "each new connection fails in turn",
                                           .port = port,
                                           .worth = BTL_IB_SAYS_LITTLE};
}

static void try_again_later(mca_btl_ib_lane_t *lane, mca_btl_ib_failure_t failure)
{
    mca_btl_ib_text_t why = {0};
    mca_btl_ib_append_cause(&why, failure.cause);
    mca_btl_ib_explain("an attempt to reach rank %u on %s ended: %s", lane->peer->name.vpid,
                       failure.port->name, why.text);
    if (failure.worth <= lane->failure.worth) {
        lane->failure = failure;
    }
    lane->tries += lane->tries < UINT8_MAX;
    lane->due = mca_btl_ib_now() + MIN(FIRST_PAUSE_MS << MIN(lane->tries, 10), LONGEST_PAUSE_MS);
    lane->wanted = BTL_IB_LANE_NOTICE != lane->index;
}

static void fail_attempt(mca_btl_ib_link_t *link, mca_btl_ib_failure_t failure, bool blame_path)
{
    mca_btl_ib_lane_t *lane = link->lane;
    failure.port = mca_btl_ib_port_of(link->qp.address);
    if (blame_path) {
        link->peer->suspect_paths |= 1U << mca_btl_ib_path_of(link);
    }
    mca_btl_ib_link_drop(link, failure.cause);
    try_again_later(lane, failure);
}

static void fail_on_path(mca_btl_ib_link_t *link, mca_btl_ib_cause_t cause)
{
    fail_attempt(link, (mca_btl_ib_failure_t){.cause = cause}, true);
}

static void send_request(mca_btl_ib_link_t *link, mca_btl_ib_ms_t now)
{
    mca_btl_ib_lane_t *lane = link->lane;
    const mca_btl_ib_method_t *method = mca_btl_ib_listener_of(link)->method;
    lane->repeat_at
        = method->lossy ? now + FIRST_REPEAT_MS + (now - lane->tried_at) / 4 : UINT64_MAX;
    mca_btl_ib_cause_t cause;
    if (0 != method->request(link, &cause)) {
        fail_on_path(link, cause);
    }
}

static void attempt(mca_btl_ib_lane_t *lane, mca_btl_ib_ms_t now)
{
    mca_btl_ib_peer_t *peer = lane->peer;
    mca_btl_ib_path_t path = peer->pairing.paths[choose_path(lane)];
    const mca_btl_ib_local_address_t *local = &mca_btl_ib_fabric.addresses[path.local];
    const mca_btl_ib_address_t *remote = &peer->addresses[path.remote];
    const mca_btl_ib_port_t *port = mca_btl_ib_port_of(local);
    if (BTL_IB_SAYS_WHY != lane->failure.worth) {
        lane->failure.port = port;
    }
    lane->tried_at = now;

    /* An adapter without an SRQ may not retry for a missing buffer either, so it needs credits. */
    mca_btl_ib_cause_t cause;
    mca_btl_ib_link_t *link
        = mca_btl_ib_link_create(lane, path, true, remote->flags & BTL_IB_ADDRESS_HAS_SRQ, &cause);
    if (NULL == link) {
        try_again_later(lane, (mca_btl_ib_failure_t){.cause = cause, .port = port});
        return;
    }
    link->attempt = link->said.attempt = mca_btl_ib_turn_dial(&lane->turns);
    link->said.kind = BTL_IB_REQUEST;
    link->said.token = peer->token;
    link->said.leaving = connector->leaving;
    for (int i = 0; i < mca_btl_ib_fabric.port_count; ++i) {
        link->said.down_ports |= mca_btl_ib_fabric.ports[i].down << i;
    }
    link->said.mtu = MIN(local->wire.mtu, remote->mtu);
    link->said.read_depth = MIN(local->wire.read_depth, remote->read_depth);
    lane->due = now + (ATTEMPT_MS << MIN(lane->tries / peer->pairing.path_count, 2));
    send_request(link, now);
}

static mca_btl_ib_ms_t patience(void)
{
    return 1000ULL * mca_btl_ib_patience_seconds();
}

static uint32_t speed_of(const mca_btl_ib_peer_t *peer, mca_btl_ib_path_t path)
{
    return MIN(mca_btl_ib_fabric.addresses[path.local].wire.speed,
               peer->addresses[path.remote].speed);
}

/* A host that is making thousands of connections is slow to answer, and a move is for good. */
static bool deserves_second_try(const mca_btl_ib_lane_t *lane)
{
    const mca_btl_ib_peer_t *peer = lane->peer;
    int as_fast = 0;
    for (int i = 0; i < peer->pairing.path_count; ++i) {
        as_fast += speed_of(peer, peer->pairing.paths[i]) >= speed_of(peer, lane->link->path);
    }
    return 0 == lane->tries && 1 == as_fast;
}

static void run_timer(mca_btl_ib_lane_t *lane, mca_btl_ib_ms_t now)
{
    bool out_of_time = now - lane->troubled_since > patience();
    if (NULL != lane->link && (now >= lane->due || out_of_time)) {
        bool cut_short = now < lane->due && lane->tried_at > lane->troubled_since + patience() / 2;
        mca_btl_ib_failure_t silence = {.cause.what = "no answer",
                                        .worth = cut_short ? BTL_IB_SAYS_NOTHING : BTL_IB_SAYS_WHY};
        fail_attempt(lane->link, silence, !deserves_second_try(lane));
    }
    if (!lane->wanted) {
        return; /* a notice, which has had its attempt */
    }
    if (out_of_time) {
        lane->wanted = false;
        lane->peer->given_up = lane;
        mca_btl_ib_announce_peer(lane->peer);
    } else if (NULL != lane->link && now >= lane->repeat_at) {
        send_request(lane->link, now);
    } else if (NULL == lane->link && now >= lane->due) {
        attempt(lane, now);
    }
}

void mca_btl_ib_run_timers(void)
{
    for (mca_btl_ib_lane_t **at = &connector->wanted; NULL != *at;) {
        mca_btl_ib_lane_t *lane = *at;
        if (lane->wanted) {
            run_timer(lane, mca_btl_ib_now());
            at = &lane->next_wanted;
        } else {
            lane->listed = false;
            *at = lane->next_wanted;
        }
    }
    connector->dialling = NULL != connector->wanted || !LIST_EMPTY(&connector->calls);
}

static void want(mca_btl_ib_lane_t *lane)
{
    mca_btl_ib_ms_t now = mca_btl_ib_now();
    /* Links that come up only to fail again, one after the other, share one patience. One that
     * outlasted it may have been idle, or may just be slow to fail. */
    bool first = 0 == lane->troubled_since;
    bool anew = first || (now - lane->tried_at > patience() && lane->renewals < MOST_RENEWALS);
    if (anew) {
        lane->troubled_since = now;
        lane->renewals = first ? 0 : lane->renewals + 1;
    }
    if (anew || BTL_IB_SAYS_WHY != lane->failure.worth) {
        forget_failure(lane, lane->failure.port);
    }
    lane->wanted = true;
    lane->tries = 0;
    lane->due = now;
    if (!lane->listed) {
        lane->listed = true;
        lane->next_wanted = connector->wanted;
        connector->wanted = lane;
    }
    connector->dialling = true;
    run_timer(lane, now);
}

void mca_btl_ib_notify(mca_btl_ib_peer_t *peer)
{
    mca_btl_ib_lane_t *lane = &peer->lanes[BTL_IB_LANE_NOTICE];
    if (!peer->linked || peer->gone || 0 == peer->pairing.path_count
        || 0 == opal_compare_proc(peer->name, OPAL_PROC_MY_NAME)) {
        return;
    }
    if (NULL != lane->link) {
        mca_btl_ib_link_drop(lane->link, (mca_btl_ib_cause_t){"there is newer news", 0});
    }
    lane->troubled_since = 0;
    want(lane);
}

void mca_btl_ib_dial(mca_btl_ib_peer_t *peer, int lane_index, bool afresh)
{
    mca_btl_ib_lane_t *lane = &peer->lanes[lane_index];
    pthread_mutex_lock(&connector->lock);
    if (afresh && !lane->wanted) {
        lane->troubled_since = 0;
    }
    if (peer->gone) {
        mca_btl_ib_announce_peer(peer);
    } else if (NULL == lane->link && !lane->wanted) {
        want(lane);
        mca_btl_ib_service_wake();
    }
    pthread_mutex_unlock(&connector->lock);
}

mca_btl_ib_link_t *mca_btl_ib_awaiting(const mca_btl_ib_handshake_t *answer)
{
    mca_btl_ib_peer_t *peer
        = mca_btl_ib_peer_find((opal_process_name_t){answer->jobid, answer->vpid}, false);
    if (NULL == peer || BTL_IB_REQUEST == answer->kind || answer->token != peer->token
        || !mca_btl_ib_turn_awaits(&peer->lanes[answer->lane].turns, answer->attempt)) {
        return NULL;
    }
    return peer->lanes[answer->lane].link;
}

/* The other end sends nothing until this arrives: only then does it know that we are ready, and
 * iWARP forbids it to speak first. */
static int post_greeting(mca_btl_ib_link_t *link, mca_btl_ib_cause_t *cause)
{
    struct ibv_send_wr greeting = {.wr_id = BTL_IB_WORK_SEND, .opcode = IBV_WR_SEND};
    struct ibv_send_wr *refused;
    int error = ibv_post_send(link->qp.verbs, &greeting, &refused);
    return 0 == error ? 0 : mca_btl_ib_failed(cause, "ibv_post_send", abs(error));
}

static void on_refusal(mca_btl_ib_link_t *link, const mca_btl_ib_handshake_t *answer)
{
    if (BTL_IB_REFUSED_GONE == answer->refusal) {
        mca_btl_ib_peer_left(link->peer);
    } else if (BTL_IB_LANE_NOTICE == link->lane_index) {
        link->lane->wanted = false;
        mca_btl_ib_link_drop(link, (mca_btl_ib_cause_t){"the peer has heard", 0});
    } else if (BTL_IB_REFUSED_BUSY == answer->refusal) {
        fail_attempt(link,
                     (mca_btl_ib_failure_t){.cause.what = "the peer is dialling this rank",
                                            .worth = BTL_IB_SAYS_LITTLE},
                     false);
    } else {
        mca_btl_ib_cause_t cause
            = {"the peer could not set up its end", (int) (answer->error & INT_MAX)};
        fail_attempt(link, (mca_btl_ib_failure_t){.cause = cause, .at_peer = true}, false);
    }
}

void mca_btl_ib_on_answer(mca_btl_ib_link_t *link, const mca_btl_ib_handshake_t *answer)
{
    if (BTL_IB_ACCEPT != answer->kind || BTL_IB_LANE_NOTICE == link->lane_index) {
        on_refusal(link, answer);
        return;
    }
    mca_btl_ib_cause_t cause;
    if (0 != mca_btl_ib_listener_of(link)->method->join(link, answer, NULL, &cause)
        || (BTL_IB_LANE_MESSAGES == link->lane_index && 0 != post_greeting(link, &cause))) {
        fail_on_path(link, cause);
        return;
    }
    forget_failure(link->lane, mca_btl_ib_port_of(link->qp.address));
    link->peer_credits = answer->credits;
    mca_btl_ib_turn_accepted(&link->lane->turns, answer->withdrawn);
    mca_btl_ib_link_up(link);
}

void mca_btl_ib_on_trouble(mca_btl_ib_link_t *link, mca_btl_ib_cause_t cause)
{
    if (NULL == link->lane) {
        return;
    }
    if (BTL_IB_DIALLING == link->lane->turns.state) {
        fail_on_path(link, cause);
    } else {
        mca_btl_ib_link_drop(link, cause);
    }
}

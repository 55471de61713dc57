#include "btl_ib/connect/btl_ib_paths.h"

#include "btl_ib/connect/btl_ib_cabling.h"
#include "btl_ib/connect/btl_ib_events.h"
#include "btl_ib/queues/btl_ib_ud_qp.h"

#include <sys/param.h>

/* In Mbit/s. One queue pair is reported to fill neither an NDR nor an XDR link. */
enum {
    SPEED_OF_QUEUE_PAIR = 200000
};

/* What speaks against a path. Each outweighs all those before it. */
enum {
    UNTRIED_SPARE = 1 << 0,
    SPARE = 1 << 1, /* so that a slow peer does not bring every port into use */
    ON_PROBATION = 1 << 2,
    DEAD = 1 << 3,
    PORT_DOWN = 1 << 4,
    UNFIT = 1 << 5,
};

typedef enum {
    FOR_ANYTHING,
    FOR_DATAGRAMS,
    FOR_ANCHOR
} purpose_t;

typedef struct {
    int path; /* -1 if all are unfit */
    unsigned drawbacks;
    uint64_t equals; /* if all that are as good were to be avoided, their bits */
} choice_t;

static const mca_btl_ib_local_address_t *near_end(const mca_btl_ib_peer_t *peer, int path)
{
    return &mca_btl_ib_fabric.addresses[peer->host->pairing.paths[path].local];
}

static const mca_btl_ib_address_t *far_end(const mca_btl_ib_peer_t *peer, int path)
{
    return &peer->host->addresses[peer->host->pairing.paths[path].remote];
}

static uint32_t speed_of(const mca_btl_ib_peer_t *peer, int path)
{
    return MIN(near_end(peer, path)->wire.speed, far_end(peer, path)->speed);
}

static int rail_count(const mca_btl_ib_peer_t *peer)
{
    return MIN(peer->host->pairing.rail_count, mca_btl_ib_settings.max_rails);
}

static bool is_fit(mca_btl_ib_peer_t *peer, int path, purpose_t purpose)
{
    mca_btl_ib_path_t ends = peer->host->pairing.paths[path];
    switch (purpose) {
    case FOR_DATAGRAMS:
        return (mca_btl_ib_ud_qps.running >> ends.local & 1)
               && 0 != mca_btl_ib_numbers_of(peer)[ends.remote].ud;
    case FOR_ANCHOR:
        return 0 != peer->host->atomic_paths ? mca_btl_ib_carries_atomics(peer->host, path)
                                             : far_end(peer, path)->flags & BTL_IB_ADDRESS_ANCHOR;
    default:
        return true;
    }
}

static unsigned drawbacks_of(const mca_btl_ib_peer_t *peer, int path)
{
    bool is_proven = mca_btl_ib_is_proven(peer->host, path);
    unsigned drawbacks = mca_btl_ib_is_up(near_end(peer, path)) ? 0 : PORT_DOWN;
    if (mca_btl_ib_has_failed(peer->host, path)) {
        drawbacks |= is_proven ? ON_PROBATION : DEAD;
    }
    if (path >= peer->host->pairing.rail_count
        && ((near_end(peer, path)->wire.flags | far_end(peer, path)->flags)
            & BTL_IB_ADDRESS_SPARE)) {
        drawbacks |= SPARE | (is_proven ? 0 : UNTRIED_SPARE);
    }
    return drawbacks;
}

/* Of the paths with the least drawbacks, the first that is not to be avoided, or else the first. */
static choice_t find_best(mca_btl_ib_peer_t *peer, purpose_t purpose, uint64_t avoided)
{
    choice_t best = {.path = -1, .drawbacks = UNFIT};
    for (int i = 0; i < peer->host->pairing.path_count; ++i) {
        unsigned drawbacks = is_fit(peer, i, purpose) ? drawbacks_of(peer, i) : UNFIT;
        uint64_t bit = avoided & mca_btl_ib_path_bit(i);
        if (drawbacks < best.drawbacks
            || (drawbacks == best.drawbacks && 0 != best.equals && 0 == bit)) {
            best = (choice_t){i, drawbacks, bit};
        } else if (drawbacks == best.drawbacks && 0 != best.equals) {
            best.equals |= bit;
        }
        if (0 == best.drawbacks && 0 == best.equals) {
            break;
        }
    }
    return best;
}

static bool seems_to_work(const mca_btl_ib_peer_t *peer, int path)
{
    return drawbacks_of(peer, path) < ON_PROBATION
           && !(peer->suspect_paths & mca_btl_ib_path_bit(path));
}

/* A bit for our port, and one for the peer's. */
static uint32_t ports_of(const mca_btl_ib_peer_t *peer, int path)
{
    return 1U << near_end(peer, path)->wire.port
           | 1U << (BTL_IB_MAX_PORTS + far_end(peer, path)->port);
}

static int find_substitute(const mca_btl_ib_peer_t *peer, int best, uint32_t taken)
{
    for (int i = 0; i < peer->host->pairing.path_count; ++i) {
        if (!(taken & ports_of(peer, i)) && seems_to_work(peer, i)
            && !(drawbacks_of(peer, i) & UNTRIED_SPARE) && speed_of(peer, i) >= speed_of(peer, best)
            && far_end(peer, i)->fabric == far_end(peer, best)->fabric) {
            return i;
        }
    }
    return best;
}

int mca_btl_ib_choose_rails(mca_btl_ib_peer_t *peer, int paths[BTL_IB_MAX_RAILS])
{
    int count = rail_count(peer);
    int best = find_best(peer, FOR_ANYTHING, peer->suspect_paths).path;
    uint32_t taken = 0;
    for (int i = 0; i < count; ++i) {
        taken |= seems_to_work(peer, i) ? ports_of(peer, i) : 0;
    }
    for (int i = 0; i < count; ++i) {
        paths[i] = seems_to_work(peer, i) ? i : find_substitute(peer, best, taken);
        taken |= ports_of(peer, paths[i]);
    }
    return count;
}

static bool is_rail(int lane)
{
    return BTL_IB_LANE_RDMA <= lane && lane < BTL_IB_LANE_NOTICE;
}

/* Lanes beyond the number of rails go round them again. */
static int rail_of(const mca_btl_ib_peer_t *peer, int lane)
{
    return (lane - BTL_IB_LANE_RDMA) % MAX(rail_count(peer), 1);
}

int mca_btl_ib_plan_lanes(const mca_btl_ib_peer_t *peer, uint32_t speeds[BTL_IB_MAX_RAILS])
{
    int rails = MAX(rail_count(peer), 1), each = 1;
    for (int i = 0; i < rail_count(peer); ++i) {
        int per_link = (int) howmany(speed_of(peer, i), SPEED_OF_QUEUE_PAIR);
        each = MAX(each, per_link * mca_btl_ib_port_of(near_end(peer, i))->links);
    }
    int lanes = rail_count(peer) * MIN(each, BTL_IB_MAX_RAILS / rails);
    for (int i = 0; i < lanes; ++i) {
        speeds[i] = speed_of(peer, i % rails);
    }
    return lanes;
}

static choice_t choose_for(mca_btl_ib_peer_t *peer, int lane)
{
    choice_t choice = find_best(peer, BTL_IB_LANE_ATOMICS == lane ? FOR_ANCHOR : FOR_ANYTHING,
                                peer->suspect_paths);
    int rails[BTL_IB_MAX_RAILS];
    if (is_rail(lane) && mca_btl_ib_choose_rails(peer, rails) > 0) {
        choice.path = rails[rail_of(peer, lane)];
    }
    return choice;
}

mca_btl_ib_path_t mca_btl_ib_choose_path(mca_btl_ib_lane_t *lane)
{
    mca_btl_ib_peer_t *peer = lane->peer;
    if (0 != lane->only_path) {
        return peer->host->pairing.paths[lane->only_path - 1];
    }
    choice_t choice = choose_for(peer, lane->index);
    peer->suspect_paths &= ~choice.equals; /* all have failed: go round again */
    int of_messages = peer->lanes[BTL_IB_LANE_MESSAGES].last_path - 1;
    bool follows
        = BTL_IB_LANE_NOTICE == lane->index && of_messages >= 0 && seems_to_work(peer, of_messages);
    return peer->host->pairing.paths[follows ? of_messages : MAX(choice.path, 0)];
}

bool mca_btl_ib_has_datagram_path(mca_btl_ib_peer_t *peer)
{
    return find_best(peer, FOR_DATAGRAMS, 0).path >= 0;
}

int mca_btl_ib_choose_datagram_path(mca_btl_ib_peer_t *peer)
{
    choice_t choice = find_best(peer, FOR_DATAGRAMS, peer->silent_paths | peer->suspect_paths);
    if (0 != choice.equals) {
        choice = find_best(peer, FOR_DATAGRAMS, peer->silent_paths);
        peer->silent_paths &= ~choice.equals; /* all have failed: go round again */
    }
    return choice.path;
}

bool mca_btl_ib_reaches_anchor(mca_btl_ib_peer_t *peer)
{
    unsigned drawbacks = find_best(peer, FOR_ANCHOR, 0).drawbacks;
    return drawbacks < DEAD
           || (drawbacks < UNFIT && find_best(peer, FOR_ANYTHING, 0).drawbacks >= DEAD);
}

bool mca_btl_ib_is_wrong_guess(const mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_peer_t *peer = connection->peer;
    bool needs_anchor = BTL_IB_LANE_ATOMICS == connection->lane_index && mca_btl_ib_is_self(peer);
    return drawbacks_of(peer, mca_btl_ib_path_index(peer, connection->path)) >= DEAD
           && find_best(peer, needs_anchor ? FOR_ANCHOR : FOR_ANYTHING, 0).drawbacks < DEAD;
}

bool mca_btl_ib_is_displaced(const mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_peer_t *peer = connection->peer;
    int lane = connection->lane_index;
    int path = mca_btl_ib_path_index(peer, connection->path);
    if (path < 0 || !(BTL_IB_LANE_MESSAGES == lane || is_rail(lane))) {
        return false;
    }
    int chosen = choose_for(peer, lane).path;
    return chosen != path && seems_to_work(peer, chosen) && mca_btl_ib_is_proven(peer->host, chosen)
           && (speed_of(peer, chosen) > speed_of(peer, path)
               || (is_rail(lane) && rail_of(peer, lane) == chosen));
}

bool mca_btl_ib_is_missed(mca_btl_ib_peer_t *peer, int path)
{
    if (!mca_btl_ib_has_failed(peer->host, path)) {
        return false;
    }
    choice_t best = find_best(peer, FOR_ANYTHING, 0);
    return path < rail_count(peer) || best.drawbacks >= ON_PROBATION
           || speed_of(peer, path) > speed_of(peer, best.path);
}

void mca_btl_ib_note_detour(const mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_peer_t *peer = connection->peer;
    int path = mca_btl_ib_path_index(peer, connection->path);
    if (BTL_IB_LANE_ATOMICS == connection->lane_index || mca_btl_ib_is_self(peer)) {
        return;
    }
    for (int i = 0; i < MAX(path, rail_count(peer)); ++i) {
        if (i != path && !seems_to_work(peer, i) && !mca_btl_ib_has_failed(peer->host, i)) {
            mca_btl_ib_note_failure(peer, i);
        }
    }
    /* A path may have been restored during the attempt. */
    if (mca_btl_ib_is_displaced(connection)) {
        peer->host->cabling->has_improved = true;
        mca_btl_ib_watch(peer);
    }
}

static int path_of_lane(const mca_btl_ib_peer_t *peer, int lane)
{
    const mca_btl_ib_connection_t *connection = mca_btl_ib_connection_on(peer, lane);
    return NULL != connection ? mca_btl_ib_path_index(peer, connection->path) : -1;
}

bool mca_btl_ib_is_fastest_path(const mca_btl_ib_peer_t *peer, mca_btl_ib_path_t path)
{
    uint32_t speed = speed_of(peer, mca_btl_ib_path_index(peer, path));
    int as_fast = 0;
    for (int i = 0; i < peer->host->pairing.path_count; ++i) {
        as_fast += speed_of(peer, i) >= speed;
    }
    return 1 == as_fast;
}

void mca_btl_ib_abandon_path(mca_btl_ib_peer_t *peer, int path, mca_btl_ib_cause_t cause)
{
    if (path < 0 || peer->host->pairing.path_count < 2
        || 0 == mca_btl_ib_settings.recovery_timeout) {
        return;
    }
    mca_btl_ib_note_failure(peer, path);
    peer->suspect_paths |= mca_btl_ib_path_bit(path);
    for (int i = 0; i < BTL_IB_LANE_NOTICE; ++i) {
        mca_btl_ib_connection_t *connection = mca_btl_ib_connection_on(peer, i);
        if (path != path_of_lane(peer, i)) {
            continue;
        }
        /* An atomic in flight may yet outlive the outage, and could not be sent again. */
        if (BTL_IB_LANE_ATOMICS == i && connection->established) {
            connection->suspect = true;
        } else {
            mca_btl_ib_connection_drop(connection, cause);
        }
    }
}

void mca_btl_ib_connection_fail(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t cause,
                                bool blame_path)
{
    if (NULL == connection->lane) {
        return;
    }
    mca_btl_ib_peer_t *peer = connection->peer;
    int path = mca_btl_ib_path_index(peer, connection->path);
    blame_path &= !connection->closing.fin_sent; /* the peer may just have dropped its end */
    mca_btl_ib_connection_drop(connection, cause);
    if (blame_path) {
        mca_btl_ib_abandon_path(peer, path, cause);
    }
}

void mca_btl_ib_peer_disconnect(mca_btl_ib_peer_t *peer, const char *why)
{
    for (int i = 0; NULL != peer->lanes && i < BTL_IB_ALL_LANES; ++i) {
        peer->lanes[i].wanted = false;
        if (NULL != peer->lanes[i].connection) {
            mca_btl_ib_connection_drop(peer->lanes[i].connection, (mca_btl_ib_cause_t){why, 0});
        }
    }
}

void mca_btl_ib_peer_left(mca_btl_ib_peer_t *peer)
{
    peer->gone = true;
    mca_btl_ib_peer_disconnect(peer, "the peer has finalized");
    mca_btl_ib_announce_peer(peer);
}

#include "btl_ib/connect/btl_ib_paths.h"

#include "btl_ib/connect/btl_ib_events.h"
#include "btl_ib/queues/btl_ib_ud_qp.h"

#include <sys/param.h>

/* A set of paths has a bit for each index in the peer's pairing. */
static unsigned paths_allowed(const mca_btl_ib_lane_t *lane)
{
    const mca_btl_ib_peer_t *peer = lane->peer;
    if (BTL_IB_LANE_ATOMICS != lane->index) {
        return (1U << peer->host->pairing.path_count) - 1;
    }
    return 0 != peer->host->atomic_paths ? peer->host->atomic_paths : peer->host->anchor_paths;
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

static int path_of_lane(const mca_btl_ib_peer_t *peer, int lane)
{
    const mca_btl_ib_connection_t *connection = mca_btl_ib_connection_on(peer, lane);
    return NULL != connection ? mca_btl_ib_path_index(peer, connection->path) : -1;
}

static unsigned paths_of_rails(const mca_btl_ib_peer_t *peer)
{
    unsigned used = 0;
    for (int i = BTL_IB_LANE_RDMA; i < BTL_IB_LANE_NOTICE; ++i) {
        int path = path_of_lane(peer, i);
        used |= path >= 0 ? 1U << path : 0;
    }
    return used;
}

static unsigned prefer(unsigned paths, unsigned preferred)
{
    return 0 != (paths & preferred) ? paths & preferred : paths;
}

mca_btl_ib_path_t mca_btl_ib_choose_path(mca_btl_ib_lane_t *lane)
{
    mca_btl_ib_peer_t *peer = lane->peer;
    unsigned paths = prefer(paths_allowed(lane), paths_with_port_up(&peer->host->pairing));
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
    return peer->host->pairing.paths[__builtin_ctz(paths)];
}

unsigned mca_btl_ib_datagram_paths(mca_btl_ib_peer_t *peer)
{
    unsigned paths = 0;
    for (int i = 0; i < peer->host->pairing.path_count; ++i) {
        mca_btl_ib_path_t path = peer->host->pairing.paths[i];
        if ((mca_btl_ib_ud_qps.running >> path.local & 1)
            && 0 != mca_btl_ib_numbers_of(peer)[path.remote].ud) {
            paths |= 1U << i;
        }
    }
    return paths;
}

int mca_btl_ib_choose_datagram_path(mca_btl_ib_peer_t *peer)
{
    unsigned paths
        = prefer(mca_btl_ib_datagram_paths(peer), paths_with_port_up(&peer->host->pairing));
    if (0 == (paths & ~peer->silent_paths)) {
        peer->silent_paths &= ~paths; /* all have failed: go round again */
    }
    return __builtin_ffs((int) prefer(paths & ~peer->silent_paths, ~peer->suspect_paths)) - 1;
}

static uint32_t speed_of(const mca_btl_ib_peer_t *peer, mca_btl_ib_path_t path)
{
    return MIN(mca_btl_ib_fabric.addresses[path.local].wire.speed,
               peer->host->addresses[path.remote].speed);
}

bool mca_btl_ib_is_fastest_path(const mca_btl_ib_peer_t *peer, mca_btl_ib_path_t path)
{
    int as_fast = 0;
    for (int i = 0; i < peer->host->pairing.path_count; ++i) {
        as_fast += speed_of(peer, peer->host->pairing.paths[i]) >= speed_of(peer, path);
    }
    return 1 == as_fast;
}

void mca_btl_ib_abandon_path(mca_btl_ib_peer_t *peer, int path, mca_btl_ib_cause_t cause)
{
    if (path < 0 || peer->host->pairing.path_count < 2
        || 0 == mca_btl_ib_settings.recovery_timeout) {
        return;
    }
    peer->suspect_paths |= 1U << path;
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

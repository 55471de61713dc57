/* Which path a lane tries next, and how a peer's connections leave a path or end together. */
#ifndef MCA_BTL_IB_PATHS_H
#define MCA_BTL_IB_PATHS_H

#include "btl_ib/connect/btl_ib_connection.h"

mca_btl_ib_path_t mca_btl_ib_choose_path(mca_btl_ib_lane_t *lane);
/* Whether some path has a UD queue pair at both ends. */
bool mca_btl_ib_has_datagram_path(mca_btl_ib_peer_t *peer);
/* The index of the best of those, or -1. */
int mca_btl_ib_choose_datagram_path(mca_btl_ib_peer_t *peer);
/* Fills in the index of the path that each rail should take now, and returns the number of rails.
 * A rail whose own path has failed takes a like one on free ports, or else shares the best. */
int mca_btl_ib_choose_rails(mca_btl_ib_peer_t *peer, int paths[BTL_IB_MAX_RAILS]);
/* Returns the number of lanes that share a large transfer, and gives the speed of each one's rail.
 */
int mca_btl_ib_plan_lanes(const mca_btl_ib_peer_t *peer, uint32_t speeds[BTL_IB_MAX_RAILS]);
/* False if no path leads to the peer's anchor, or only others work. */
bool mca_btl_ib_reaches_anchor(mca_btl_ib_peer_t *peer);
/* Whether the path of an attempt has turned out to be dead, and another is not. */
bool mca_btl_ib_is_wrong_guess(const mca_btl_ib_connection_t *connection);
/* Whether the connection is on a slower path than it could be, or off its rail's own. */
bool mca_btl_ib_is_displaced(const mca_btl_ib_connection_t *connection);
/* Whether this path has failed, and some lane would return to it. */
bool mca_btl_ib_is_missed(mca_btl_ib_peer_t *peer, int path);
/* For a connection that we have asked for. Blames the better paths that it has passed over. */
void mca_btl_ib_note_detour(const mca_btl_ib_connection_t *connection);
/* Whether no other path to the peer is as fast. */
bool mca_btl_ib_is_fastest_path(const mca_btl_ib_peer_t *peer, mca_btl_ib_path_t path);
/* Moves the peer's lanes off a path, if there is another. Does nothing if `path` is -1. */
void mca_btl_ib_abandon_path(mca_btl_ib_peer_t *peer, int path, mca_btl_ib_cause_t cause);
/* Drops a connection unless that has happened. With `blame_path`, its siblings move too. */
void mca_btl_ib_connection_fail(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t cause,
                                bool blame_path);

/* Drops all of the peer's connections, and stops making new ones. */
void mca_btl_ib_peer_disconnect(mca_btl_ib_peer_t *peer, const char *why);
/* The same for good, with an event. */
void mca_btl_ib_peer_left(mca_btl_ib_peer_t *peer);

#endif

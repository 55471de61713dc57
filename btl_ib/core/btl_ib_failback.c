#include "btl_ib/core/btl_ib_failback.h"

#include "btl_ib/connect/btl_ib_cabling.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/connect/btl_ib_survey.h"
#include "btl_ib/core/btl_ib_closing.h"

#include <sys/param.h>

#define SHORTEST_PAUSE (100 * BTL_IB_MS)
#define LONGEST_PAUSE  (10 * BTL_IB_SECOND)
/* A path that has never worked is most likely not cabled, so its pauses have no upper limit. */
#define FIRST_PAUSE_OF_GUESS (2 * BTL_IB_SECOND)

static bool has_displaced_lane(const mca_btl_ib_peer_t *peer)
{
    bool is_displaced = false;
    for (int i = 0; i < BTL_IB_LANE_NOTICE; ++i) {
        const mca_btl_ib_connection_t *connection = mca_btl_ib_connection_on(peer, i);
        is_displaced
            |= NULL != connection && connection->established && mca_btl_ib_is_displaced(connection);
    }
    return is_displaced;
}

static void move_connections(const mca_btl_ib_cabling_t *cabling)
{
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        if (cabling != peer->host->cabling) {
            continue;
        }
        peer->suspect_paths = peer->silent_paths = 0;
        const mca_btl_ib_connection_t *messages
            = mca_btl_ib_connection_on(peer, BTL_IB_LANE_MESSAGES);
        if (NULL != messages && NULL != messages->endpoint && !messages->closing.active
            && has_displaced_lane(peer)) {
            mca_btl_ib_explain("moving back to a better path to rank %u", peer->name.vpid);
            mca_btl_ib_start_closing(messages->endpoint);
        }
    }
}

/* A connected peer serves best, since it is the one that has something to gain. */
static mca_btl_ib_peer_t *find_witness(mca_btl_ib_cabling_t *cabling)
{
    const mca_btl_ib_connection_t *holder;
    LIST_FOREACH (holder, &mca_btl_ib_holders, in_holders) {
        if (cabling == holder->peer->host->cabling && !holder->peer->gone) {
            return holder->peer;
        }
    }
    return cabling->witness->gone || mca_btl_ib_is_self(cabling->witness) ? NULL : cabling->witness;
}

static mca_btl_ib_time_t pause_of(const mca_btl_ib_cabling_t *cabling, bool answers,
                                  mca_btl_ib_time_t now)
{
    mca_btl_ib_time_t age = now - cabling->failed_at;
    if (!answers && !cabling->has_lost) {
        return MAX(age, FIRST_PAUSE_OF_GUESS);
    }
    mca_btl_ib_time_t pause = answers ? MIN(age, mca_btl_ib_hold_time(cabling)) / 4 : age / 4;
    return MIN(MAX(pause, SHORTEST_PAUSE), LONGEST_PAUSE);
}

/* On iWARP an attempt cannot be withdrawn, and MPI_Finalize has to wait for its end. */
static bool has_attempt_out(const mca_btl_ib_cabling_t *cabling)
{
    const mca_btl_ib_connection_t *connection;
    LIST_FOREACH (connection, &mca_btl_ib_parked, parked) {
        if (cabling == connection->peer->host->cabling) {
            return true;
        }
    }
    return false;
}

/* Returns whether any path is missed. */
static bool check(mca_btl_ib_cabling_t *cabling, mca_btl_ib_time_t now)
{
    mca_btl_ib_peer_t *witness = find_witness(cabling);
    bool misses = false, answers = false;
    for (int i = 0; NULL != witness && i < witness->host->pairing.path_count; ++i) {
        if (mca_btl_ib_is_missed(witness, i)) {
            misses = true;
            answers |= mca_btl_ib_is_proven(witness->host, i);
        }
    }
    if (misses && 0 != cabling->next_check
        && (answers || cabling->has_lost || !has_attempt_out(cabling))) {
        mca_btl_ib_check_missed_paths(witness);
    }
    cabling->next_check = now + pause_of(cabling, answers, now);
    return misses;
}

void mca_btl_ib_run_failback_timer(void)
{
    mca_btl_ib_watched_t *watched = &mca_btl_ib_watched;
    if (OPAL_LIKELY(LIST_EMPTY(&watched->list)) || mca_btl_ib_listeners.leaving
        || mca_btl_ib_now() < watched->next_due) {
        return;
    }
    mca_btl_ib_time_t now = mca_btl_ib_now();
    watched->next_due = UINT64_MAX;
    for (mca_btl_ib_cabling_t *cabling = LIST_FIRST(&watched->list), *next; NULL != cabling;
         cabling = next) {
        next = LIST_NEXT(cabling, in_watched);
        if (cabling->has_improved) {
            cabling->has_improved = false;
            move_connections(cabling);
        }
        if (now >= cabling->next_check && !check(cabling, now)) {
            cabling->is_watched = false;
            LIST_REMOVE(cabling, in_watched);
        } else {
            watched->next_due = MIN(watched->next_due, cabling->next_check);
        }
    }
}

#include "btl_ib/core/btl_ib_closing.h"

#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/messages/btl_ib_ack.h"
#include "btl_ib/rdma/btl_ib_lane.h"
#include "btl_ib/base/btl_ib_due.h"

/* The peer may drop its end before its adapter has acknowledged our FIN. */
#define LAST_COMPLETION_TIME (100 * BTL_IB_MS)
#define FIRST_KEEPALIVE      (20 * BTL_IB_MS)

static bool may_send_fin(const mca_btl_ib_endpoint_t *endpoint)
{
    return mca_btl_ib_listeners.leaving || endpoint->peer->is_parting
           || (0 == mca_btl_ib_unacknowledged(&endpoint->sequence)
               && !mca_btl_ib_lanes_are_in_use(endpoint));
}

static void advance(mca_btl_ib_connection_t *connection, mca_btl_ib_time_t now)
{
    mca_btl_ib_endpoint_t *endpoint = connection->endpoint;
    if (!connection->closing.fin_sent && may_send_fin(endpoint)) {
        connection->closing.has_said_goodbye = mca_btl_ib_listeners.leaving;
        connection->closing.fin_sent = mca_btl_ib_send_fin(endpoint, mca_btl_ib_listeners.leaving);
        connection->closing.since = connection->closing.fin_sent ? now : connection->closing.since;
    }
    mca_btl_ib_time_t waited = now - connection->closing.since;
    if (connection->closing.fin_sent && connection->closing.fin_heard) {
        if (!mca_btl_ib_has_signalled_sends(&endpoint->sender) || waited > LAST_COMPLETION_TIME) {
            endpoint->peer->is_parting |= connection->closing.has_said_goodbye;
            mca_btl_ib_connection_fail(connection, (mca_btl_ib_cause_t){"it was closed", 0}, false);
        }
    } else if (waited > mca_btl_ib_timeout() / 4) {
        /* The peer may be stopped, and others wait for the room. A replay makes up for it. */
        connection->closing.fin_sent = true;
        mca_btl_ib_connection_fail(connection, (mca_btl_ib_cause_t){"it was closed", 0}, false);
    } else if (waited > FIRST_KEEPALIVE << connection->closing.keepalives) {
        /* If the peer's end fails now, it counts as closed, and the peer tells nobody. */
        ++connection->closing.keepalives;
        mca_btl_ib_send_keepalive(endpoint);
    }
}

void mca_btl_ib_start_closing(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_connection_t *connection = endpoint->sender.connection;
    if (NULL == connection || BTL_IB_READY != connection->state || connection->closing.active) {
        return;
    }
    connection->closing.active = true;
    connection->closing.since = mca_btl_ib_now();
    LIST_INSERT_HEAD(&mca_btl_ib_closing, connection, in_state);
    mca_btl_ib_block(endpoint);
    mca_btl_ib_lanes_pause(endpoint);
    if (0 != mca_btl_ib_unacknowledged(&endpoint->sequence)) {
        (void) mca_btl_ib_send_wake(endpoint);
        mca_btl_ib_solicit(endpoint);
    }
    advance(connection, connection->closing.since);
    mca_btl_ib_due |= BTL_IB_DUE_TURNOVER;
    mca_btl_ib_watchdog_start();
}

bool mca_btl_ib_run_closing_timers(void)
{
    mca_btl_ib_connection_t *next = LIST_FIRST(&mca_btl_ib_closing);
    while (NULL != next) {
        mca_btl_ib_connection_t *connection = next;
        next = LIST_NEXT(connection, in_state);
        advance(connection, mca_btl_ib_now());
    }
    return !LIST_EMPTY(&mca_btl_ib_closing);
}

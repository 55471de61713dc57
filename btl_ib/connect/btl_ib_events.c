#include "btl_ib/connect/btl_ib_events.h"

#include "btl_ib/base/btl_ib_due.h"
#include "btl_ib/base/btl_ib_watchdog.h"

static mca_btl_ib_connection_t *connections, **connections_end = &connections;
static mca_btl_ib_peer_t *peers;

static void make_due(void)
{
    mca_btl_ib_due |= BTL_IB_DUE_EVENTS;
    mca_btl_ib_watchdog_start();
}

void mca_btl_ib_announce_connection(mca_btl_ib_connection_t *connection)
{
    if (!connection->in_events) {
        connection->in_events = true;
        connection->next_event = NULL;
        *connections_end = connection;
        connections_end = &connection->next_event;
    }
    make_due();
}

void mca_btl_ib_announce_peer(mca_btl_ib_peer_t *peer)
{
    if (!peer->in_events) {
        peer->in_events = true;
        peer->next_event = peers;
        peers = peer;
    }
    make_due();
}

mca_btl_ib_connection_t *mca_btl_ib_next_connection_event(void)
{
    mca_btl_ib_connection_t *connection = connections;
    if (NULL != connection) {
        connection->in_events = false;
        if (NULL == (connections = connection->next_event)) {
            connections_end = &connections;
        }
    }
    return connection;
}

mca_btl_ib_peer_t *mca_btl_ib_next_peer_event(void)
{
    mca_btl_ib_peer_t *peer = peers;
    if (NULL != peer) {
        peer->in_events = false;
        peers = peer->next_event;
    }
    return peer;
}

#include "btl_ib/connect/btl_ib_connection.h"

#include "btl_ib/base/btl_ib_watchdog.h"
#include "btl_ib/connect/btl_ib_cabling.h"
#include "btl_ib/connect/btl_ib_events.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/connect/btl_ib_budget.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    SCRATCH_SIZE = 4096,
    /* Connections that fail slowly, with no work done, use up the timeout in so many attempts. */
    SLOW_FAILURES = 4,
};

mca_btl_ib_connection_t *mca_btl_ib_connections[BTL_IB_CONNECTION_BUCKETS];
mca_btl_ib_connection_list_t mca_btl_ib_accepted, mca_btl_ib_closing, mca_btl_ib_parked,
    mca_btl_ib_holders;
mca_btl_ib_slab_t mca_btl_ib_scratch;

/* The target of a one-way lane posts nothing, so the layers above never hear of it. */
static bool is_served(const mca_btl_ib_connection_t *connection)
{
    return !connection->initiator
           && mca_btl_ib_lane_is_one_way(connection->peer, connection->lane_index);
}

/* Differs between connections, so that a late packet of an old one fits no new one. */
static uint32_t first_psn(void)
{
    static uint32_t count;
    return (uint32_t) (++count + mca_btl_ib_now()) * 2654435761U >> 8;
}

/* Either end posts on a rail. Its one receive is for the ready-to-use packet. */
static int prepare_rail(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t *cause)
{
    struct ibv_sge byte = {(uintptr_t) mca_btl_ib_scratch.base, 1,
                           mca_btl_ib_scratch.region.lkeys[connection->device->index]};
    struct ibv_recv_wr request = {.wr_id = BTL_IB_WORK_RECEIVE, .sg_list = &byte, .num_sge = 1},
                       *refused;
    int error = connection->initiator ? 0 : ibv_post_recv(connection->qp.verbs, &request, &refused);
    return 0 == error ? 0 : mca_btl_ib_failed(cause, "ibv_post_recv", abs(error));
}

/* Of an adapter that has no queue pair left, mlx5 can say EAGAIN, and Soft-RoCE says EINVAL. */
static void note_refusal(const mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t *cause)
{
    if (EAGAIN == cause->error
        || (EINVAL == cause->error && mca_btl_ib_fabric.totals.queue_pairs > 0
            && 0 == strcmp(cause->what, "ibv_create_qp"))) {
        cause->error = ENOMEM;
        mca_btl_ib_note_shortage(BTL_IB_QUEUE_PAIRS, connection->device, 0);
    }
    if (ENOMEM != cause->error) {
        return;
    }
    if (mca_btl_ib_is_self(connection->peer)) {
        /* Nothing can replace a loopback, so others make way for both its ends. */
        mca_btl_ib_budget_note_refusal(2);
        connection->peer->needs_room = true;
        mca_btl_ib_announce_peer(connection->peer);
    } else if (BTL_IB_LANE_MESSAGES == connection->lane_index) {
        mca_btl_ib_budget_note_refusal(0);
    }
}

static int prepare_device(mca_btl_ib_device_t *device, mca_btl_ib_cause_t *cause)
{
    if (0 != mca_btl_ib_activate(device, cause)) {
        return -1;
    }
    return NULL != mca_btl_ib_scratch.base
               ? 0
               : mca_btl_ib_slab_create(&mca_btl_ib_scratch, SCRATCH_SIZE, BTL_IB_SLAB_SCRATCH,
                                        cause);
}

static mca_btl_ib_qp_role_t role_of(const mca_btl_ib_connection_t *connection)
{
    switch (connection->lane_index) {
    case BTL_IB_LANE_MESSAGES:
        return BTL_IB_QP_MESSAGES;
    case BTL_IB_LANE_NOTICE:
        return BTL_IB_QP_NOTICE;
    default:
        return is_served(connection) ? BTL_IB_QP_TARGET : BTL_IB_QP_ORIGIN;
    }
}

static int create_qp(mca_btl_ib_connection_t *connection, bool may_share_receives,
                     mca_btl_ib_cause_t *cause)
{
    const mca_btl_ib_local_address_t *address = connection->qp.address;
    bool notice = BTL_IB_LANE_NOTICE == connection->lane_index;
    if (NULL != address->lost) {
        return mca_btl_ib_failed(cause, address->lost, 0);
    }
    if (notice && mca_btl_ib_listener_of(connection)->method->lossy) {
        return 0;
    }
    if (mca_btl_ib_lane_is_optional(connection->lane)
        && !mca_btl_ib_qp_is_affordable(connection->device)) {
        return mca_btl_ib_failed(cause, "no room for another queue pair", ENOMEM);
    }
    if (!notice && 0 != prepare_device(connection->port->device, cause)) {
        return -1;
    }
    mca_btl_ib_qp_role_t role = role_of(connection);
    may_share_receives = may_share_receives && (address->wire.flags & BTL_IB_ADDRESS_HAS_SRQ);
    if (0
        != mca_btl_ib_qp_create(&connection->qp, address, role, may_share_receives, connection,
                                cause)) {
        note_refusal(connection, cause);
        return -1;
    }
    if (BTL_IB_QP_ORIGIN == role
        && !mca_btl_ib_lane_is_one_way(connection->peer, connection->lane_index)
        && 0 != prepare_rail(connection, cause)) {
        mca_btl_ib_qp_destroy(&connection->qp);
        return -1;
    }
    connection->qp_number = connection->qp.verbs->qp_num;
    mca_btl_ib_connection_t **bucket = mca_btl_ib_connection_bucket(connection->qp_number);
    connection->next_in_bucket = *bucket;
    *bucket = connection;
    return 0;
}

mca_btl_ib_connection_t *mca_btl_ib_connection_create(mca_btl_ib_lane_t *lane,
                                                      mca_btl_ib_path_t path, bool initiator,
                                                      bool may_share_receives,
                                                      mca_btl_ib_cause_t *cause)
{
    mca_btl_ib_connection_t *connection = malloc(sizeof(*connection));
    if (NULL == connection) {
        mca_btl_ib_note_shortage(BTL_IB_OTHER_MEMORY, NULL, 0);
        mca_btl_ib_failed(cause, "malloc", ENOMEM);
        return NULL;
    }
    const mca_btl_ib_local_address_t *address = &mca_btl_ib_fabric.addresses[path.local];
    *connection = (mca_btl_ib_connection_t){.state = BTL_IB_CONNECTING,
                                            .device = mca_btl_ib_port_of(address)->device,
                                            .port = mca_btl_ib_port_of(address),
                                            .qp.address = address,
                                            .peer = lane->peer,
                                            .lane = lane,
                                            .lane_index = lane->index,
                                            .path = path,
                                            .initiator = initiator};
    if (0 != create_qp(connection, may_share_receives, cause)) {
        free(connection);
        return NULL;
    }
    connection->sent = (mca_btl_ib_handshake_t){
        .version = BTL_IB_WIRE_VERSION,
        .lane = lane->index,
        .key = connection->device->key,
        .address = path.local,
        .credits = connection->qp.own_receives,
        .jobid = OPAL_PROC_MY_NAME.jobid,
        .vpid = OPAL_PROC_MY_NAME.vpid,
        .qp_number = connection->qp_number,
        .psn = first_psn(),
        .buffer_size = mca_btl_ib_settings.buffer_size,
    };
    ++lane->peer->connections;
    return lane->connection = connection;
}

void mca_btl_ib_connection_prepare_request(mca_btl_ib_connection_t *connection)
{
    const mca_btl_ib_address_t *ours = &connection->qp.address->wire;
    const mca_btl_ib_address_t *theirs
        = &connection->peer->host->addresses[connection->path.remote];
    mca_btl_ib_handshake_t *request = &connection->sent;
    request->kind = BTL_IB_REQUEST;
    request->attempt = mca_btl_ib_next_attempt(connection->lane);
    request->token = connection->peer->token;
    request->mtu = MIN(ours->mtu, theirs->mtu);
    request->read_depth = MIN(ours->read_depth, theirs->read_depth);
}

mca_btl_ib_qp_terms_t mca_btl_ib_connection_terms(const mca_btl_ib_connection_t *connection,
                                                  const mca_btl_ib_handshake_t *heard)
{
    return (mca_btl_ib_qp_terms_t){
        .remote_number = heard->qp_number,
        .remote_psn = heard->psn,
        .local_psn = connection->sent.psn,
        .pkey_index = connection->qp.address->pkey_index,
        .mtu = MIN(connection->sent.mtu, heard->mtu),
        .read_depth = MIN(connection->sent.read_depth, heard->read_depth),
        .remote_shares_receives = BTL_IB_LANE_MESSAGES == heard->lane && 0 == heard->credits};
}

static void explain(const mca_btl_ib_connection_t *connection)
{
    static const char *const lanes[]
        = {"messages", "atomics", "RDMA rail 0", "RDMA rail 1", "RDMA rail 2", "RDMA rail 3"};
    const mca_btl_ib_qp_t *qp = &connection->qp;
    const char *receives = qp->own_receives > 0   ? ", own receive queue with credits"
                           : NULL != qp->receives ? ", shared receive queue"
                                                  : "";
    mca_btl_ib_explain("%s rank %u for %s on %s: MTU %d, read depth %d, inline %u%s",
                       connection->initiator ? "connected to" : "accepted",
                       connection->peer->name.vpid, lanes[connection->lane_index],
                       connection->port->name, 128 << connection->sent.mtu,
                       connection->sent.read_depth, qp->max_inline, receives);
}

void mca_btl_ib_connection_establish(mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_peer_t *peer = connection->peer;
    int path = mca_btl_ib_path_index(peer, connection->path);
    connection->lane->wanted = false;
    connection->lane->last_path = path + 1;
    if (path >= 0) {
        peer->suspect_paths &= ~mca_btl_ib_path_bit(path);
        mca_btl_ib_restore(peer, path);
    }
    connection->established = true;
    connection->since = mca_btl_ib_now();
    mca_btl_ib_fabric.totals.connections += 1;
    explain(connection);

    mca_btl_ib_note_contact(peer);
    if (BTL_IB_LANE_MESSAGES == connection->lane_index) {
        LIST_INSERT_HEAD(&mca_btl_ib_holders, connection, in_holders);
        if (peer == mca_btl_ib_budget.promised) {
            mca_btl_ib_budget.promised = NULL;
        }
    }
    if (is_served(connection)) {
        connection->state = BTL_IB_READY;
    } else if (connection->initiator) {
        connection->state = BTL_IB_READY;
        mca_btl_ib_announce_connection(connection);
    } else {
        connection->state = BTL_IB_ACCEPTED;
        LIST_INSERT_HEAD(&mca_btl_ib_accepted, connection, in_state);
        mca_btl_ib_watchdog_start();
    }
}

void mca_btl_ib_connection_confirm(mca_btl_ib_connection_t *connection)
{
    LIST_REMOVE(connection, in_state);
    connection->state = BTL_IB_READY;
    mca_btl_ib_announce_connection(connection);
}

void mca_btl_ib_connection_release(mca_btl_ib_connection_t *connection)
{
    if (BTL_IB_CLOSED != connection->state) {
        connection->state = BTL_IB_CLOSED;
        mca_btl_ib_budget.draining -= mca_btl_ib_qp_is_in_budget(&connection->qp);
        if (0 == --connection->peer->connections) {
            mca_btl_ib_announce_peer(connection->peer);
        }
    }
    if (connection->connect_is_out) {
        return;
    }
    if (NULL != connection->qp.verbs) {
        mca_btl_ib_connection_t **at = mca_btl_ib_connection_bucket(connection->qp_number);
        while (connection != *at) {
            at = &(*at)->next_in_bucket;
        }
        *at = connection->next_in_bucket;
    }
    mca_btl_ib_qp_destroy(&connection->qp);
    mca_btl_ib_unpin_and_free(connection->ring);
    mca_btl_ib_unpin_and_free(connection->acks);
    free(connection);
}

static void disconnect(mca_btl_ib_connection_t *connection)
{
    const mca_btl_ib_method_t *method = mca_btl_ib_listener_of(connection)->method;
    if (connection->connect_is_out) {
        LIST_INSERT_HEAD(&mca_btl_ib_parked, connection, parked);
    } else if (NULL != method->disconnect) {
        method->disconnect(connection);
    }
}

bool mca_btl_ib_connection_connect_ended(mca_btl_ib_connection_t *connection)
{
    connection->connect_is_out = false;
    if (NULL != connection->lane) {
        return true;
    }
    LIST_REMOVE(connection, parked);
    disconnect(connection);
    if (BTL_IB_CLOSED == connection->state) {
        mca_btl_ib_connection_release(connection);
    }
    return false;
}

/* While a connection stood, the lane may have been idle rather than failing. */
static void discount_lifetime(mca_btl_ib_lane_t *lane, mca_btl_ib_time_t lifetime)
{
    if (0 != lane->failing_since) {
        lane->failing_since += lifetime - MIN(lifetime, mca_btl_ib_timeout() / SLOW_FAILURES);
        lane->failing_since = MIN(lane->failing_since, mca_btl_ib_now());
    }
}

static void drop(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t cause)
{
    /* Before any successor is confirmed, so that no write of this one lands later. */
    mca_btl_ib_qp_halt(&connection->qp);
    disconnect(connection);
    if (BTL_IB_ACCEPTED == connection->state || connection->closing.active) {
        LIST_REMOVE(connection, in_state);
    }
    if (connection->established && BTL_IB_LANE_MESSAGES == connection->lane_index) {
        LIST_REMOVE(connection, in_holders);
    }
    mca_btl_ib_budget.draining += mca_btl_ib_qp_is_in_budget(&connection->qp);
    mca_btl_ib_time_t now = mca_btl_ib_now();
    if (connection->established) {
        discount_lifetime(connection->lane, now - connection->since);
    }
    connection->lane->connection = NULL;
    connection->lane->next_try = 0; /* if the lane is still wanted, at once */
    connection->lane = NULL;
    connection->cause = cause;
    connection->since = now;
    connection->state = BTL_IB_DRAINING;
    bool has_posted = connection->established || connection->probe.posted > 0
                      || connection->qp.own_receives > 0;
    if (is_served(connection) || !has_posted) {
        mca_btl_ib_connection_release(connection);
    } else {
        mca_btl_ib_announce_connection(connection);
    }
}

void mca_btl_ib_connection_drop(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t cause)
{
    if (!connection->closing.fin_sent) {
        drop(connection, cause);
        return;
    }
    mca_btl_ib_peer_t *peer = connection->peer;
    for (mca_btl_ib_lane_t *lane = peer->lanes; lane < peer->lanes + BTL_IB_ALL_LANES; ++lane) {
        lane->wanted = false;
        lane->failing_since = 0;
        lane->last_path = 0; /* the next connection may take another, and this is not to blame */
        if (NULL != lane->connection) {
            lane->connection->was_closed = true;
            mca_btl_ib_fabric.totals.closed_connections
                += lane->connection->established && !peer->is_parting;
            drop(lane->connection, cause);
        }
    }
}

/* The life of a link, whichever end dialled. */
#include "btl_ib/connect/btl_ib_method.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

static mca_btl_ib_connector_t *const connector = &mca_btl_ib_connector;

/* The target of a one-sided lane posts nothing, so the layers above never hear of it. */
static bool is_served(const mca_btl_ib_link_t *link)
{
    return !link->dialled && BTL_IB_LANE_MESSAGES != link->lane_index;
}

static void destroy(mca_btl_ib_link_t *link)
{
    link->released = true;
    if (!link->connecting) {
        mca_btl_ib_qp_destroy(&link->qp);
        free(link);
    }
}

static void hang_up(mca_btl_ib_link_t *link)
{
    const mca_btl_ib_method_t *method = mca_btl_ib_listener_of(link)->method;
    if (link->connecting) {
        link->next_parked = connector->parked;
        connector->parked = link;
    } else if (NULL != method->hang_up) {
        method->hang_up(link);
    }
}

bool mca_btl_ib_link_connect_ended(mca_btl_ib_link_t *link)
{
    link->connecting = false;
    if (NULL != link->lane) {
        return true;
    }
    mca_btl_ib_link_t **at = &connector->parked;
    while (link != *at) {
        at = &(*at)->next_parked;
    }
    *at = link->next_parked;
    hang_up(link);
    if (link->released) {
        destroy(link);
    }
    return false;
}

/* Differs from link to link, so that a late packet of an old one fits no new one. */
static uint32_t first_psn(void)
{
    static uint32_t links;
    return (uint32_t) (++links + mca_btl_ib_now()) * 2654435761U >> 8;
}

mca_btl_ib_link_t *mca_btl_ib_link_create(mca_btl_ib_lane_t *lane, mca_btl_ib_path_t path,
                                          bool dialled, bool may_share_receives,
                                          mca_btl_ib_cause_t *cause)
{
    mca_btl_ib_link_t *link = malloc(sizeof(*link));
    if (NULL == link) {
        mca_btl_ib_failed(cause, "malloc", ENOMEM);
        return NULL;
    }
    const mca_btl_ib_local_address_t *address = &mca_btl_ib_fabric.addresses[path.local];
    *link = (mca_btl_ib_link_t){.qp.address = address,
                                .peer = lane->peer,
                                .lane_index = lane->index,
                                .path = path,
                                .dialled = dialled,
                                .lane = lane};
    bool notice = BTL_IB_LANE_NOTICE == lane->index;
    mca_btl_ib_qp_role_t role = BTL_IB_LANE_MESSAGES == lane->index ? BTL_IB_QP_MESSAGES
                                : dialled && !notice                ? BTL_IB_QP_ORIGIN
                                                                    : BTL_IB_QP_TARGET;
    may_share_receives = may_share_receives && (address->wire.flags & BTL_IB_ADDRESS_HAS_SRQ);
    if (!(notice && mca_btl_ib_listener_of(link)->method->lossy)
        && 0 != mca_btl_ib_qp_create(&link->qp, address, role, may_share_receives, link, cause)) {
        free(link);
        return NULL;
    }
    link->said = (mca_btl_ib_handshake_t){
        .version = BTL_IB_WIRE_VERSION,
        .lane = lane->index,
        .address = path.local,
        .credits = link->qp.own_receives,
        .jobid = OPAL_PROC_MY_NAME.jobid,
        .vpid = OPAL_PROC_MY_NAME.vpid,
        .qp_number = NULL != link->qp.verbs ? link->qp.verbs->qp_num : 0,
        .psn = first_psn(),
    };
    lane->link = link;
    return link;
}

mca_btl_ib_qp_terms_t mca_btl_ib_link_terms(const mca_btl_ib_link_t *link,
                                            const mca_btl_ib_handshake_t *heard)
{
    return (mca_btl_ib_qp_terms_t){.remote_number = heard->qp_number,
                                   .remote_psn = heard->psn,
                                   .local_psn = link->said.psn,
                                   .pkey_index = link->qp.address->pkey_index,
                                   .mtu = MIN(link->said.mtu, heard->mtu),
                                   .read_depth = MIN(link->said.read_depth, heard->read_depth),
                                   .remote_shares_receives
                                   = BTL_IB_LANE_MESSAGES == heard->lane && 0 == heard->credits};
}

static void explain(const mca_btl_ib_link_t *link)
{
    static const char *const lanes[]
        = {"messages", "atomics", "RDMA rail 0", "RDMA rail 1", "RDMA rail 2", "RDMA rail 3"};
    const char *receives = link->qp.own_receives > 0   ? ", own receive queue with credits"
                           : NULL != link->qp.receives ? ", shared receive queue"
                                                       : "";
    mca_btl_ib_explain("%s rank %u for %s on %s: MTU %d, read depth %d, inline %u%s",
                       link->dialled ? "connected to" : "accepted", link->peer->name.vpid,
                       lanes[link->lane_index], mca_btl_ib_port_of(link->qp.address)->name,
                       128 << link->said.mtu, link->said.read_depth, link->qp.max_inline, receives);
}

void mca_btl_ib_link_up(mca_btl_ib_link_t *link)
{
    mca_btl_ib_lane_t *lane = link->lane;
    mca_btl_ib_peer_t *peer = link->peer;
    lane->wanted = false;
    link->was_up = true;
    mca_btl_ib_fabric.totals.connections += 1;
    explain(link);

    int path = mca_btl_ib_path_of(link);
    int left = lane->last_path - 1;
    lane->last_path = path + 1;
    if (path >= 0) {
        peer->suspect_paths &= ~(1U << path);
    }
    if (!link->dialled && path != left && BTL_IB_LANE_MESSAGES == lane->index) {
        /* The peer had its reasons; finding them out for ourselves would take a full timeout. */
        mca_btl_ib_abandon_path(peer, left, (mca_btl_ib_cause_t){"the peer left this path", 0});
    }
    if (!is_served(link)) {
        mca_btl_ib_announce_link(link);
    } else if (!peer->linked) {
        mca_btl_ib_announce_peer(peer);
    }
    peer->linked = true;
}

void mca_btl_ib_link_drop(mca_btl_ib_link_t *link, mca_btl_ib_cause_t cause)
{
    /* Before any successor is confirmed, so that no write of this one lands later. */
    mca_btl_ib_qp_halt(&link->qp);
    hang_up(link);
    mca_btl_ib_turn_drop(&link->lane->turns);
    link->lane->link = NULL;
    link->lane->due = 0; /* if the lane is still wanted, at once */
    link->lane = NULL;
    link->cause = cause;
    if (is_served(link) || (!link->was_up && 0 == link->qp.own_receives)) {
        destroy(link); /* it cannot have completions */
    } else {
        mca_btl_ib_announce_link(link);
    }
}

void mca_btl_ib_link_fail(mca_btl_ib_link_t *link, mca_btl_ib_cause_t cause, bool blame_path)
{
    pthread_mutex_lock(&connector->lock);
    if (NULL != link->lane) {
        mca_btl_ib_peer_t *peer = link->peer;
        int path = mca_btl_ib_path_of(link);
        mca_btl_ib_link_drop(link, cause); /* may free it */
        if (blame_path) {
            mca_btl_ib_abandon_path(peer, path, cause);
        }
    }
    pthread_mutex_unlock(&connector->lock);
}

void mca_btl_ib_link_release(mca_btl_ib_link_t *link)
{
    pthread_mutex_lock(&connector->lock);
    destroy(link);
    pthread_mutex_unlock(&connector->lock);
}

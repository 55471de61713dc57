/* The end that is dialled. It keeps no timers: the caller repeats itself or starts again. */
#include "btl_ib/connect/btl_ib_method.h"

#include <errno.h>
#include <sys/param.h>

static mca_btl_ib_connector_t *const connector = &mca_btl_ib_connector;

/* The caller hears nothing and will blame the fabric, so the true cause has to be told here. */
static void tell_of_silence(const mca_btl_ib_caller_t *caller, mca_btl_ib_cause_t cause)
{
    static bool told;
    if (!told) {
        told = true;
        mca_btl_ib_text_t why = {0};
        mca_btl_ib_append_cause(&why, cause);
        mca_btl_ib_say("host %s rank %u port %s cannot answer a connection request of rank %u: %s",
                       mca_btl_ib_host(), OPAL_PROC_MY_NAME.vpid,
                       mca_btl_ib_port_of(caller->listener->address)->name, caller->request.vpid,
                       why.text);
    }
}

static void refuse(mca_btl_ib_caller_t *caller, int refusal, int error)
{
    mca_btl_ib_handshake_t answer = caller->request;
    answer.kind = BTL_IB_REFUSAL;
    answer.refusal = refusal;
    answer.error = error;
    answer.jobid = OPAL_PROC_MY_NAME.jobid;
    answer.vpid = OPAL_PROC_MY_NAME.vpid;
    mca_btl_ib_cause_t cause;
    if (0 != caller->listener->method->answer(caller, NULL, &answer, &cause)
        && BTL_IB_REFUSED_FAILED == refusal) {
        tell_of_silence(caller, cause);
    }
}

static int accept_caller(mca_btl_ib_caller_t *caller, mca_btl_ib_lane_t *lane,
                         mca_btl_ib_cause_t *cause)
{
    const mca_btl_ib_handshake_t *request = &caller->request;
    const mca_btl_ib_listener_t *listener = caller->listener;
    if (NULL != lane->link) {
        mca_btl_ib_link_drop(lane->link, (mca_btl_ib_cause_t){"the peer has reconnected", 0});
    }
    mca_btl_ib_path_t path = {listener - connector->listeners, request->address};
    mca_btl_ib_link_t *link
        = mca_btl_ib_link_create(lane, path, false, 0 == request->credits, cause);
    if (NULL == link) {
        return -1;
    }
    link->peer_credits = request->credits;
    link->attempt = link->said.attempt = request->attempt;
    link->said.kind = BTL_IB_ACCEPT;
    link->said.token = connector->token;
    link->said.mtu = MIN(request->mtu, listener->address->wire.mtu);
    link->said.read_depth = MIN(request->read_depth, listener->address->wire.read_depth);
    link->said.withdrawn = mca_btl_ib_turn_answered(&lane->turns);
    if (0 != listener->method->join(link, request, caller, cause)
        || 0 != listener->method->answer(caller, link, &link->said, cause)) {
        mca_btl_ib_link_drop(link, *cause);
        return -1;
    }
    mca_btl_ib_link_up(link);
    return 0;
}

static void avoid_ports(mca_btl_ib_peer_t *peer, unsigned down_ports)
{
    for (int i = 0; i < peer->pairing.path_count; ++i) {
        if (down_ports >> peer->addresses[peer->pairing.paths[i].remote].port & 1) {
            mca_btl_ib_abandon_path(peer, i, (mca_btl_ib_cause_t){"the peer's port went down", 0});
        }
    }
}

void mca_btl_ib_on_request(mca_btl_ib_caller_t *caller)
{
    const mca_btl_ib_handshake_t *request = &caller->request;
    if (BTL_IB_REQUEST != request->kind || connector->token != request->token) {
        mca_btl_ib_explain("turned away a connection request from outside this job");
        return;
    }
    mca_btl_ib_peer_t *peer
        = mca_btl_ib_peer_find((opal_process_name_t){request->jobid, request->vpid}, true);
    if (NULL == peer) {
        refuse(caller, BTL_IB_REFUSED_FAILED, ENOMEM);
        return;
    }
    if (request->leaving || connector->leaving || peer->gone) {
        refuse(caller, BTL_IB_REFUSED_GONE, 0);
        mca_btl_ib_peer_left(peer);
        return;
    }
    if (BTL_IB_LANE_NOTICE == request->lane) {
        refuse(caller, BTL_IB_REFUSED_BUSY, 0);
        avoid_ports(peer, request->down_ports);
        return;
    }
    mca_btl_ib_lane_t *lane = BTL_IB_LANE_MESSAGES == request->lane ? &peer->lanes[request->lane]
                                                                    : &peer->served[request->lane];
    mca_btl_ib_verdict_t verdict
        = mca_btl_ib_turn_request(&lane->turns, request->attempt, mca_btl_ib_leads(peer));
    mca_btl_ib_cause_t cause;
    if (BTL_IB_TURN_ACCEPT == verdict) {
        if (0 != accept_caller(caller, lane, &cause)) {
            refuse(caller, BTL_IB_REFUSED_FAILED, cause.error);
        }
    } else if (BTL_IB_TURN_REPEAT == verdict && caller->listener->method->lossy) {
        (void) caller->listener->method->answer(caller, lane->link, &lane->link->said, &cause);
    } else {
        refuse(caller, BTL_IB_REFUSED_BUSY, 0);
    }
}

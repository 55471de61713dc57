#include "btl_ib/messages/btl_ib_timers.h"

#include "btl_ib/base/btl_ib_watchdog.h"
#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/messages/btl_ib_ack.h"
#include "btl_ib/messages/btl_ib_endpoint.h"
#include "btl_ib/messages/btl_ib_deliver.h"
#include "btl_ib/messages/btl_ib_flow.h"

/* A peer that polls acknowledges well within this. */
#define WAKE_AFTER   (BTL_IB_MS / 4)
#define SILENCE_TIME (5 * BTL_IB_SECOND)

enum {
    ACK_PASSES = 4,              /* with no reply to carry it, an ACK then goes by itself */
    KEEPALIVES_BY_DATAGRAM = 64, /* at a time, to the peers in turn */
};

void mca_btl_ib_solicit(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_timers_t *timers = &endpoint->timers;
    if (!timers->solicit.active || timers->solicit.woken) {
        timers->solicit.since = 0;
    }
    timers->solicit.active = true;
    timers->solicit.woken = false;
    timers->solicit.counted = NULL == endpoint->backlog.waiting.head;
    timers->solicit.through = endpoint->sequence.next;
    mca_btl_ib_start_timers(endpoint);
    mca_btl_ib_watchdog_start();
}

/* Neither a write into a ring nor a plain send raises an event at the peer. */
static void run_solicit_timer(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_timers_t *timers = &endpoint->timers;
    uint32_t acked = mca_btl_ib_latest_ack(&endpoint->connected->replay, &endpoint->sequence);
    if (!timers->solicit.counted) {
        timers->solicit.counted = NULL == endpoint->backlog.waiting.head;
        timers->solicit.through = endpoint->sequence.next;
    }
    if (timers->solicit.counted && !mca_btl_ib_is_after(timers->solicit.through, acked)) {
        timers->solicit.active = false;
    } else if (0 == timers->solicit.since || acked != timers->solicit.acked) {
        timers->solicit.since = mca_btl_ib_now();
        timers->solicit.acked = acked;
        timers->solicit.woken = false;
    } else if (!timers->solicit.woken && mca_btl_ib_now() - timers->solicit.since >= WAKE_AFTER) {
        timers->solicit.woken = mca_btl_ib_send_wake(endpoint);
    }
}

static void run_ack_timer(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_timers_t *timers = &endpoint->timers;
    mca_btl_ib_sequence_t *sequence = &endpoint->sequence;
    if (endpoint->sender.by_datagram && (mca_btl_ib_delivery.diverted & BTL_IB_ON_SERVICE_THREAD)) {
        sequence->ack_urged = mca_btl_ib_owes_ack(sequence); /* or the peer would have to ask */
    } else if (sequence->ack_sent != timers->ack_mark || !mca_btl_ib_owes_ack(sequence)) {
        timers->ack_mark = sequence->ack_sent;
        timers->ack_passes = 0;
    } else if (++timers->ack_passes >= ACK_PASSES) {
        sequence->ack_urged = true;
    }
}

/* There is room to send, but no pinned buffer. Peers hold them until they acknowledge. */
BTL_IB_COLD static void run_starvation_timer(mca_btl_ib_endpoint_t *endpoint)
{
    if (0 != mca_btl_ib_pinned_pool_for(endpoint->backlog.waiting.head->length)->in_use) {
        if (0 == endpoint->connected->starved_since) {
            const mca_btl_ib_connection_t *holder;
            LIST_FOREACH (holder, &mca_btl_ib_holders, in_holders) {
                if (NULL != holder->endpoint && NULL != holder->endpoint->sender.retained.head) {
                    mca_btl_ib_solicit(holder->endpoint);
                }
            }
        }
        endpoint->connected->starved_since = mca_btl_ib_now();
    } else if (0 == endpoint->connected->starved_since) {
        endpoint->connected->starved_since = mca_btl_ib_now();
    } else if (mca_btl_ib_now() - endpoint->connected->starved_since > mca_btl_ib_timeout()) {
        mca_btl_ib_fault_of_pinning(endpoint->peer, "cannot send to");
    }
}

/* Returns whether the endpoint has work that should not wait for the next MPI call. */
static bool run_timers(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_timers_t *timers = &endpoint->timers;
    bool waits = NULL != endpoint->flow && mca_btl_ib_flow_run_timer(endpoint);
    if (NULL != endpoint->flow) {
        mca_btl_ib_start_timers(endpoint);
    }
    if (!mca_btl_ib_can_send(&endpoint->sender)) {
        return false; /* the next connection starts them again */
    }
    run_ack_timer(endpoint);
    mca_btl_ib_flush(endpoint);
    if (NULL != endpoint->backlog.waiting.head && NULL != endpoint->sender.qp
        && !mca_btl_ib_is_closing(endpoint) && 0 == mca_btl_ib_unacknowledged(&endpoint->sequence)
        && mca_btl_ib_has_room(endpoint)) {
        run_starvation_timer(endpoint);
    }
    if (timers->solicit.active) {
        run_solicit_timer(endpoint);
    }
    if (timers->solicit.active || mca_btl_ib_owes_ack(&endpoint->sequence)) {
        mca_btl_ib_start_timers(endpoint);
    }
    return waits || !endpoint->sender.clear || (timers->solicit.active && !timers->solicit.woken);
}

bool mca_btl_ib_run_endpoint_timers(void)
{
    bool pending = false;
    mca_btl_ib_endpoint_t *next = mca_btl_ib_timed_endpoints;
    mca_btl_ib_timed_endpoints = NULL;
    while (NULL != next) {
        mca_btl_ib_endpoint_t *endpoint = next;
        next = endpoint->timers.next;
        endpoint->timers.listed = false;
        pending |= run_timers(endpoint);
    }
    return pending;
}

/* A process of another job may have disconnected and ended, which is no fault. */
static void send_keepalives(void)
{
    mca_btl_ib_connection_t *next = LIST_FIRST(&mca_btl_ib_holders);
    while (NULL != next) {
        mca_btl_ib_endpoint_t *endpoint = next->endpoint;
        next = LIST_NEXT(next, in_holders);
        if (NULL != endpoint) {
            mca_btl_ib_send_keepalive(endpoint);
        }
    }
    for (int left = KEEPALIVES_BY_DATAGRAM; left > 0; --left) {
        const mca_btl_ib_peer_t *peer = mca_btl_ib_next_peer_in_turn();
        if (NULL == peer) {
            break;
        }
        if (peer->in_contact && NULL != peer->endpoint && peer->endpoint->sender.by_datagram
            && OPAL_PROC_MY_NAME.jobid == peer->name.jobid) {
            mca_btl_ib_flow_ask(peer->endpoint);
        }
    }
}

void mca_btl_ib_run_keepalive_timer(void)
{
    static unsigned long long heard_before;
    static mca_btl_ib_time_t silent_since;
    unsigned long long heard = 0;
    for (int i = 0; i < mca_btl_ib_fabric.port_count; ++i) {
        heard += mca_btl_ib_fabric.ports[i].traffic.receive_messages;
    }
    if (heard != heard_before) {
        heard_before = heard;
        silent_since = 0;
    } else if (0 == silent_since) {
        silent_since = mca_btl_ib_now();
    } else if (mca_btl_ib_now() - silent_since > SILENCE_TIME) {
        silent_since = 0;
        send_keepalives();
    }
}

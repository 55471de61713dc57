#include "btl_ib/core/btl_ib_linger.h"

#include "btl_ib/connect/btl_ib_connect.h"
#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_liveness.h"
#include "btl_ib/core/btl_ib_lookup.h"
#include "btl_ib/core/btl_ib_progress.h"
#include "btl_ib/messages/btl_ib_ack.h"
#include "btl_ib/messages/btl_ib_endpoint.h"
#include "btl_ib/connect/btl_ib_initiate.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/core/btl_ib_closing.h"
#include "btl_ib/core/btl_ib_dispatch.h"
#include "btl_ib/messages/btl_ib_flow.h"

#include <time.h>

/* A peer that has not taken its messages for so long is asked whether it still wants them. */
#define ASK_EVERY (500 * BTL_IB_MS)

static bool has_undelivered(const mca_btl_ib_peer_t *peer)
{
    const mca_btl_ib_endpoint_t *endpoint = peer->endpoint;
    return NULL != endpoint && !peer->gone
           && (endpoint->sequence.next != mca_btl_ib_arrived(endpoint)
               || mca_btl_ib_has_backlog(endpoint));
}

static void tell_of_loss(const mca_btl_ib_peer_t *peer, const char *fault)
{
    mca_btl_ib_text_t name = {0};
    mca_btl_ib_append_peer(&name, peer);
    mca_btl_ib_say("host %s rank %u is finalizing, and its last messages to %s may not have "
                   "arrived: %s",
                   mca_btl_ib_host(), OPAL_PROC_MY_NAME.vpid, name.text, fault);
}

/* A running peer would wait for its messages for ever, so then the job has to end. Other faults no
 * longer matter. */
static void sift_faults(void)
{
    mca_btl_ib_peer_t *faulty;
    mca_btl_ib_text_t line;
    while (mca_btl_ib_next_fault(&faulty, &line)) {
        for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
            if ((NULL != faulty && peer != faulty) || !has_undelivered(peer)) {
                continue;
            }
            peer->has_fault = true;
            if (BTL_IB_PEER_RUNNING == mca_btl_ib_last_peer_status(peer)) {
                mca_btl_ib_owner.on_fault(NULL, line.text);
            }
            tell_of_loss(peer, line.text);
        }
    }
}

static bool is_worth_waiting_for(mca_btl_ib_peer_t *peer, mca_btl_ib_time_t start)
{
    if (!has_undelivered(peer) || peer->has_fault) {
        return false;
    }
    /* A refusal at its TCP port may be a firewall's, so only a lost connection counts as its end.
     */
    mca_btl_ib_time_t waited = mca_btl_ib_now() - start;
    return waited < ASK_EVERY
           || BTL_IB_PEER_FINALIZING
                  != mca_btl_ib_peer_status(peer, start + waited - waited % ASK_EVERY);
}

static void poll_or_sleep(mca_btl_ib_time_t start)
{
    mca_btl_ib_connect_poll();
    int events = mca_btl_ib_poll();
    (void) mca_btl_ib_run_timers();
    if (0 == events) {
        bool is_slow = mca_btl_ib_now() - start > ASK_EVERY;
        nanosleep(&(struct timespec){.tv_nsec = is_slow ? 2000000 : 50000}, NULL);
    }
}

void mca_btl_ib_linger(void)
{
    mca_btl_ib_liveness_set_finalizing();
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        if (has_undelivered(peer)) {
            /* This is signalled, so its completion shows that the packets before it arrived. */
            (void) mca_btl_ib_send_wake(peer->endpoint);
            mca_btl_ib_solicit(peer->endpoint);
        }
    }
    mca_btl_ib_time_t start = mca_btl_ib_now();
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        while (is_worth_waiting_for(peer, start)) {
            poll_or_sleep(start);
            mca_btl_ib_run_keepalive_timer();
            sift_faults();
        }
    }
    sift_faults();
}

static bool awaits_goodbye(const mca_btl_ib_peer_t *peer)
{
    const mca_btl_ib_connection_t *connection
        = mca_btl_ib_connection_on(peer, BTL_IB_LANE_MESSAGES);
    return NULL != peer->endpoint && peer->in_contact && !peer->gone && !peer->has_fault
           && !mca_btl_ib_is_self(peer)
           && (peer->endpoint->sender.by_datagram
               || (NULL != connection && connection->established));
}

void mca_btl_ib_say_goodbye(void)
{
    mca_btl_ib_listeners.leaving = true;
    mca_btl_ib_initiate_cancel();
    mca_btl_ib_handle_events();
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        if (awaits_goodbye(peer) && peer->endpoint->sender.by_datagram) {
            mca_btl_ib_flow_ask(peer->endpoint);
        } else if (awaits_goodbye(peer)) {
            mca_btl_ib_start_closing(peer->endpoint);
        }
    }
    mca_btl_ib_time_t start = mca_btl_ib_now();
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        while (awaits_goodbye(peer) && mca_btl_ib_now() - start < BTL_IB_LEAVE_TIME) {
            poll_or_sleep(start);
        }
    }
}

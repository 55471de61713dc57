/* Endpoints, and the chores that keep one from waiting for ever. */
#include "btl_ib/transfer/btl_ib_post.h"
#include "btl_ib/transfer/btl_ib_rdma.h"

enum {
    QUIET_CHORES = 4,   /* with no reply to carry it, an acknowledgement then goes by itself */
    GREETING_MS = 5000, /* after which the end that dialled must have given that link up */
    SILENCE_MS = 5000,  /* with no message from anyone, before links are probed */
    MOST_KNOCKS = 4,    /* each takes a credit, and the peer may only be computing */
    GONE_MS = 10000,    /* a job that is itself finalizing is through well within this */
};

static mca_btl_ib_transfer_t *const transfer = &mca_btl_ib_transfer;

mca_btl_ib_endpoint_t *mca_btl_ib_endpoint_of(mca_btl_ib_peer_t *peer)
{
    if (NULL != peer && NULL == peer->addresses && !transfer->closing) {
        transfer->upper.look_up(peer);
    }
    if (NULL != peer && NULL != peer->endpoint) {
        return peer->endpoint;
    }
    mca_btl_ib_endpoint_t *endpoint = calloc(1, sizeof(*endpoint));
    if (NULL == peer || NULL == endpoint) {
        mca_btl_ib_out_of_memory();
    }
    endpoint->peer = peer;
    /* Another job may outlive us, and must then be able to tell that nothing was lost. */
    endpoint->ack_every = OPAL_PROC_MY_NAME.jobid == peer->name.jobid ? BTL_IB_WINDOW / 2 : 1;
    endpoint->retained.tail = &endpoint->retained.head;
    endpoint->waiting.tail = &endpoint->waiting.head;
    endpoint->next = transfer->endpoints;
    transfer->endpoints = endpoint;
    return peer->endpoint = endpoint;
}

mca_btl_ib_endpoint_t *mca_btl_ib_endpoint_for(opal_process_name_t name)
{
    BTL_IB_LOCK();
    mca_btl_ib_endpoint_t *endpoint = mca_btl_ib_endpoint_of(mca_btl_ib_peer_get(name));
    bool reachable = endpoint->peer->pairing.path_count > 0;
    BTL_IB_UNLOCK();
    return reachable ? endpoint : NULL;
}

void mca_btl_ib_endpoint_dial(mca_btl_ib_endpoint_t *endpoint, int lane, bool afresh)
{
    if (transfer->left) {
        return;
    }
    /* A peer that dialled us may not have been known then. */
    if (0 == mca_btl_ib_endpoint_of(endpoint->peer)->peer->pairing.path_count) {
        mca_btl_ib_fatal(endpoint, NULL, "cannot call back",
                         (mca_btl_ib_cause_t){"its start-up record is missing", 0},
                         BTL_IB_CURE_RELEASE);
        return;
    }
    mca_btl_ib_transfer_listen();
    transfer->active = true;
    mca_btl_ib_dial(endpoint->peer, lane, afresh);
}

static bool has_waiting_descriptor(const mca_btl_ib_endpoint_t *endpoint)
{
    const mca_btl_ib_frag_t *frag = endpoint->waiting.head;
    while (NULL != frag && BTL_IB_TAG_CONTROL == mca_btl_ib_frag_header(frag)->tag) {
        frag = frag->next;
    }
    return NULL != frag;
}

bool mca_btl_ib_endpoint_is_busy(const mca_btl_ib_endpoint_t *endpoint)
{
    return has_waiting_descriptor(endpoint) || mca_btl_ib_one_sided_is_busy(endpoint->one_sided);
}

const mca_btl_ib_loss_t *mca_btl_ib_endpoint_loss(const mca_btl_ib_endpoint_t *endpoint)
{
    const mca_btl_ib_loss_t *loss = &endpoint->loss;
    for (int i = 0; NULL == loss->port && NULL != endpoint->one_sided && i < BTL_IB_LANE_NOTICE;
         ++i) {
        loss = &endpoint->one_sided->lanes[i].loss;
    }
    return NULL != loss->port ? loss : NULL;
}

static bool stuck_for(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_ms_t limit)
{
    mca_btl_ib_ms_t now = mca_btl_ib_now();
    if (0 == endpoint->stuck_since) {
        endpoint->stuck_since = now;
    }
    return now - endpoint->stuck_since > limit;
}

static bool tend_gone(mca_btl_ib_endpoint_t *endpoint)
{
    /* Until its last packets have been polled, they may yet acknowledge ours. */
    if (endpoint->pipes > 0) {
        return true;
    }
    mca_btl_ib_release_through(endpoint, endpoint->next_seq);
    free(endpoint->drafts);
    endpoint->drafts = NULL;
    bool busy = mca_btl_ib_endpoint_is_busy(endpoint);
    if (busy && stuck_for(endpoint, GONE_MS)) {
        mca_btl_ib_fatal(endpoint, NULL, "cannot finish a transfer with",
                         (mca_btl_ib_cause_t){"it has finalized", 0}, BTL_IB_CURE_PROGRAM);
    }
    return busy;
}

/* Returns whether the endpoint needs looking at again. */
static bool tend(mca_btl_ib_endpoint_t *endpoint)
{
    if (endpoint->gone) {
        return tend_gone(endpoint);
    }
    if (NULL == endpoint->pipe) {
        return false; /* the connect layer has it in hand */
    }
    if (NULL == endpoint->qp) {
        if (stuck_for(endpoint, GREETING_MS)) {
            mca_btl_ib_pipe_fail(endpoint->pipe, "the peer did not complete the connection", 0);
        }
        return true;
    }
    bool quiet = endpoint->expected == endpoint->expected_at_chore;
    endpoint->expected_at_chore = endpoint->expected;
    endpoint->quiet_chores = quiet ? endpoint->quiet_chores + 1 : 0;
    if (endpoint->quiet_chores >= QUIET_CHORES && endpoint->expected != endpoint->ack_told) {
        endpoint->ack_urged = true;
    }
    mca_btl_ib_flush(endpoint);
    /* With nothing outstanding there is room, so only the lack of a buffer can hold messages up. */
    if (NULL != endpoint->waiting.head && endpoint->acked == endpoint->next_seq
        && mca_btl_ib_has_room(endpoint)
        && stuck_for(endpoint, 1000ULL * mca_btl_ib_patience_seconds())) {
        mca_btl_ib_fatal_memory(endpoint);
    }
    return !endpoint->clear || endpoint->ack_urged || endpoint->expected != endpoint->ack_told;
}

/* A rank that only waits would never learn that its peer has died. An empty write needs no buffer
 * and no key, and fails like any request. Not every iWARP adapter takes one, so there a bare packet
 * serves, while it leaves credit enough for messages. */
static void probe(mca_btl_ib_endpoint_t *endpoint)
{
    if (NULL == endpoint->qp || endpoint->replaying || 0 == endpoint->queue_room) {
        return;
    }
    if (endpoint->pipe->device->iwarp) {
        if (mca_btl_ib_credits_left(&endpoint->credits) > endpoint->credits.depth / 4) {
            mca_btl_ib_send_bare(endpoint, 0);
        }
        return;
    }
    mca_btl_ib_request_t request = {.wr.opcode = IBV_WR_RDMA_WRITE};
    mca_btl_ib_take_place(endpoint, &request, endpoint->next_seq, true);
    request.wr.num_sge = 0;
    mca_btl_ib_post(endpoint, &request);
}

/* Returns whether it will knock again. */
static bool knock_with_packets(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_pipe_t *pipe = endpoint->pipe;
    if (NULL == endpoint->qp || 0 == pipe->knock_at || MOST_KNOCKS == pipe->knocks_made
        || endpoint->acked != endpoint->delivered_at_start) {
        return false;
    }
    if (mca_btl_ib_knock_is_due(pipe)) {
        mca_btl_ib_schedule_knock(pipe);
        probe(endpoint);
    }
    return true;
}

static void probe_in_silence(void)
{
    unsigned long long heard = 0;
    for (int i = 0; i < mca_btl_ib_fabric.port_count; ++i) {
        heard += mca_btl_ib_fabric.ports[i].traffic.receive_messages;
    }
    if (heard != transfer->heard) {
        transfer->heard = heard;
        transfer->silent_since = 0;
    } else if (0 == transfer->silent_since) {
        transfer->silent_since = mca_btl_ib_now();
    } else if (mca_btl_ib_now() - transfer->silent_since > SILENCE_MS) {
        transfer->silent_since = 0;
        for (mca_btl_ib_endpoint_t *at = transfer->endpoints; NULL != at; at = at->next) {
            probe(at);
        }
    }
}

void mca_btl_ib_do_chores(void)
{
    probe_in_silence();
    mca_btl_ib_endpoint_t *next = transfer->chores;
    transfer->chores = NULL;
    while (NULL != next) {
        mca_btl_ib_endpoint_t *endpoint = next;
        next = endpoint->next_chore;
        endpoint->in_chores = false;
        bool knocking = NULL != endpoint->one_sided && mca_btl_ib_knock_again(endpoint->one_sided);
        knocking |= knock_with_packets(endpoint);
        if (tend(endpoint) || knocking) {
            mca_btl_ib_add_chore(endpoint);
        }
    }
}

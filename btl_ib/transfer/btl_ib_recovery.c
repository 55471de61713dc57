/* The message lane across links. Packet numbers belong to the peer and not to the link, so after
 * a loss each end sends again what is unacknowledged and the other drops what it already has. */
#include "btl_ib/transfer/btl_ib_post.h"

#include <errno.h>
#include <sys/param.h>

/* Several lanes and peers that one fault takes down make one line. */
enum {
    SAME_FAULT_MS = 30000
};

static mca_btl_ib_ms_t told_at[BTL_IB_MAX_PORTS];

void mca_btl_ib_messages_adopt(mca_btl_ib_pipe_t *pipe)
{
    mca_btl_ib_endpoint_t *endpoint = pipe->endpoint;
    const mca_btl_ib_link_t *link = pipe->link;
    mca_btl_ib_ring_stop_polling(endpoint);
    endpoint->pipe = pipe;
    endpoint->stuck_since = 0;
    endpoint->max_inline = MIN(link->qp.max_inline, UINT16_MAX);
    endpoint->signal_every = link->qp.send_depth / 2;
    endpoint->credits = mca_btl_ib_credits_start(link->qp.own_receives, link->peer_credits);
    /* The greeting has taken a credit and a place. */
    endpoint->credits.spent = endpoint->unsignalled = link->dialled;
    endpoint->queue_room = link->qp.send_depth - link->dialled;
    if (endpoint->max_inline < sizeof(mca_btl_ib_header_t)
        && !mca_btl_ib_pipe_make_scratch(pipe, 0)) {
        return;
    }
    if (link->dialled) {
        if (pipe->device->iwarp) {
            mca_btl_ib_schedule_knock(pipe); /* the greeting was the first */
        }
        mca_btl_ib_messages_open(endpoint);
    }
    mca_btl_ib_add_chore(endpoint);
}

void mca_btl_ib_messages_open(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_pipe_t *pipe = endpoint->pipe;
    if (pipe->opened || pipe->failed) {
        return;
    }
    if (!mca_btl_ib_retain_drafts(endpoint)) {
        mca_btl_ib_pipe_fail(pipe, "ibv_reg_mr", ENOMEM);
        return;
    }
    pipe->opened = true;
    endpoint->qp = pipe->link->qp.verbs;
    endpoint->stuck_since = 0;
    endpoint->replay_next = endpoint->retained.head;
    endpoint->replaying = NULL != endpoint->replay_next;
    endpoint->replay_seq = endpoint->acked_in_replay = endpoint->acked;
    endpoint->delivered = endpoint->delivered_at_start = endpoint->acked;
    mca_btl_ib_note_recovery(pipe, &endpoint->loss);
    mca_btl_ib_flush(endpoint);
}

/* A process of another job may end at any time after MPI_Comm_disconnect, which no BTL is told of.
 */
static bool may_have_parted(const mca_btl_ib_endpoint_t *endpoint)
{
    return OPAL_PROC_MY_NAME.jobid != endpoint->peer->name.jobid
           && !mca_btl_ib_endpoint_is_busy(endpoint) && endpoint->acked == endpoint->next_seq;
}

bool mca_btl_ib_may_recover(const mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_loss_t *loss)
{
    if (0 == mca_btl_ib_settings.recovery_timeout && !may_have_parted(endpoint)) {
        mca_btl_ib_fatal(endpoint, loss->port, "lost its connection, with recovery off, to",
                         loss->cause, BTL_IB_CURE_FABRIC);
    }
    return 0 != mca_btl_ib_settings.recovery_timeout;
}

void mca_btl_ib_messages_lose(mca_btl_ib_pipe_t *pipe, const mca_btl_ib_news_t *news)
{
    mca_btl_ib_endpoint_t *endpoint = pipe->endpoint;
    bool worked = pipe->opened
                  && (endpoint->delivered != endpoint->delivered_at_start
                      || endpoint->delivered == endpoint->next_seq);
    if (endpoint->replaying) {
        endpoint->replaying = false;
        mca_btl_ib_release_through(endpoint, endpoint->acked_in_replay);
    }
    endpoint->pipe = NULL;
    endpoint->qp = NULL;
    endpoint->clear = false;
    endpoint->ring_limit = endpoint->draft_limit = 0;
    if (news->peer_gone) {
        return;
    }
    if (pipe->opened && NULL == endpoint->loss.port) {
        endpoint->loss = (mca_btl_ib_loss_t){news->port, news->cause};
    }
    /* Even with nothing to send: what the peer sent may have been lost without its knowing. */
    if (NULL == endpoint->loss.port || mca_btl_ib_may_recover(endpoint, &endpoint->loss)) {
        mca_btl_ib_endpoint_dial(endpoint, BTL_IB_LANE_MESSAGES, worked);
    }
}

static void append_loss(mca_btl_ib_text_t *line, const mca_btl_ib_endpoint_t *endpoint,
                        const mca_btl_ib_loss_t *loss)
{
    mca_btl_ib_append(line, "host %s rank %u port %s lost its connection to ", mca_btl_ib_host(),
                      OPAL_PROC_MY_NAME.vpid, loss->port->name);
    mca_btl_ib_append_peer(line, endpoint->peer);
    mca_btl_ib_append(line, " (");
    mca_btl_ib_append_cause(line, loss->cause);
    mca_btl_ib_append(line, ")");
}

void mca_btl_ib_note_recovery(mca_btl_ib_pipe_t *pipe, mca_btl_ib_loss_t *loss)
{
    mca_btl_ib_endpoint_t *endpoint = pipe->endpoint;
    if (NULL == loss->port) {
        return;
    }
    mca_btl_ib_fabric.totals.recoveries += 1;
    mca_btl_ib_ms_t now = mca_btl_ib_now();
    if (loss->port != endpoint->told_port || now - endpoint->told_at > SAME_FAULT_MS) {
        endpoint->told_port = loss->port;
        endpoint->told_at = now;
        /* Of the two ends, the one that dialled tells, and of its first peer only. */
        mca_btl_ib_ms_t *port_told_at = &told_at[loss->port - mca_btl_ib_fabric.ports];
        if (pipe->link->dialled && (0 == *port_told_at || now - *port_told_at > SAME_FAULT_MS)) {
            *port_told_at = now;
            mca_btl_ib_text_t line = {0};
            append_loss(&line, endpoint, loss);
            mca_btl_ib_say("%s and recovered on port %s", line.text, pipe->port->name);
        }
    }
    loss->port = NULL;
}

void mca_btl_ib_on_unreachable(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_news_t *news)
{
    mca_btl_ib_text_t text = {0};
    if (NULL != endpoint->loss.port && may_have_parted(endpoint)) {
        append_loss(&text, endpoint, &endpoint->loss);
        mca_btl_ib_say("%s, which seems to have ended without MPI_Finalize; nothing was on its "
                       "way there, so this job goes on",
                       text.text);
        return;
    }
    const mca_btl_ib_loss_t *loss = mca_btl_ib_endpoint_loss(endpoint);
    if (NULL != loss) {
        mca_btl_ib_append_cause(&text, loss->cause);
        mca_btl_ib_append(&text, " on %s, then ", loss->port->name);
    }
    mca_btl_ib_append(&text, "%s", news->cause.what);
    char event[64];
    (void) snprintf(event, sizeof(event), "found no path within %d s to",
                    mca_btl_ib_patience_seconds());
    mca_btl_ib_cure_t memory = news->refused ? BTL_IB_CURE_PEER_MEMORY : BTL_IB_CURE_MEMORY;
    mca_btl_ib_fatal(endpoint, news->port, event,
                     (mca_btl_ib_cause_t){text.text, news->cause.error},
                     ENOMEM == news->cause.error ? memory : BTL_IB_CURE_FABRIC);
}

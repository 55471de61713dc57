/* Links come and go: taking the connect layer's news, and letting go of links that are down. */
#include "btl_ib/fabric/btl_ib_pinning.h"
#include "btl_ib/transfer/btl_ib_rdma.h"

/* Time for an adapter to flush a halted queue pair. Many never raise the event that says so, and
 * destroying it sooner can discard completions, and shared buffers with them. */
enum {
    FLUSH_MS = 100,
    SCRATCH_SIZE = 4096
};

mca_btl_ib_pipe_t *mca_btl_ib_pipes[BTL_IB_PIPE_BUCKETS];
static mca_btl_ib_pipe_t *down_pipes;
static mca_btl_ib_transfer_t *const transfer = &mca_btl_ib_transfer;

static bool carries_messages(const mca_btl_ib_pipe_t *pipe)
{
    return BTL_IB_LANE_MESSAGES == pipe->link->lane_index;
}

static mca_btl_ib_pipe_t *pipe_of(mca_btl_ib_link_t *link, mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_port_t *port = mca_btl_ib_port_of(link->qp.address);
    uint32_t number = link->qp.verbs->qp_num;
    mca_btl_ib_pipe_t *pipe = mca_btl_ib_pipe_find(port->device, number);
    if (NULL != pipe) {
        return pipe;
    }
    pipe = malloc(sizeof(*pipe));
    if (NULL == pipe) {
        mca_btl_ib_out_of_memory();
    }
    mca_btl_ib_pipe_t **bucket = &mca_btl_ib_pipes[number % BTL_IB_PIPE_BUCKETS];
    *pipe = (mca_btl_ib_pipe_t){.qp_number = number,
                                .device = port->device,
                                .endpoint = endpoint,
                                .receives = link->qp.receives,
                                .port = port,
                                .next_in_bucket = *bucket,
                                .link = link};
    transfer->message_pipes += carries_messages(pipe);
    ++endpoint->pipes;
    return *bucket = pipe;
}

bool mca_btl_ib_pipe_make_scratch(mca_btl_ib_pipe_t *pipe, int access)
{
    mca_btl_ib_cause_t cause;
    pipe->scratch = mca_btl_ib_pin_new(pipe->port->device, SCRATCH_SIZE, access, &cause);
    if (NULL == pipe->scratch) {
        mca_btl_ib_pipe_fail(pipe, cause.what, cause.error);
    }
    return NULL != pipe->scratch;
}

static void on_link_news(mca_btl_ib_pipe_t *pipe, const mca_btl_ib_news_t *news)
{
    if (BTL_IB_NEWS_LINK_UP == news->kind) {
        (carries_messages(pipe) ? mca_btl_ib_messages_adopt : mca_btl_ib_lane_adopt)(pipe);
        return;
    }
    pipe->down_at = mca_btl_ib_now();
    pipe->next_down = down_pipes;
    down_pipes = pipe;
    if (news->was_up) {
        (carries_messages(pipe) ? mca_btl_ib_messages_lose : mca_btl_ib_lane_lose)(pipe, news);
    }
}

void mca_btl_ib_take_news(void)
{
    transfer->active = true;
    for (;;) {
        mca_btl_ib_news_t news = mca_btl_ib_next_news();
        if (BTL_IB_NEWS_NONE == news.kind) {
            return;
        }
        if (BTL_IB_NEWS_DEVICE_FAILED == news.kind) {
            mca_btl_ib_fatal(NULL, news.port, "lost its adapter", news.cause, BTL_IB_CURE_ADAPTER);
            continue;
        }
        mca_btl_ib_endpoint_t *endpoint = mca_btl_ib_endpoint_of(news.peer);
        if (NULL != news.link) {
            on_link_news(pipe_of(news.link, endpoint), &news);
        } else if (BTL_IB_NEWS_PEER_GONE == news.kind) {
            endpoint->gone = true;
            endpoint->stuck_since = 0;
            mca_btl_ib_add_chore(endpoint);
        } else if (BTL_IB_NEWS_PEER_UNREACHABLE == news.kind) {
            mca_btl_ib_on_unreachable(endpoint, &news);
        }
    }
}

static void fail(mca_btl_ib_pipe_t *pipe, mca_btl_ib_cause_t cause, bool blame_path)
{
    pipe->failed = true;
    if (pipe == pipe->endpoint->pipe) {
        pipe->endpoint->qp = NULL;
        pipe->endpoint->clear = false;
    }
    mca_btl_ib_link_fail(pipe->link, cause, blame_path);
}

void mca_btl_ib_pipe_fail(mca_btl_ib_pipe_t *pipe, const char *what, int error)
{
    fail(pipe, (mca_btl_ib_cause_t){what, abs(error)}, false); /* some providers negate it */
}

void mca_btl_ib_on_failed_work(mca_btl_ib_pipe_t *pipe, enum ibv_wc_status status)
{
    mca_btl_ib_cause_t cause = {ibv_wc_status_str(status), 0};
    switch (status) {
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
    case IBV_WC_REM_ACCESS_ERR:
        mca_btl_ib_fatal(pipe->endpoint, pipe->port, "failed in a transfer with", cause,
                         BTL_IB_CURE_BUFFER);
        break;
    case IBV_WC_LOC_LEN_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_RNR_RETRY_EXC_ERR:
        mca_btl_ib_fatal(pipe->endpoint, pipe->port, "failed in a transfer with", cause,
                         BTL_IB_CURE_RELEASE);
        break;
    default: /* a new link may cure it; if not, patience runs out */
        break;
    }
    if (0 == pipe->down_at) {
        fail(pipe, cause, IBV_WC_RETRY_EXC_ERR == status);
        mca_btl_ib_take_news();
    }
    if (!carries_messages(pipe)) {
        mca_btl_ib_lane_settle(pipe);
    }
}

static void release(mca_btl_ib_pipe_t *pipe)
{
    if (!carries_messages(pipe)) {
        mca_btl_ib_lane_settle(pipe);
    } else if (pipe == pipe->endpoint->ring_pipe) {
        mca_btl_ib_ring_stop_polling(pipe->endpoint);
    }
    transfer->message_pipes -= carries_messages(pipe);
    --pipe->endpoint->pipes;
    mca_btl_ib_pipe_t **at = &mca_btl_ib_pipes[pipe->qp_number % BTL_IB_PIPE_BUCKETS];
    while (pipe != *at) {
        at = &(*at)->next_in_bucket;
    }
    *at = pipe->next_in_bucket;
    mca_btl_ib_link_release(pipe->link);
    mca_btl_ib_unpin_and_free(pipe->ring);
    mca_btl_ib_unpin_and_free(pipe->scratch);
    free(pipe);
}

/* After the flush, the completion queues must have been drained from start to end. */
static bool is_drained(mca_btl_ib_pipe_t *pipe)
{
    if (!pipe->flushed && mca_btl_ib_now() - pipe->down_at >= FLUSH_MS) {
        pipe->flushed = true;
        pipe->sweep = transfer->sweeps;
    }
    return pipe->flushed && transfer->sweeps - pipe->sweep >= 2 && 0 == pipe->readers;
}

void mca_btl_ib_reap_pipes(bool all)
{
    for (mca_btl_ib_pipe_t **at = &down_pipes; NULL != *at;) {
        mca_btl_ib_pipe_t *pipe = *at;
        if (all || is_drained(pipe)) {
            *at = pipe->next_down;
            release(pipe);
        } else {
            at = &pipe->next_down;
        }
    }
}

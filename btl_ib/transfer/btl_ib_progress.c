/* Progress, and the life cycle of the transfer layer. */
#include "btl_ib/transfer/btl_ib_rdma.h"

#include <errno.h>
#include <time.h>

enum {
    POLL_BATCH = 16,
    POLLS_PER_QUEUE = 8,
    POLLS_PER_CHORE = 32 * POLLS_PER_QUEUE,
    DRAIN_MS = 2000,
};

mca_btl_ib_transfer_t mca_btl_ib_transfer;
static mca_btl_ib_transfer_t *const transfer = &mca_btl_ib_transfer;

/* Shared, so that a callback that progresses, or another thread, carries on where we are. */
static struct {
    int next, count;
    mca_btl_ib_device_t *device;
    struct ibv_wc completions[POLL_BATCH];
} polled;

BTL_IB_COLD static void on_unusual(mca_btl_ib_pipe_t *pipe, const struct ibv_wc *completion)
{
    if (BTL_IB_WORK_SHARED_RECEIVE == (completion->wr_id & BTL_IB_WORK_KIND)) {
        mca_btl_ib_recycle_shared(polled.device->shared, completion->wr_id);
    }
    if (NULL != pipe) {
        mca_btl_ib_on_failed_work(pipe, completion->status);
    }
}

static void handle_next_completion(void)
{
    const struct ibv_wc *completion = &polled.completions[polled.next];
    mca_btl_ib_pipe_t *pipe = mca_btl_ib_pipe_find(polled.device, completion->qp_num);
    if (OPAL_UNLIKELY(NULL == pipe)) {
        mca_btl_ib_take_news(); /* the service thread has only just accepted it */
        pipe = mca_btl_ib_pipe_find(polled.device, completion->qp_num);
    }
    if (OPAL_UNLIKELY(NULL == pipe || IBV_WC_SUCCESS != completion->status)) {
        ++polled.next;
        on_unusual(pipe, completion);
        return;
    }
    int kind = (int) (completion->wr_id & BTL_IB_WORK_KIND);
    if (kind <= BTL_IB_WORK_RECEIVE && NULL != pipe->endpoint->ring
        && !mca_btl_ib_receive_is_next(pipe, completion)) {
        return;
    }
    ++polled.next;
    ++pipe->port->traffic.completions;
    if (kind <= BTL_IB_WORK_RECEIVE) {
        mca_btl_ib_on_receive(pipe, completion->wr_id, completion->byte_len);
    } else if (BTL_IB_WORK_SEND == kind) {
        mca_btl_ib_on_sent(pipe, completion->wr_id);
    } else {
        mca_btl_ib_on_rdma(pipe, completion->wr_id);
    }
}

__attribute__((noinline)) static int handle_completions(void)
{
    int events = 0;
    for (; polled.next < polled.count; ++events) {
        handle_next_completion();
    }
    return events;
}

__attribute__((noinline)) static int poll_queues(void)
{
    if (OPAL_UNLIKELY(polled.next < polled.count)) {
        return handle_completions();
    }
    int events = 0;
    bool drained = true;
    for (mca_btl_ib_cq_t *cq = mca_btl_ib_cqs; NULL != cq; cq = cq->next) {
        int count = ibv_poll_cq(cq->verbs, POLL_BATCH, polled.completions);
        if (OPAL_LIKELY(0 == count)) {
            continue;
        }
        if (OPAL_UNLIKELY(count < 0)) {
            mca_btl_ib_fatal(NULL, NULL, "lost its adapter",
                             (mca_btl_ib_cause_t){"ibv_poll_cq failed", 0}, BTL_IB_CURE_ADAPTER);
        }
        polled.next = 0;
        polled.count = count;
        polled.device = cq->device;
        drained &= count < POLL_BATCH;
        events += handle_completions();
    }
    if (drained) {
        ++transfer->sweeps;
        transfer->burst = 0;
    }
    return events;
}

BTL_IB_INLINE int poll_rings(void)
{
    int events = 0;
    for (int i = 0; i < transfer->ring_count; ++i) {
        mca_btl_ib_endpoint_t *endpoint = transfer->ringed[i];
        if (OPAL_UNLIKELY(mca_btl_ib_ring_has_packet(endpoint))) {
            events += mca_btl_ib_receive_from_ring(endpoint);
        }
    }
    return events;
}

BTL_IB_INLINE bool take_due(uint8_t task)
{
    bool due = transfer->due & task;
    if (due) {
        transfer->due &= ~task;
    }
    return due;
}

BTL_IB_INLINE int follow_up(void)
{
    if (take_due(BTL_IB_DUE_CONFIRMATIONS)) {
        mca_btl_ib_confirm_puts();
    }
    int events = take_due(BTL_IB_DUE_ORDERS) ? mca_btl_ib_call_back_orders() : 0;
    return events + (take_due(BTL_IB_DUE_SENDS) ? mca_btl_ib_call_back_sends() : 0);
}

BTL_IB_COLD static void keep_house(void)
{
    mca_btl_ib_connect_hurry();
    mca_btl_ib_do_chores();
    mca_btl_ib_reap_pipes(false);
    mca_btl_ib_memory_trim();
}

__attribute__((noinline)) static int progress(void)
{
    /* News first: a link that has been replaced must not pass for current. */
    if (OPAL_UNLIKELY(atomic_load_explicit(&mca_btl_ib_has_news, memory_order_relaxed))) {
        mca_btl_ib_take_news();
    }
    int events = poll_rings();
    unsigned polls = ++transfer->polls;
    /* Whoever waited for that message should not wait for the queues too; nor may they starve. */
    if (0 == events || 0 == polls % POLLS_PER_QUEUE) {
        events += poll_queues();
        if (OPAL_UNLIKELY(0 == polls % POLLS_PER_CHORE)) {
            keep_house();
        }
    }
    return 0 != transfer->due ? events + follow_up() : events;
}

__attribute__((noinline)) static int progress_under_lock(void)
{
    if (OPAL_THREAD_TRYLOCK(&transfer->lock)) {
        return 0;
    }
    int events = progress();
    BTL_IB_UNLOCK();
    return events;
}

int mca_btl_ib_progress(void)
{
    if (!atomic_load_explicit(&transfer->active, memory_order_relaxed)
        && !atomic_load_explicit(&mca_btl_ib_has_news, memory_order_relaxed)) {
        return 0;
    }
    return OPAL_UNLIKELY(opal_using_threads()) ? progress_under_lock() : progress();
}

void mca_btl_ib_transfer_open(mca_btl_ib_upper_t upper)
{
    memset(transfer, 0, sizeof(*transfer));
    polled.next = polled.count = 0;
    transfer->upper = upper;
    OBJ_CONSTRUCT(&transfer->lock, opal_mutex_t);
    mca_btl_ib_frags_open();
    mca_btl_ib_rdma_open();
}

void mca_btl_ib_transfer_listen(void)
{
    mca_btl_ib_cause_t cause;
    if (0 != mca_btl_ib_connect_start(&cause)) {
        mca_btl_ib_fatal(NULL, NULL, "cannot answer connection requests", cause,
                         ENOMEM == cause.error || EAGAIN == cause.error ? BTL_IB_CURE_MEMORY
                                                                        : BTL_IB_CURE_ADAPTER);
    }
}

/* On iWARP a completion says only that the local stack took the bytes. */
static bool has_packets_in_flight(const mca_btl_ib_endpoint_t *endpoint)
{
    bool trust_adapter = NULL != endpoint->qp && !endpoint->pipe->device->iwarp;
    return !endpoint->gone
           && endpoint->next_seq != (trust_adapter ? endpoint->delivered : endpoint->acked);
}

/* A session ends without a barrier, so its last sends may still be on their way. */
static void drain(void)
{
    for (mca_btl_ib_endpoint_t *at = transfer->endpoints; NULL != at; at = at->next) {
        if (has_packets_in_flight(at)) {
            mca_btl_ib_send_bare(at, BTL_IB_ACK_NOW);
        }
    }
    mca_btl_ib_ms_t deadline = mca_btl_ib_now() + DRAIN_MS;
    for (mca_btl_ib_endpoint_t *at = transfer->endpoints; NULL != at; at = at->next) {
        while (has_packets_in_flight(at) && mca_btl_ib_now() < deadline) {
            if (0 == progress()) {
                nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
            }
        }
    }
}

void mca_btl_ib_transfer_close(void)
{
    BTL_IB_LOCK();
    transfer->closing = true;
    drain();
    transfer->left = true;
    mca_btl_ib_connect_leave();
    mca_btl_ib_take_news();
    mca_btl_ib_reap_pipes(true);
    (void) follow_up(); /* empties the lists; nobody is called any more */
    while (NULL != transfer->endpoints) {
        mca_btl_ib_endpoint_t *endpoint = transfer->endpoints;
        transfer->endpoints = endpoint->next;
        mca_btl_ib_one_sided_free(endpoint->one_sided);
        free(endpoint->drafts);
        free(endpoint);
    }
    mca_btl_ib_rdma_close();
    mca_btl_ib_frags_close();
    transfer->active = false;
    BTL_IB_UNLOCK();
    OBJ_DESTRUCT(&transfer->lock);
}

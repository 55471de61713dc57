#include "btl_ib/core/btl_ib_progress.h"

#include "btl_ib/base/btl_ib_thread.h"
#include "btl_ib/base/btl_ib_watchdog.h"
#include "btl_ib/connect/btl_ib_async.h"
#include "btl_ib/connect/btl_ib_connect.h"
#include "btl_ib/connect/btl_ib_initiate.h"
#include "btl_ib/core/btl_ib_dispatch.h"
#include "btl_ib/core/btl_ib_failback.h"
#include "btl_ib/core/btl_ib_lookup.h"
#include "btl_ib/core/btl_ib_recovery.h"
#include "btl_ib/memory/btl_ib_cache.h"
#include "btl_ib/messages/btl_ib_deliver.h"
#include "btl_ib/messages/btl_ib_receive.h"
#include "btl_ib/rdma/btl_ib_bounce.h"
#include "btl_ib/rdma/btl_ib_lane.h"
#include "btl_ib/core/btl_ib_closing.h"
#include "btl_ib/messages/btl_ib_ud_receive.h"
#include "btl_ib/queues/btl_ib_ud_qp.h"
#include "btl_ib/connect/btl_ib_budget.h"

#include <sched.h>

#define TURNOVER_STEP (BTL_IB_MS / 10)

enum {
    POLL_BATCH = 16,
    POLLS_PER_QUEUE = 8,
    POLLS_PER_TIMERS = 32 * POLLS_PER_QUEUE,
};

mca_btl_ib_progress_t mca_btl_ib_progress_state;

/* Static, so that a thread which takes the lock during a handler continues this batch in order. */
static struct {
    int next, count;
    mca_btl_ib_device_t *device;
    struct ibv_wc completions[POLL_BATCH];
} polled;

/* For a completion that has failed, or whose connection is not in the state BTL_IB_READY. Returns
 * true if it is to be handled like any other all the same. */
BTL_IB_COLD static bool on_unusual(mca_btl_ib_connection_t *connection,
                                   const struct ibv_wc *completion)
{
    bool failed = IBV_WC_SUCCESS != completion->status;
    mca_btl_ib_state_t state = NULL != connection ? connection->state : BTL_IB_CLOSED;
    if (BTL_IB_ACCEPTED == state && !failed) {
        mca_btl_ib_connection_confirm(connection);
    }
    mca_btl_ib_handle_events();
    if (BTL_IB_CLOSED != state && !failed && NULL != connection->endpoint) {
        /* A rail receives nothing but its ready-to-use packet. */
        return BTL_IB_LANE_MESSAGES == connection->lane_index
               || BTL_IB_WORK_RECEIVE != (completion->wr_id & BTL_IB_WORK_KIND);
    }
    if (BTL_IB_WORK_SHARED_RECEIVE == (completion->wr_id & BTL_IB_WORK_KIND)) {
        mca_btl_ib_recycle_shared(polled.device->shared, completion->wr_id);
    }
    if (BTL_IB_PROBING == state) {
        mca_btl_ib_on_probed(connection, completion->status);
        mca_btl_ib_handle_events();
    } else if (BTL_IB_CLOSED != state && failed && connection->established) {
        mca_btl_ib_on_failed_work(connection, completion->status);
    }
    return false;
}

static void handle_next_completion(void)
{
    const struct ibv_wc *completion = &polled.completions[polled.next];
    mca_btl_ib_connection_t *connection
        = mca_btl_ib_connection_find(polled.device, completion->qp_num);
    if (OPAL_UNLIKELY(NULL == connection || BTL_IB_READY != connection->state
                      || IBV_WC_SUCCESS != completion->status)
        && !on_unusual(connection, completion)) {
        ++polled.next;
        return;
    }
    int kind = (int) (completion->wr_id & BTL_IB_WORK_KIND);
    if (kind <= BTL_IB_WORK_RECEIVE && NULL != connection->endpoint->connected->ring.first_end
        && !mca_btl_ib_receive_is_next(connection, completion)) {
        return;
    }
    ++polled.next;
    ++connection->port->traffic.completions;
    if (kind <= BTL_IB_WORK_RECEIVE) {
        mca_btl_ib_on_receive(connection, completion->wr_id, completion->byte_len);
    } else if (BTL_IB_WORK_SEND == kind) {
        mca_btl_ib_on_sent(connection, completion->wr_id);
    } else {
        mca_btl_ib_on_rdma(connection, completion->wr_id);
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
    bool emptied = true;
    for (mca_btl_ib_cq_t *cq = mca_btl_ib_cqs; NULL != cq; cq = cq->next) {
        int count = ibv_poll_cq(cq->verbs, POLL_BATCH, polled.completions);
        if (OPAL_LIKELY(0 == count)) {
            continue;
        }
        if (OPAL_UNLIKELY(count < 0)) {
            mca_btl_ib_lose_device(cq->device, "ibv_poll_cq failed");
        }
        polled.next = 0;
        polled.count = count;
        polled.device = cq->device;
        emptied &= count < POLL_BATCH;
        events += handle_completions();
    }
    if (emptied) {
        ++mca_btl_ib_sweeps;
        mca_btl_ib_receive_burst = 0;
    }
    return events;
}

BTL_IB_INLINE int poll_rings(void)
{
    int events = 0;
    for (mca_btl_ib_endpoint_t *const *at = mca_btl_ib_rings.endpoints; NULL != *at; ++at) {
        mca_btl_ib_endpoint_t *endpoint = *at;
        if (OPAL_UNLIKELY(mca_btl_ib_ring_has_packet(&endpoint->connected->ring,
                                                     endpoint->sequence.expected))) {
            events += mca_btl_ib_receive_from_ring(endpoint);
        }
    }
    return events;
}

BTL_IB_INLINE bool next_is_for(const mca_btl_ib_completion_queue_t *queue,
                               const mca_btl_ib_endpoint_t *target)
{
    return NULL != queue->head && target == queue->head->target;
}

/* Callers often answer each finished put or get with a message. The answers to a run of them for
 * one peer are gathered into one packet. */
BTL_IB_INLINE int run_queue(mca_btl_ib_completion_queue_t *queue)
{
    int count = 0;
    for (mca_btl_ib_completion_t *next; NULL != (next = mca_btl_ib_next_completion(queue));
         ++count) {
        mca_btl_ib_endpoint_t *target = next->target;
        if (NULL != target && next_is_for(queue, target)) {
            mca_btl_ib_cork(target);
        }
        next->done(next);
        if (NULL != target && target->sender.corked && !next_is_for(queue, target)) {
            mca_btl_ib_flush(target);
        }
    }
    return count;
}

int mca_btl_ib_run_background_completions(void)
{
    return mca_btl_ib_due_take(BTL_IB_DUE_BACKGROUND) ? run_queue(&mca_btl_ib_completed[true]) : 0;
}

int mca_btl_ib_run_completions(void)
{
    int count = run_queue(&mca_btl_ib_completed[false]);
    mca_btl_ib_due &= ~BTL_IB_DUE_COMPLETIONS;
    return count;
}

static int do_due_for_any_thread(void)
{
    mca_btl_ib_handle_events();
    int events = mca_btl_ib_run_background_completions();
    if (mca_btl_ib_due_take(BTL_IB_DUE_CONFIRMATIONS)) {
        mca_btl_ib_confirm_puts();
    }
    return events;
}

int mca_btl_ib_poll(void)
{
    int events
        = poll_queues() + poll_rings() + mca_btl_ib_poll_datagrams(mca_btl_ib_ud_qps.running);
    if (mca_btl_ib_due & BTL_IB_DUE_HELD_MESSAGES) {
        mca_btl_ib_progress_state.active = BTL_IB_HELD_FIRST;
    }
    return events + do_due_for_any_thread();
}

static bool srq_awaits_arming(void)
{
    bool awaits = false;
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        const mca_btl_ib_receives_t *shared = mca_btl_ib_fabric.devices[i].shared;
        awaits |= NULL != shared && shared->limit_reached;
    }
    return awaits;
}

bool mca_btl_ib_run_timers(void)
{
    mca_btl_ib_handle_events();
    /* A datagram that has come before the arming raises no event, so there must be another poll. */
    bool pending = mca_btl_ib_ud_qps_run_timer();
    pending |= mca_btl_ib_run_endpoint_timers();
    mca_btl_ib_run_failback_timer();
    pending |= mca_btl_ib_run_closing_timers();
    mca_btl_ib_handle_events();
    pending |= mca_btl_ib_release_drained(false);
    pending |= mca_btl_ib_run_bounce_timer();
    mca_btl_ib_run_departure_timers();
    return pending || mca_btl_ib_segments_wait() || mca_btl_ib_background_segments > 0
           || mca_btl_ib_connect_is_busy() || srq_awaits_arming() || mca_btl_ib_cqs_await_arming()
           || mca_btl_ib_ud_qps_await_arming() || 0 != (mca_btl_ib_due & BTL_IB_DUE_FOR_ANY_THREAD);
}

BTL_IB_COLD static void run_timers_while_polling(void)
{
    /* The service thread would do this too, but may have to wait for this very core. */
    if (mca_btl_ib_connect_is_busy()) {
        mca_btl_ib_connect_poll();
    }
    bool pending = mca_btl_ib_run_timers();
    mca_btl_ib_run_keepalive_timer();
    mca_btl_ib_cache_collect();
    /* A system call for each half period, and only while there is work to watch over. */
    if (0 == mca_btl_ib_watchdog_deadline
            ? pending
            : mca_btl_ib_now() + BTL_IB_WATCHDOG_PERIOD / 2 > mca_btl_ib_watchdog_deadline) {
        mca_btl_ib_watchdog_set(pending ? BTL_IB_WATCHDOG_PERIOD : 0);
    }
}

BTL_IB_COLD static void hasten_turnover(void)
{
    static mca_btl_ib_time_t last_run;
    if (mca_btl_ib_now() - last_run >= TURNOVER_STEP) {
        last_run = mca_btl_ib_now();
        run_timers_while_polling();
    }
    if (LIST_EMPTY(&mca_btl_ib_closing) && 0 == mca_btl_ib_budget.draining
        && !mca_btl_ib_is_initiating()) {
        mca_btl_ib_due &= ~BTL_IB_DUE_TURNOVER;
    }
}

__attribute__((noinline)) static int do_due(void)
{
    int events = 0;
    if (OPAL_UNLIKELY(BTL_IB_DUE_COMPLETIONS != mca_btl_ib_due)) {
        events += do_due_for_any_thread();
        if (mca_btl_ib_due & BTL_IB_DUE_TURNOVER) {
            hasten_turnover();
        }
        if (mca_btl_ib_due_take(BTL_IB_DUE_LOOKUPS)) {
            mca_btl_ib_run_lookups();
        }
        /* Before the faults, so that what a peer sent before it was lost still arrives. */
        events += mca_btl_ib_deliver_held();
        if (mca_btl_ib_due_take(BTL_IB_DUE_FAULTS)) {
            mca_btl_ib_report_faults();
        }
    }
    return events + mca_btl_ib_run_completions();
}

__attribute__((noinline)) static int poll_the_rest(unsigned polls)
{
    const mca_btl_ib_ud_qps_t *ud = &mca_btl_ib_ud_qps;
    int events
        = mca_btl_ib_poll_datagrams(0 == polls % BTL_IB_POLLS_PER_QUIET_UD ? ud->in_use : ud->busy);
    if (0 == polls % POLLS_PER_TIMERS) {
        run_timers_while_polling();
    }
    return events;
}

BTL_IB_COLD static int give_way(void)
{
    if (atomic_load_explicit(&mca_btl_ib_progress_state.in_service, memory_order_relaxed)) {
        sched_yield(); /* it shares this core */
    }
    return 0;
}

__attribute__((noinline)) static int progress(void)
{
    if (OPAL_UNLIKELY(!mca_btl_ib_try_enter())) {
        return give_way();
    }
    int events = poll_rings();
    unsigned polls = ++mca_btl_ib_progress_state.polls;
    /* After a packet from a ring, return without polling the CQs, except in every eighth call. */
    if (0 == events || 0 == polls % POLLS_PER_QUEUE) {
        events += poll_queues();
        if (OPAL_UNLIKELY(0 == (polls & mca_btl_ib_ud_qps.poll_mask))) {
            events += poll_the_rest(polls);
        }
    }
    if (0 != mca_btl_ib_due) {
        events += do_due();
    }
    mca_btl_ib_leave();
    return events;
}

/* A message that was polled now would have to be copied, to wait behind the held ones. */
BTL_IB_COLD static int deliver_held_first(void)
{
    if (!mca_btl_ib_try_enter()) {
        return give_way();
    }
    mca_btl_ib_progress_state.active = BTL_IB_ACTIVE;
    int events = do_due();
    mca_btl_ib_leave();
    return events + progress();
}

int mca_btl_ib_progress(void)
{
    unsigned active = atomic_load_explicit(&mca_btl_ib_progress_state.active, memory_order_relaxed);
    if (OPAL_LIKELY(BTL_IB_ACTIVE == active)) {
        return progress();
    }
    return 0 != active ? deliver_held_first() : 0;
}

void mca_btl_ib_progress_close(void)
{
    polled.next = polled.count = 0;
    mca_btl_ib_progress_state.active = 0;
}

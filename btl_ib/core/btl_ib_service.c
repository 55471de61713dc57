#include "btl_ib/core/btl_ib_service.h"

#include "btl_ib/base/btl_ib_thread.h"
#include "btl_ib/base/btl_ib_watchdog.h"
#include "btl_ib/connect/btl_ib_connect.h"
#include "btl_ib/core/btl_ib_dispatch.h"
#include "btl_ib/core/btl_ib_progress.h"
#include "btl_ib/messages/btl_ib_deliver.h"
#include "btl_ib/queues/btl_ib_receives.h"
#include "btl_ib/queues/btl_ib_ud_qp.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SHORTEST_SLEEP BTL_IB_MS

enum {
    MOST_POLLS = 256, /* in one turn, since the rank may be waiting for the lock */
    SLICE_NS = 100000,
    REST_MS = 50,
};

/* The watchdog, a completion channel for each device and for each address's datagrams, and then
 * those of the connect layer. */
static struct pollfd fds[1 + BTL_IB_MAX_PORTS + BTL_IB_MAX_ADDRESSES + BTL_IB_MAX_CONNECT_FDS];
static int fd_count;
static pthread_t thread;
static bool stopping;

/* A rank that polls refills its SRQ by itself. Arming it then would only bring more wake-ups. */
static void arm_srqs(void)
{
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        mca_btl_ib_receives_t *shared = mca_btl_ib_fabric.devices[i].shared;
        if (NULL != shared && shared->limit_reached) {
            mca_btl_ib_receives_arm(shared);
        }
    }
}

/* Returns the number of polls that found something. */
static int poll_until_idle(void)
{
    int polls = 0;
    while (polls < MOST_POLLS && !mca_btl_ib_holds_too_much() && mca_btl_ib_poll() > 0) {
        ++polls;
    }
    return polls;
}

static void take_turn(void)
{
    static unsigned polls_before;
    static mca_btl_ib_time_t sleep = SHORTEST_SLEEP;
    bool expired = 0 != fds[0].revents;
    bool computing = expired || polls_before == mca_btl_ib_progress_state.polls;
    polls_before = mca_btl_ib_progress_state.polls;
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        if (0 != fds[1 + i].revents) {
            mca_btl_ib_cq_take_events(&mca_btl_ib_fabric.devices[i]);
        }
    }
    for (int i = 0; i < mca_btl_ib_fabric.address_count; ++i) {
        if (0 != fds[1 + mca_btl_ib_fabric.device_count + i].revents) {
            mca_btl_ib_ud_take_events(&mca_btl_ib_ud_qps.at[i]);
        }
    }
    /* Handlers first, as a peer is waiting for them. */
    int polls = poll_until_idle();
    mca_btl_ib_connect_poll();
    mca_btl_ib_handle_events();
    if (computing) {
        arm_srqs();
        mca_btl_ib_cqs_arm();
        mca_btl_ib_ud_qps_arm();
    }
    polls += poll_until_idle();
    bool pending = mca_btl_ib_run_timers() || polls >= MOST_POLLS || mca_btl_ib_holds_too_much();
    /* Neither a write into a ring nor a send's completion raises an event, so the thread has to
     * look again. It does so less and less often while nothing happens. */
    sleep = polls > 0 || !expired ? SHORTEST_SLEEP : MIN(2 * sleep, BTL_IB_WATCHDOG_PERIOD);
    mca_btl_ib_watchdog_set(pending ? sleep : 0);
}

/* From Linux 6.12 on, a thread that asks for a short time slice preempts a computing one at once.
 * Older kernels ignore the request. The C library has no wrapper or struct for it. */
static void ask_for_short_slice(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes;
    if (0 == syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0)
        && SCHED_OTHER == attributes.policy) {
        attributes.runtime = SLICE_NS;
        (void) syscall(SYS_sched_setattr, 0, &attributes, 0);
    }
}

/* Before every sleep, since a device may have failed. */
static void list_fds(void)
{
    fd_count = 1;
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        fds[fd_count++] = (struct pollfd){
            .fd = mca_btl_ib_cq_event_fd(&mca_btl_ib_fabric.devices[i]), .events = POLLIN};
    }
    for (int i = 0; i < mca_btl_ib_fabric.address_count; ++i) {
        bool runs = mca_btl_ib_ud_qps.running >> i & 1;
        fds[fd_count++] = (struct pollfd){.fd = runs ? mca_btl_ib_ud_qps.at[i].channel->fd : -1,
                                          .events = POLLIN};
    }
    fd_count += mca_btl_ib_connect_fds(fds + fd_count);
}

void mca_btl_ib_serve_in_place(void)
{
    if (!mca_btl_ib_holds_too_much()) {
        mca_btl_ib_delivery.diverted |= BTL_IB_ON_SERVICE_THREAD;
        (void) poll_until_idle();
        mca_btl_ib_connect_poll();
        if (mca_btl_ib_run_timers()) {
            mca_btl_ib_watchdog_start();
        }
        mca_btl_ib_delivery.diverted &= ~BTL_IB_ON_SERVICE_THREAD;
    }
}

static void *serve(void *unused)
{
    mca_btl_ib_log_avoid_opal();
    (void) prctl(PR_SET_NAME, "btl_ib");
    ask_for_short_slice();
    for (bool done = false, resting = false; !done;) {
        (void) poll(fds, resting ? 0 : fd_count, resting ? REST_MS : -1);
        mca_btl_ib_enter();
        done = stopping;
        /* With too many messages held, stop polling. Stop the timers too, or they would expire for
         * want of completions. Peers then take the rank for stopped. */
        resting = mca_btl_ib_holds_too_much();
        if (!done && !resting) {
            mca_btl_ib_progress_state.in_service = true;
            mca_btl_ib_delivery.diverted |= BTL_IB_ON_SERVICE_THREAD;
            take_turn();
            mca_btl_ib_delivery.diverted &= ~BTL_IB_ON_SERVICE_THREAD;
            mca_btl_ib_progress_state.in_service = false;
            list_fds();
        }
        mca_btl_ib_leave();
    }
    return unused;
}

int mca_btl_ib_service_start(mca_btl_ib_cause_t *cause)
{
    fds[0] = (struct pollfd){.fd = mca_btl_ib_watchdog_open(), .events = POLLIN};
    if (fds[0].fd < 0) {
        return mca_btl_ib_failed(cause, "timerfd_create", errno);
    }
    list_fds();
    stopping = false;
    int error = mca_btl_ib_thread_start(&thread, serve, NULL);
    if (0 != error) {
        mca_btl_ib_watchdog_close();
        return mca_btl_ib_failed(cause, "pthread_create", error);
    }
    return 0;
}

void mca_btl_ib_service_stop(void)
{
    stopping = true;
    mca_btl_ib_watchdog_set(1);
    mca_btl_ib_leave();
    pthread_join(thread, NULL);
    mca_btl_ib_enter();
    mca_btl_ib_watchdog_close();
}

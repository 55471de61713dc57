/* Tries one path. It uses ib's connections but posts on them itself, because ib's core would move
 * to another rail, or end the job. The other end needs only a thread that answers requests. */
#include "btl_ib/base/btl_ib_thread.h"
#include "btl_ib/connect/btl_ib_events.h"
#include "btl_ib/connect/btl_ib_initiate.h"
#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/connect/btl_ib_survey.h"
#include "tools/doctor/doctor.h"

#include <sched.h>
#include <sys/param.h>
#include <time.h>

enum {
    BUFFER_SIZE = 256 << 10,
    WRITES_PER_BURST = 16,
    /* The best of many samples counts, so that a busy host does not pass for a slow path. */
    MOST_SAMPLES = 200,
    ENOUGH_SAMPLES = 3,
    SAMPLING_NS = 100000000,
    LONGEST_SAMPLING_NS = 1000000000,
    TIMER_MS = 10,
};

typedef struct {
    mca_btl_ib_connection_t *connection;
    const struct ibv_mr *buffer;
    uint64_t remote;
    uint32_t rkey, write_size;
    uint64_t deadline;
    mca_btl_ib_cause_t cause;
} trial_t;

static struct ibv_mr *buffers[BTL_IB_MAX_PORTS]; /* one piece of memory, on each device */

static pthread_t answerer;
static atomic_bool answering;

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static void *answer_requests(void *unused)
{
    struct pollfd fds[BTL_IB_MAX_CONNECT_FDS];
    int count = mca_btl_ib_connect_fds(fds);
    mca_btl_ib_log_avoid_opal();
    while (answering) {
        (void) poll(fds, count, TIMER_MS);
        mca_btl_ib_enter();
        mca_btl_ib_connect_poll();
        mca_btl_ib_leave();
    }
    return unused;
}

int probe_open(probe_target_t *target, mca_btl_ib_cause_t *cause)
{
    static _Alignas(4096) char memory[BUFFER_SIZE];
    target->address = (uintptr_t) memory;
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        buffers[i] = mca_btl_ib_pin(&mca_btl_ib_fabric.devices[i], memory, sizeof(memory),
                                    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE
                                        | IBV_ACCESS_REMOTE_READ);
        if (NULL == buffers[i]) {
            return mca_btl_ib_failed(cause, "ibv_reg_mr", errno);
        }
        target->rkeys[i] = buffers[i]->rkey;
    }
    if (0 != mca_btl_ib_connect_start(cause)) {
        return -1;
    }
    answering = true;
    int error = mca_btl_ib_thread_start(&answerer, answer_requests, NULL);
    answering = 0 == error;
    return 0 == error ? 0 : mca_btl_ib_failed(cause, "pthread_create", error);
}

static void release(mca_btl_ib_connection_t *connection)
{
    struct ibv_wc flushed;
    while (ibv_poll_cq(connection->qp.cq->verbs, 1, &flushed) > 0) {
    }
    mca_btl_ib_connection_release(connection);
}

static void release_dropped(void)
{
    for (mca_btl_ib_connection_t *next; NULL != (next = mca_btl_ib_next_connection_event());) {
        release(next);
    }
}

void probe_close(void)
{
    if (answering) {
        answering = false;
        pthread_join(answerer, NULL);
        /* All hosts are through, and a goodbye would wait on dead paths. */
        for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
            mca_btl_ib_peer_left(peer);
        }
        mca_btl_ib_connect_leave();
        release_dropped();
    }
    for (int i = 0; i < BTL_IB_MAX_PORTS && NULL != buffers[i]; ++i) {
        mca_btl_ib_unpin(buffers[i]);
    }
}

void probe_cabling(mca_btl_ib_peer_t *peer)
{
    mca_btl_ib_enter();
    mca_btl_ib_survey(peer);
    while (mca_btl_ib_is_surveying()) {
        mca_btl_ib_leave();
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        mca_btl_ib_enter();
    }
    mca_btl_ib_leave();
}

/* Returns true once the lane is connected or has been given up. */
static bool check_lane(trial_t *trial, mca_btl_ib_lane_t *lane)
{
    mca_btl_ib_connection_t *connection = lane->connection;
    struct ibv_wc done;
    if (NULL != connection && BTL_IB_PROBING == connection->state
        && ibv_poll_cq(connection->qp.cq->verbs, 1, &done) > 0
        && connection->qp_number == done.qp_num) {
        mca_btl_ib_on_probed(connection, done.status);
    }
    trial->cause = lane->failure.cause;
    while (NULL != (connection = mca_btl_ib_next_connection_event())) {
        if (BTL_IB_READY == connection->state) {
            trial->connection = connection;
            return true;
        }
        trial->cause = connection->established ? connection->cause : trial->cause;
        release(connection);
    }
    return !lane->wanted;
}

/* The connect layer gives up by itself, after the timeout. */
static bool connect_on(trial_t *trial, mca_btl_ib_peer_t *peer, mca_btl_ib_path_t path)
{
    mca_btl_ib_enter();
    if (NULL == mca_btl_ib_lanes_of(peer)) {
        give_up("out of memory");
    }
    /* This lane is one-way, so the other end has no completion to poll. */
    peer->lanes[BTL_IB_LANE_ATOMICS].only_path = mca_btl_ib_path_index(peer, path) + 1;
    mca_btl_ib_connect(peer, BTL_IB_LANE_ATOMICS, true);
    while (!check_lane(trial, &peer->lanes[BTL_IB_LANE_ATOMICS])) {
        mca_btl_ib_leave();
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
        mca_btl_ib_enter();
    }
    mca_btl_ib_leave();
    return NULL != trial->connection;
}

static int post(trial_t *trial, enum ibv_wr_opcode opcode, uint32_t size, unsigned flags)
{
    struct ibv_sge sge = {(uintptr_t) trial->buffer->addr, size, trial->buffer->lkey};
    struct ibv_send_wr request = {.sg_list = &sge,
                                  .num_sge = 1,
                                  .opcode = opcode,
                                  .send_flags = flags,
                                  .wr.rdma = {trial->remote, trial->rkey}};
    struct ibv_send_wr *refused;
    int error = ibv_post_send(trial->connection->qp.verbs, &request, &refused);
    return 0 == error ? 0 : mca_btl_ib_failed(&trial->cause, "ibv_post_send", abs(error));
}

static int await(trial_t *trial)
{
    struct ibv_wc done;
    while (ibv_poll_cq(trial->connection->qp.cq->verbs, 1, &done) <= 0
           || trial->connection->qp.verbs->qp_num != done.qp_num) {
        if (now_ns() > trial->deadline) {
            return mca_btl_ib_failed(&trial->cause, "no answer in time", 0);
        }
        sched_yield();
    }
    return IBV_WC_SUCCESS == done.status
               ? 0
               : mca_btl_ib_failed(&trial->cause, ibv_wc_status_str(done.status), 0);
}

/* Ends in a read, which shows on every fabric that the writes have arrived. */
static int burst(trial_t *trial, int writes)
{
    for (int i = 0; i < writes; ++i) {
        if (0 != post(trial, IBV_WR_RDMA_WRITE, trial->write_size, 0)) {
            return -1;
        }
    }
    return 0 == post(trial, IBV_WR_RDMA_READ, sizeof(uint64_t), IBV_SEND_SIGNALED) ? await(trial)
                                                                                   : -1;
}

/* Returns the time of the fastest burst, or 0 on failure. */
static uint64_t time_bursts(trial_t *trial, int writes)
{
    uint64_t best = UINT64_MAX;
    uint64_t begun = now_ns();
    for (int i = 0; i < MOST_SAMPLES; ++i) {
        uint64_t start = now_ns();
        uint64_t allowed = i >= ENOUGH_SAMPLES ? SAMPLING_NS : LONGEST_SAMPLING_NS;
        /* A slow path is not dead for want of time to repeat itself. */
        if (i > 0 && (start - begun > allowed || start + 4 * best > trial->deadline)) {
            break;
        }
        if (0 != burst(trial, writes)) {
            return 0;
        }
        uint64_t taken = now_ns() - start + 1;
        best = MIN(best, taken);
    }
    return best;
}

/* Returns NULL, or the step that failed. */
static const char *measure(trial_t *trial, path_row_t *row)
{
    trial->deadline = now_ns() + options.timeout * UINT64_C(1000000000);
    uint64_t round_trip = time_bursts(trial, 0);
    if (0 == round_trip) {
        return "it connects, but carries no data";
    }
    int writes = MIN(WRITES_PER_BURST, (int) trial->connection->qp.send_depth - 1);
    uint64_t taken = time_bursts(trial, writes);
    if (0 == taken) {
        return "it carries small packets, but not large ones";
    }
    row->round_trip_ns = MIN(round_trip, UINT32_MAX);
    row->bandwidth = UINT64_C(8000) * writes * trial->write_size / taken;
    return NULL;
}

void probe(mca_btl_ib_peer_t *peer, const probe_target_t *target, mca_btl_ib_path_t path,
           path_row_t *row)
{
    const mca_btl_ib_address_t *ours = &mca_btl_ib_fabric.addresses[path.local].wire;
    const mca_btl_ib_address_t *theirs = &peer->host->addresses[path.remote];
    trial_t trial = {.buffer = buffers[ours->device],
                     .remote = target->address,
                     .rkey = target->rkeys[theirs->device],
                     .write_size = MIN(BUFFER_SIZE, MIN(ours->max_message, theirs->max_message))};
    const char *failure = "it does not connect";
    if (connect_on(&trial, peer, path)) {
        failure = measure(&trial, row);
        mca_btl_ib_enter();
        mca_btl_ib_connection_fail(trial.connection, (mca_btl_ib_cause_t){"the trial is over", 0},
                                   false);
        release_dropped();
        mca_btl_ib_leave();
    }
    if (NULL != failure) {
        mca_btl_ib_text_t cause = {0};
        mca_btl_ib_append_cause(&cause, trial.cause);
        row->verdict = PATH_DEAD;
        PUT(row->why, "%s (%s)", failure, cause.text);
    }
}

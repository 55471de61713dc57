/* Tries one path. It uses ib's connections but posts on them itself, because ib's transfer layer
 * would move to another rail, or end the job. The other end needs only its service thread. */
#include "btl_ib/connect/btl_ib_method.h"
#include "btl_ib/fabric/btl_ib_pinning.h"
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
    KNOCK_NS = 500000000,
};

typedef struct {
    mca_btl_ib_link_t *link;
    const struct ibv_mr *buffer;
    uint64_t remote;
    uint32_t rkey, write_size;
    uint64_t deadline;
    mca_btl_ib_cause_t cause;
} trial_t;

static struct ibv_mr *buffers[BTL_IB_MAX_PORTS]; /* one piece of memory, on each device */

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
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
    return mca_btl_ib_connect_start(cause);
}

static void release(mca_btl_ib_link_t *link)
{
    struct ibv_wc flushed;
    while (ibv_poll_cq(link->qp.cq->verbs, 1, &flushed) > 0) {
    }
    mca_btl_ib_link_release(link);
}

/* Releases the links that are down, until there is other news or none. */
static mca_btl_ib_news_t next_news(void)
{
    mca_btl_ib_news_t news;
    while (BTL_IB_NEWS_LINK_DOWN == (news = mca_btl_ib_next_news()).kind) {
        release(news.link);
    }
    return news;
}

static void drop_news(void)
{
    while (BTL_IB_NEWS_NONE != next_news().kind) {
    }
}

void probe_close(void)
{
    /* All hosts are through, and a goodbye would wait on dead paths. */
    pthread_mutex_lock(&mca_btl_ib_connector.lock);
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_connector.peers; NULL != peer; peer = peer->next) {
        mca_btl_ib_peer_left(peer);
    }
    pthread_mutex_unlock(&mca_btl_ib_connector.lock);
    mca_btl_ib_connect_leave();
    drop_news();
    for (int i = 0; i < BTL_IB_MAX_PORTS && NULL != buffers[i]; ++i) {
        mca_btl_ib_unpin(buffers[i]);
    }
}

static void confine(mca_btl_ib_peer_t *peer, mca_btl_ib_path_t path)
{
    pthread_mutex_lock(&mca_btl_ib_connector.lock);
    peer->pairing.paths[0] = path;
    peer->pairing.path_count = peer->pairing.rail_count = 1;
    pthread_mutex_unlock(&mca_btl_ib_connector.lock);
}

/* The connect layer gives up by itself, after the timeout. */
static int dial(trial_t *trial, mca_btl_ib_peer_t *peer, int lane)
{
    mca_btl_ib_dial(peer, lane, true);
    for (;;) {
        mca_btl_ib_news_t news = mca_btl_ib_next_news();
        if (BTL_IB_NEWS_LINK_UP == news.kind) {
            trial->link = news.link;
            return 0;
        }
        if (BTL_IB_NEWS_LINK_DOWN == news.kind) {
            release(news.link);
        }
        if ((BTL_IB_NEWS_LINK_DOWN == news.kind && news.was_up)
            || BTL_IB_NEWS_PEER_UNREACHABLE == news.kind) {
            trial->cause = news.cause;
            return -1;
        }
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    }
}

static int post(trial_t *trial, enum ibv_wr_opcode opcode, uint32_t size, unsigned flags)
{
    struct ibv_sge piece = {(uintptr_t) trial->buffer->addr, size, trial->buffer->lkey};
    struct ibv_send_wr request = {.sg_list = &piece,
                                  .num_sge = 1,
                                  .opcode = opcode,
                                  .send_flags = flags,
                                  .wr.rdma = {trial->remote, trial->rkey}};
    struct ibv_send_wr *refused;
    int error = ibv_post_send(trial->link->qp.verbs, &request, &refused);
    return 0 == error ? 0 : mca_btl_ib_failed(&trial->cause, "ibv_post_send", abs(error));
}

/* Returns 1 once a request has completed, 0 if none has by `until`, and -1 on failure. */
static int await(trial_t *trial, uint64_t until)
{
    struct ibv_wc done;
    while (ibv_poll_cq(trial->link->qp.cq->verbs, 1, &done) <= 0
           || trial->link->qp.verbs->qp_num != done.qp_num) {
        if (now_ns() > trial->deadline) {
            return mca_btl_ib_failed(&trial->cause, "no answer in time", 0);
        }
        if (now_ns() > until) {
            return 0;
        }
        sched_yield();
    }
    return IBV_WC_SUCCESS == done.status
               ? 1
               : mca_btl_ib_failed(&trial->cause, ibv_wc_status_str(done.status), 0);
}

static int post_read(trial_t *trial)
{
    return post(trial, IBV_WR_RDMA_READ, sizeof(uint64_t), IBV_SEND_SIGNALED);
}

/* Soft-iWARP can overlook a link's first request until another follows. */
static bool knock(trial_t *trial)
{
    uint32_t knocks = 0;
    int answered = 0;
    while (0 == answered) {
        bool last = ++knocks == trial->link->qp.send_depth;
        answered
            = 0 != post_read(trial) ? -1 : await(trial, last ? UINT64_MAX : now_ns() + KNOCK_NS);
    }
    while (answered > 0 && --knocks > 0) {
        answered = await(trial, UINT64_MAX);
    }
    return answered > 0;
}

/* Ends in a read, which shows on every fabric that the writes have arrived. */
static int burst(trial_t *trial, int writes)
{
    for (int i = 0; i < writes; ++i) {
        if (0 != post(trial, IBV_WR_RDMA_WRITE, trial->write_size, 0)) {
            return -1;
        }
    }
    return 0 == post_read(trial) && await(trial, UINT64_MAX) > 0 ? 0 : -1;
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
    uint64_t round_trip = knock(trial) ? time_bursts(trial, 0) : 0;
    if (0 == round_trip) {
        return "it connects, but carries no data";
    }
    int writes = MIN(WRITES_PER_BURST, (int) trial->link->qp.send_depth - 1);
    uint64_t taken = time_bursts(trial, writes);
    if (0 == taken) {
        return "it carries small packets, but not large ones";
    }
    row->round_trip_ns = MIN(round_trip, UINT32_MAX);
    row->bandwidth = UINT64_C(8000) * writes * trial->write_size / taken;
    return NULL;
}

void probe(mca_btl_ib_peer_t *peer, const probe_target_t *target, mca_btl_ib_path_t path, int rail,
           path_row_t *row)
{
    const mca_btl_ib_address_t *ours = &mca_btl_ib_fabric.addresses[path.local].wire;
    const mca_btl_ib_address_t *theirs = &peer->addresses[path.remote];
    trial_t trial = {.buffer = buffers[ours->device],
                     .remote = target->address,
                     .rkey = target->rkeys[theirs->device],
                     .write_size = MIN(BUFFER_SIZE, MIN(ours->max_message, theirs->max_message))};
    confine(peer, path);
    const char *failure = "it does not connect";
    if (0 == dial(&trial, peer, BTL_IB_LANE_RDMA + rail)) {
        failure = measure(&trial, row);
        mca_btl_ib_link_fail(trial.link, (mca_btl_ib_cause_t){"the trial is over", 0}, false);
        drop_news();
    }
    if (NULL != failure) {
        mca_btl_ib_text_t cause = {0};
        mca_btl_ib_append_cause(&cause, trial.cause);
        row->verdict = PATH_DEAD;
        PUT(row->why, "%s (%s)", failure, cause.text);
    }
}
